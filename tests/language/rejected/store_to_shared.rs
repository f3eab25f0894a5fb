#[tile::jit]
fn kernel(x: &[f32]) {
    x.store(0, 1.0);
}

fn main() {}
