#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let count = std::cell::Cell::new(0);
    y.store(count.get(), x.load(0));
}

fn main() {}
