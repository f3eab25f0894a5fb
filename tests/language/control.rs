//! Control flow means what it means in Rust.

use crate::bench::*;
use tile::prelude::*;

/// Compiles one body twice, as plain Rust and for the device, and compares the two on many inputs.
macro_rules! as_in_rust {
    ($(fn $name:ident($n:ident) { $($body:tt)* })*) => {$(
        #[test]
        fn $name() {
            #[allow(clippy::all)]
            fn host($n: i64) -> i64 { $($body)* }
            #[tile::func]
            fn device($n: i64) -> i64 { $($body)* }
            #[tile::jit(grid = out.len())]
            fn kernel(out: &mut [i64]) {
                out.store(program_id(0), device(program_id(0) - 3));
            }
            let want = table(18, |i| host(i as i64 - 3));
            everywhere(|on| assert_eq!(on.output(18, |out| on.run(kernel(out))), want));
        }
    )*};
}

const SEVEN: i64 = 7;

as_in_rust! {
    fn branches_give_values(n) {
        let sign = if n < 0 { -1 } else if n == 0 { 0 } else { 1 };
        let scale = if n > 5 { SEVEN } else { 2 };
        let (a, b) = if n % 2 == 0 { (n, 1) } else { (2, n) };
        sign * scale * 1000 + a * 20 + b
    }

    fn variables_are_set_in_branches(n) {
        let (early, late);
        (early, late) = (n + 1, n + 2);
        let chosen;
        let typed: i64;
        if n > 4 {
            chosen = early * 2;
            typed = 1;
        } else if n < -1 {
            return 99;
        } else {
            chosen = late;
            typed = 2;
        }
        let found;
        let mut k = n;
        loop {
            if k % 5 == 0 {
                found = k;
                break;
            }
            k += 1;
        }
        chosen * 1000 + found * 10 + typed
    }

    fn a_match_takes_the_first_arm_that_fits(n) {
        let class = match n {
            0 | 2 => 1,
            SEVEN => 2,
            -2..=1 => 3,
            10.. => 4,
            _ => 5,
        };
        let guarded = match n % 4 {
            rest @ 1..3 if n > 4 => rest * 10,
            rest if rest < 0 => return rest,
            other => other + n,
        };
        class * 1000 + guarded + match n > 3 { true => 100, false => 200 }
    }

    fn ranges_step_reverse_and_count(n) {
        let mut hash = 0;
        for i in (1..n as i32).step_by(3).rev() {
            hash = hash * 7 + i as i64;
        }
        for i in (-2..=n).rev().step_by(4) {
            hash = hash * 5 + i;
        }
        for (count, i) in (2..n as i32).step_by(2).rev().enumerate() {
            hash += count as i64 * i as i64;
        }
        for i in n.. {
            if i % 4 == 0 {
                break;
            }
            hash += 1;
        }
        hash
    }

    fn a_counter_does_not_wrap(n) {
        let mut trips = 0;
        for i in (i64::MAX - 9..i64::MAX).step_by(4) {
            if i == n {
                break;
            }
            trips += 1;
        }
        trips
    }

    fn labels_leave_several_loops(n) {
        let mut sum = 0;
        'rows: for i in 0..n {
            for j in 0..n {
                if j > i {
                    continue 'rows;
                } else if i * j == 42 {
                    break 'rows;
                } else if j == 2 {
                    continue;
                }
                let sum = &mut sum;
                *sum += j;
                if *sum == 4 && n == 3 {
                    return -1;
                }
            }
            sum += 100;
        }
        sum
    }

    fn a_labelled_block_gives_a_value(n) {
        let mut steps = 0;
        let kind = 'search: {
            if n < 0 {
                break 'search 0;
            }
            steps += 1;
            while steps < n {
                steps *= 2;
                if steps == n {
                    break 'search steps + 1;
                }
            }
            -n
        };
        kind * 100 + steps
    }

    fn an_unrolled_loop_breaks_at_run_time(n) {
        let mut sum = 0;
        for weight in [3, 1, 4, 1, 5, 9, 2] {
            if weight == 1 {
                continue;
            }
            if n % weight == 1 {
                continue;
            }
            sum += weight * n;
            if sum > 40 {
                break;
            }
        }
        sum
    }

    fn a_compile_time_while_unrolls(n) {
        let (mut width, mut sum) = (1usize, n);
        while width < 20 {
            if n > 2 {
                sum += width as i64;
            }
            width *= 2;
        }
        let mut pending = vec![n, n * n];
        while let Some(next) = pending.pop() {
            sum += next;
        }
        sum
    }

    fn a_counter_indexes_an_array_when_unrolled(n) {
        let mut cells = [n, n + 1, n * 2];
        let mut j = 0;
        for weight in [5, 6, 7, 8] {
            cells[j % 3] += weight;
            j += 1;
        }
        for _ in 0..n {
            cells.swap(0, 2);
            cells[1] += cells[0];
        }
        cells[0] + cells[1] * 100
    }

    fn closures_change_their_captures(n) {
        let mut sum = 0;
        let mut last = n;
        let fallback = n * 3;
        let mut add = |x| {
            if n > 2 {
                sum += x;
                last = fallback;
            }
        };
        add(n);
        add(n + 1);
        let magnitude = || if sum > 12 { sum } else { -sum };
        magnitude() * 100 + last
    }

    fn branches_use_closures_that_only_read(n) {
        let scale = n + 2;
        let scaled = |x| scale * x;
        let mut sum = 0;
        for i in 0..n {
            sum += scaled(i);
        }
        sum
    }

    fn a_renamed_borrow_is_followed(n) {
        let mut sum = 1;
        let first = &mut sum;
        let second = first;
        for i in 0..n {
            std::mem::swap(second, &mut (i * 2));
        }
        sum
    }

    fn a_loop_may_end_only_by_returning(n) {
        let mut k = n;
        loop {
            k += 1;
            if k % 6 == 0 || (k > 9 && k % 2 == 1) {
                return k;
            }
        }
    }
}

#[tile::func]
fn previous(x: &[i32], i: usize, reads: &mut [i32]) -> i32 {
    reads.store(i, 1);
    x.load(i - 1)
}

#[tile::jit(grid = 3)]
fn starts_a_run(x: &[i32], reads: &mut [i32], out: &mut [bool]) {
    let i = program_id(0);
    out.store(i, i == 0 || previous(x, i, reads) != x.load(i));
}

#[test]
fn or_does_not_evaluate_its_right_side() {
    everywhere(|on| {
        let reads = on.output(3, |reads| {
            let got = on.output(3, |out| on.run(starts_a_run(&on.up(&[4, 4, 6]), reads, out)));
            assert_eq!(got, [true, false, true]);
        });
        assert_eq!(reads, [sentinel(), 1, 1]);
    });
}

#[tile::jit]
fn some_tiles<N: Dim>(_x: &Tensor<f32, (N,)>, from: i32, until: i32, out: &mut [i64]) {
    for (count, n) in N::tiles::<4>().from(from).until(until).rev().enumerate() {
        out.store(count, n.start());
    }
    let mut last = N::tile::<4>(0);
    for _ in N::tiles::<4>() {
        last += 4;
    }
    out.store(4, last.start());
}

#[test]
fn tiles_take_a_start_an_end_and_a_direction() {
    let unset = sentinel::<i64>();
    everywhere(|on| {
        let x = on.up(&[0.0; 18]);
        let starts = |from, until| on.output(5, |out| on.run(some_tiles(&x, from, until, out)));
        assert_eq!(starts(3, 99), [15, 11, 7, 3, 20]);
        assert_eq!(starts(4, 12), [8, 4, unset, unset, 20]);
        assert_eq!(starts(12, 12), [unset, unset, unset, unset, 20]);
    });
}

#[derive(Clone, Copy, PartialEq, Value)]
enum Mode {
    Sum = 1,
    Max = 2,
}

#[derive(Clone, Copy, Value)]
struct Running<B: Block> {
    mode: Mode,
    value: Tile<i64, (B,)>,
    pushes: Scalar<i32>,
}

impl<B: Block> Running<B> {
    #[tile::func]
    fn push(&mut self, x: i64) {
        if x == 2 {
            return;
        }
        let x = arange::<B>() + x;
        self.value = if self.mode == Mode::Sum { self.value + x } else { self.value.max(x) };
        self.pushes += 1;
    }
}

#[tile::jit]
fn fold<const MAX: bool>(n: i32, out: &mut [i64]) {
    let mode = if MAX { Mode::Max } else { Mode::Sum };
    let mut running = Running::<Size<2>> { mode, value: zeros(), pushes: 0 };
    for x in 0..n {
        running.push(x);
    }
    out.store(arange::<2>(), running.value);
    out.store(2, running.pushes as i64 + Mode::Max as i64);
}

#[test]
fn structs_and_enums_cross_loops() {
    everywhere(|on| {
        assert_eq!(on.output(3, |out| on.run(fold(5, out, false))), [8, 12, 6]);
        assert_eq!(on.output(3, |out| on.run(fold(5, out, true))), [4, 5, 6]);
    });
}
