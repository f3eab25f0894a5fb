#[tile::jit]
fn kernel(x: &[f32]) {
    tile::print!("{} {:.3}", x.load(0), x.load(1));
}

fn main() {}
