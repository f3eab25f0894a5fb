#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let mut log = String::new();
    for _ in 0..x.len() {
        log.push('.');
    }
    y.store(0, log.len());
}

fn main() {}
