#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    for i in 0..x.len() {
        let stop = || break;
        y.store(i, 1.0);
        stop();
    }
}

fn main() {}
