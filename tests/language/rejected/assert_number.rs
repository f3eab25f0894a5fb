#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    tile::assert!(x.load(0));
    y.store(0, 1.0);
}

fn main() {}
