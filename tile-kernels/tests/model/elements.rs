use super::*;
use std::f64::consts::PI;
use tile::Result;
use tile_kernels::model::*;

/// The normal distribution's share under `x`, by the midpoint rule.
fn normal_share(x: f64) -> f64 {
    let density = |step| (-(x * (f64::from(step) + 0.5) / 1e3).powi(2) / 2.0).exp();
    0.5 + (0..1000).map(density).sum::<f64>() * x / 1e3 / (2.0 * PI).sqrt()
}

#[test]
fn activations() -> Result<()> {
    let (x, up) = (Vec::from_iter(random(1031, 1).iter().map(|x| x * 4.0)), random(1031, 2));
    let exact = Vec::from_iter(x.iter().map(|&x| x * normal_share(x)));
    let inner = |x: f64| (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3));
    let rough = Vec::from_iter(x.iter().map(|&x| x * (1.0 + inner(x).tanh()) / 2.0));
    let gated = Vec::from_iter(x.iter().zip(&up).map(|(x, up)| x / (1.0 + (-x).exp()) * up));
    for dev in devices() {
        let (x, mut out) = (upload::<f32, 1>(&dev, &x, [1031]), poisoned(&dev, [1031]));
        gelu(&x, &mut out).launch(&dev)?;
        assert_near(&out, &exact);
        gelu_tanh(&x, &mut out).launch(&dev)?;
        assert_near(&out, &rough);
        swiglu(&x, &upload(&dev, &up, [1031]), &mut out).launch(&dev)?;
        assert_near(&out, &gated);
    }
    Ok(())
}

#[test]
fn rotary_turns_either_kind_of_pair_in_part_of_a_head() -> Result<()> {
    let (shape @ [_, heads, depth], turned, positions) = ([3, 9, 32], 24, [0, 41, -5]);
    let x = random(shape.iter().product(), 3);
    for is_interleaved in [false, true] {
        let mut want = x.clone();
        for (row, head) in want.chunks_mut(depth).enumerate() {
            for i in 0..turned / 2 {
                let rate = 1e4f64.powf(-2.0 * i as f64 / turned as f64);
                let (sin, cos) = (f64::from(positions[row / heads]) * rate).sin_cos();
                let (a, b) = if is_interleaved { (2 * i, 2 * i + 1) } else { (i, i + turned / 2) };
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
            }
        }
        for dev in devices() {
            let (mut x, positions) =
                (upload::<f32, 3>(&dev, &x, shape), dev.upload(&positions, [3])?);
            rotary(&mut x.narrow_mut(2, ..turned), &positions, 1e4, is_interleaved).launch(&dev)?;
            assert_near(&x, &want);
        }
    }
    Ok(())
}

#[test]
fn rotary_refuses_an_odd_depth() -> Result<()> {
    let dev = Device::cpu()?;
    let (mut x, positions) = (dev.zeros::<f32, 3>([1, 1, 7])?, dev.zeros([1])?);
    let error = rotary(&mut x, &positions, 1e4, false).launch(&dev).unwrap_err();
    assert!(error.to_string().contains("7 / 2"), "{error}");
    Ok(())
}
