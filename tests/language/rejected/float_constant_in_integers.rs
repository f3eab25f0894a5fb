#[tile::jit]
fn kernel(x: &mut [i32]) {
    x.store(0, x.load(0) * 0.5);
}

fn main() {}
