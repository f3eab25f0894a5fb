#[tile::jit]
fn kernel<const WIDE: bool>(y: &mut [f32]) {
    let width: usize;
    if WIDE {
        width = 8;
    } else {
        width = 4;
    }
    y.store(width, 1.0);
}

fn main() {}
