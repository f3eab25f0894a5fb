#[tile::jit]
fn kernel(x: &[f32], y: &mut [bool]) {
    y.store(0, x.load(0) < x.len());
}

fn main() {}
