//! PTX for a GPU that is not here, from arguments that hold no memory.

use tile::prelude::*;

#[tile::autotune(B = [32, 64])]
#[tile::jit]
fn transpose<T: Num, R: Dim, C: Dim, const B: usize>(
    x: &Tensor<T, (R, C)>,
    y: &mut Tensor<T, (C, R)>,
) {
    let (r, c) = (R::program_tile::<B>(0), C::program_tile::<B>(1));
    y.store((c, r), x.load((r, c)).t());
}

fn main() -> tile::Result<()> {
    // 32 GiB each, if they were real. A placeholder counts as dense and aligned.
    let x = placeholder::<f32, 2>([1 << 17, 1 << 16]);
    let mut y = placeholder([1 << 16, 1 << 17]);
    let config = transpose::Config { B: 64, warps: 8, ..Default::default() };

    let kernel = transpose(&x, &mut y).config(config).compile(Target::Sm90)?;
    println!("{}\n{}", kernel.ptx(), kernel.explain());
    assert!(kernel.ptx().contains(".target sm_90"));
    assert!(kernel.ptx().contains(".entry transpose"));
    assert!(kernel.explain().to_string().contains("snapshot.rs:"));

    // The text is the same every time, so it suits a snapshot test.
    let again = transpose(&x, &mut y).config(config).compile(Target::Sm90)?;
    assert_eq!(kernel.ptx(), again.ptx());
    let older = transpose(&x, &mut y).config(config).compile(Target::Sm80)?;
    assert!(older.ptx().contains(".target sm_80"));

    // Only real arrays launch.
    let dev = Device::best()?;
    assert!(transpose(&x, &mut y).launch(&dev).is_err());
    let x = dev.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    let mut y = dev.zeros([3, 2])?;
    transpose(&x, &mut y).launch(&dev)?;
    assert_eq!(y.to_vec()?, [1, 4, 2, 5, 3, 6]);
    Ok(())
}
