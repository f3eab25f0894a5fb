#[tile::jit]
fn kernel(x: Option<&[f32]>, y: &mut [f32]) {
    let first = || Some(x?.load(0));
    y.store(0, first().unwrap());
}

fn main() {}
