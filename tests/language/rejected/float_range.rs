#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    for i in 0..x.load(0) {
        y.store(i, 1.0);
    }
}

fn main() {}
