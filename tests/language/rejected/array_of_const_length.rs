#[tile::jit]
fn kernel<const B: usize>(y: &mut [f32]) {
    let cells = [y.load(0); B];
    y.store(1, cells[0]);
}

fn main() {}
