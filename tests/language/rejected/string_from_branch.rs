#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let sign = if x.load(0) < 0.0 { "negative" } else { "positive" };
    y.store(0, sign.len());
}

fn main() {}
