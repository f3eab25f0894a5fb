//! Short dense inner axes, such as a pixel's channels, move in whole vectors.

use tile::prelude::*;

#[tile::jit(B = 512, warps = 2)]
fn interleave<T: Num, N: Dim, P: Dim, const C: usize, const B: usize>(
    planes: &Tensor<T, (N, C, P)>,
    pixels: &mut Tensor<T, (N, P, C)>,
) {
    let (p, n) = (P::program_tile::<B>(0), N::program(1));
    pixels.store((n, p, ..), planes.load((n, .., p)).t());
}

#[tile::jit(B = 512, warps = 2)]
fn separate<T: Num, N: Dim, P: Dim, const C: usize, const B: usize>(
    pixels: &Tensor<T, (N, P, C)>,
    planes: &mut Tensor<T, (N, C, P)>,
) {
    let (p, n) = (P::program_tile::<B>(0), N::program(1));
    planes.store((n, .., p), pixels.load((n, p, ..)).t());
}

fn check<T: Num + PartialEq + From<u8>>(channels: usize) -> tile::Result<()> {
    // The pitch of a pixel is its channels, or one more. Images are aligned, or start a pixel late.
    let cases = [(1, 0, 0), (528, 0, 0), (523, 0, 0), (528, 1, 0), (528, 0, 1)];
    for (dev, (len, gap, late)) in
        Device::for_tests()?.iter().flat_map(|dev| cases.map(|it| (dev, it)))
    {
        let (pitch, value) = (channels + gap, |at: usize| T::from((1 + at % 251) as u8));
        let values = Vec::from_iter((0..2 * channels * len).map(value));
        let (planes, mut back) =
            (dev.upload(&values, [2, channels, len])?, dev.zeros([2, channels, len])?);
        let (mut all, mut want) =
            (dev.zeros::<T, 1>([2 * 544 * pitch])?, vec![T::from(0); 2 * 544 * pitch]);
        for (at, &value) in values.iter().enumerate() {
            want[(at / len / channels * 544 + late + at % len) * pitch + at / len % channels] =
                value;
        }
        let mut pixels = all
            .slice_mut(late * pitch..)
            .strided_mut([2, len, channels], [544 * pitch, pitch, 1])?;
        interleave(&planes, &mut pixels).launch(dev)?;
        separate(&pixels, &mut back).launch(dev)?;
        assert!(
            all.to_vec()? == want && back.to_vec()? == values,
            "{channels} × {len}, {gap}, {late} on {dev}"
        );
    }
    let (mut planes, mut pixels) =
        (placeholder::<T, 3>([2, channels, 1024]), placeholder([2, 1024, channels]));
    let there = interleave(&planes, &mut pixels).compile(Target::Sm90)?;
    let back = separate(&pixels, &mut planes).compile(Target::Sm90)?;
    for (code, says) in [(there, "store pixels: "), (back, "load pixels: ")] {
        let (text, bytes) =
            (code.explain().to_string(), if size_of::<T>() * channels == 3 { 8 } else { 16 });
        assert!(text.contains(&format!("{says}{bytes}-byte vectors")), "{text}");
    }
    Ok(())
}

#[test]
fn pixels_are_interleaved_and_separated_at_any_pitch() -> tile::Result<()> {
    [2, 3, 4].into_iter().try_for_each(check::<u8>)?;
    [2, 3, 5].into_iter().try_for_each(check::<f32>)
}
