fn call(once: impl FnOnce()) {
    once();
}

#[tile::jit]
fn kernel(x: &mut [i32], n: i32) {
    let mut sum = n + 1;
    let reset = || sum = n;
    if n > 0 {
        call(reset);
    }
    x.store(0, sum);
}

fn main() {}
