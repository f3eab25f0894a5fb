//! Mistakes that only tracing can see. Each gives an error with its line and a remedy, and runs nothing.

use std::cell::Cell;
use std::sync::atomic::AtomicI32;
use std::sync::{Mutex, OnceLock};
use tile::ErrorKind::{self, Kernel, Limit};
use tile::prelude::*;

/// Each kernel has the parameters `x` and `n`, and is refused on the line that ends in `// here`.
macro_rules! refused {
    ($($kind:ident $name:ident($x:ident, $n:ident) says $text:literal { $($body:tt)* })*) => {$(
        #[test]
        fn $name() {
            #[tile::jit]
            #[allow(unused_variables)]
            fn kernel($x: &mut [i32], $n: i32) { $($body)* }
            let dev = Device::cpu().unwrap();
            let mut x = dev.upload(&[7; 4], [4]).unwrap();
            check(kernel(&mut x, 3).launch(&dev).unwrap_err(), $kind, $text);
            assert_eq!(x.to_vec().unwrap(), [7; 4]);
        }
    )*};
}

#[track_caller]
fn check(error: tile::Error, kind: ErrorKind, wanted: &str) {
    let text = error.to_string();
    assert!(error.kind() == kind && text.contains(wanted), "{:?}: {text}", error.kind());
    let after = text.split_once("tests/language/refusals.rs:").expect(&text).1;
    let line: usize = after.split([':', ',']).next().unwrap().parse().unwrap();
    let source = include_str!("refusals.rs").lines().nth(line - 1).unwrap();
    assert!(source.ends_with("// here"), "{text}");
}

struct Hidden(Cell<i32>);

fn cell() -> Cell<i32> {
    Cell::new(0)
}

fn pass<T>(value: T) -> T {
    value
}

fn bump(value: &mut Scalar<i32>) {
    *value += 1;
}

thread_local!(static STASH: Cell<Option<Scalar<i32>>> = const { Cell::new(None) });

static SCALES: Mutex<Vec<i32>> = Mutex::new(Vec::new());
static LEVEL: AtomicI32 = AtomicI32::new(1);
static SETTING: OnceLock<i32> = OnceLock::new();

macro_rules! leave {
    () => {
        return
    };
}

#[tile::func]
#[allow(unconditional_recursion)]
#[rustfmt::skip]
fn factorial(n: i32) -> i32 { // here
    factorial(n - 1) * n
}

#[tile::func]
fn huge(x: &mut [i32]) {
    x.store(0, zeros::<i32, shape![2048, 1024]>().sum::<0>().sum::<1>().reshape::<()>()); // here
}

#[tile::jit]
fn too_large(x: &mut [i32]) {
    huge(x);
}

#[tile::jit]
fn without_grid(x: &mut [i32]) {
    x.store(program_id(0), 1); // here
}

#[tile::jit]
fn two_sizes<N: Dim>(x: &mut Tensor<i32, (N,)>) {
    x.store(N::program_tile::<4>(0), 1);
    x.store(N::program_tile::<8>(0), 1); // here
}

#[tile::jit]
fn fourth_axis<N: Dim>(x: &mut Tensor<i32, (N,)>) {
    x.store(N::program(3), 1); // here
}

#[tile::jit]
fn too_short<N: Dim>(x: &mut Tensor<i32, (N,)>) {
    x.store(N::whole::<2>(), 1); // here
}

#[tile::jit]
fn asserting<const B: usize>(x: &mut [i32]) {
    assert!(B % 16 == 0); // here
    assert!(B < 20, "{B} is too wide"); // here
    x.store(0, 1);
}

#[tile::jit]
fn padded(x: &[f8e4m3], out: &mut [f32]) {
    let x = x.load_or(arange::<8>(), f32::NEG_INFINITY); // here
    out.store(0, x.cast::<f32>().amax::<0>());
}

#[test]
fn the_grid_and_the_arguments_are_checked() {
    let dev = Device::cpu().unwrap();
    let x = &mut dev.upload(&[7; 4], [4]).unwrap();
    check(without_grid(x).launch(&dev).unwrap_err(), Kernel, "add `grid = ..`");
    check(two_sizes(x).launch(&dev).unwrap_err(), Kernel, "by `N` in tiles of 4");
    check(fourth_axis(x).launch(&dev).unwrap_err(), Kernel, "no axis 3");
    check(too_large(x).launch(&dev).unwrap_err(), Limit, "2097152 elements in one tile");
    check(too_short(x).launch(&dev).unwrap_err(), Limit, "`N` is 4");
    assert_eq!(x.to_vec().unwrap(), [7; 4]);
}

#[test]
fn a_failed_host_assertion_is_an_error() {
    let dev = Device::cpu().unwrap();
    let x = &mut dev.upload(&[7], [1]).unwrap();
    check(asserting(x, 8).launch(&dev).unwrap_err(), Kernel, "assertion failed: B % 16 == 0");
    check(asserting(x, 32).launch(&dev).unwrap_err(), Kernel, "32 is too wide");
    asserting(x, 16).launch(&dev).unwrap();
    assert_eq!(x.to_vec().unwrap(), [1]);
}

#[test]
fn e4m3_has_no_infinity_to_pad_with() {
    let dev = Device::cpu().unwrap();
    let (x, mut out) = (dev.zeros([5]).unwrap(), dev.zeros([1]).unwrap());
    check(padded(&x, &mut out).launch(&dev).unwrap_err(), Kernel, "write `f8e4m3::MIN`");
}

#[test]
#[should_panic(expected = "tile operations run only inside a kernel")]
fn tile_operations_need_a_kernel() {
    arange::<Size<4>>();
}

refused! {
    Kernel a_prefetch_is_bounded(x, n) says "at most 65536 elements" {
        x.prefetch(0, 1 << 20); // here
    }
    Kernel a_cell_would_change_once(x, n) says "`count` holds a cell" {
        let count = cell();
        for _ in 0..n { // here
            count.set(count.get() + 1);
        }
    }

    Kernel a_cell_inside_a_struct_is_found(x, n) says "`state` holds a cell" {
        let state = Hidden(cell());
        if n > 0 { // here
            state.0.set(1);
        }
    }

    Kernel an_unknown_borrow_is_not_followed(x, n) says "`let alias: &mut _ = ..`" {
        let mut sum = n;
        let alias = pass(&mut sum);
        for _ in 0..n { // here
            bump(alias);
        }
    }

    Kernel a_value_cannot_leak_from_a_loop(x, n) says "left it through a change" {
        for _ in 0..n {
            STASH.set(Some(n + 1));
        }
        x.store(0, STASH.get().unwrap()); // here
    }

    Kernel an_atomic_static_would_be_read_once(x, n) says "`LEVEL` can change" {
        x.store(0, LEVEL.load(Ordering::Relaxed)); // here
    }

    Kernel a_static_behind_a_lock_would_be_read_once(x, n) says "`SCALES` can change" {
        x.store(0, SCALES.lock().unwrap().len()); // here
    }

    Kernel a_static_that_is_set_later_would_be_read_once(x, n) says "`SETTING` can change" {
        x.store(0, SETTING.get().copied().unwrap_or(1)); // here
    }

    Kernel a_macro_cannot_return_from_a_run_time_branch(x, n) says "a macro returns" {
        if n > 0 { // here
            leave!();
        }
        x.store(0, 1);
    }

    Kernel a_macro_cannot_return_after_a_run_time_jump(x, n) says "a macro returns" {
        for k in [1, 2] { // here
            if n == k {
                continue;
            }
            leave!();
        }
        x.store(0, 1);
    }

    Kernel an_adaptor_cannot_change_a_variable_past_a_break(x, n) says "iterator changes `seen`" {
        let mut seen = n;
        for k in [1, 2].into_iter().inspect(|_| seen = n) { // here
            if n == k {
                break;
            }
        }
        x.store(0, seen);
    }

    Kernel a_borrowed_iterator_cannot_stop_at_run_time(x, n) says "iterator that this loop borrows" {
        let mut rest = [1, 2, 3].into_iter();
        for k in rest.by_ref() { // here
            if n == k {
                break;
            }
        }
        x.store(0, rest.len());
    }

    Kernel an_item_is_not_followed_into_a_call(x, n) says "`cell` holds a `&mut`" {
        let mut cells = [n, n];
        for cell in &mut cells { // here
            if n > 0 {
                continue;
            }
            bump(cell);
        }
    }

    Kernel a_constant_with_nothing_beside_it_fits_i32(x, n) says "give its first number a suffix" {
        x.store(0, (n as u64 & pass((1 << 40) - 1)) as i32); // here
    }

    Kernel a_shift_in_a_local_macro_fits_i32(x, n) says "give its first number a suffix" {
        macro_rules! low {
            ($bits:expr) => {
                (1 << $bits) - 1
            };
        }
        x.store(0, (n as u64 & low!(40)) as i32); // here
    }

    Kernel a_constant_with_nothing_beside_it_has_one_value(x, n) says "cannot tell which is meant" {
        x.store(0, (n as u64 & pass(!(1 << 31))) as i32); // here
    }

    Kernel a_run_time_loop_cannot_change_a_usize(x, n) says "`count` is known while" {
        let mut count: usize = 0;
        for _ in 0..n { // here
            count += 1;
        }
        x.store(0, count);
    }

    Kernel a_run_time_branch_cannot_grow_a_vec(x, n) says "`all` is known while" {
        let mut all = vec![n];
        if n > 0 { // here
            all.push(n);
        }
    }

    Kernel the_device_cannot_choose_a_host_number(x, n) says "`scalar(..)`" {
        let (a, b) = (1usize, 2usize);
        x.store(0, if n > 0 { a } else { b }); // here
    }

    Kernel a_variable_must_be_set_on_every_path(x, n) says "not set on every path" {
        let chosen;
        if n > 0 {
            chosen = n;
        }
        x.store(0, chosen); // here
    }

    Kernel a_run_time_index_cannot_pick_from_an_array(x, n) says "`for k in unroll(..)`" {
        for k in 0..2 {
            x.store(k, [n, n][k]); // here
        }
    }

    Kernel recursion_must_end(x, n) says "write a loop" {
        x.store(0, factorial(n));
    }

    Kernel a_reshape_keeps_the_count(x, n) says "`i64[8]` has 8 elements, and `i64[3, 3]` has 9" {
        arange::<8>().reshape::<shape![3, 3]>(); // here
    }

    Kernel a_slice_lies_inside(x, n) says "6..10 lie outside" {
        arange::<8>().slice::<0, 4>(6); // here
    }

    Kernel a_concatenation_is_named_rightly(x, n) says "an axis of 16, not 12" {
        arange::<8>().concat::<0, 12>(arange::<8>()); // here
    }

    Kernel a_side_is_not_zero(x, n) says "a size of 0" {
        arange::<0>(); // here
    }

    Kernel a_size_divides_exactly(x, n) says "5 / 2 is not a whole number" {
        arange::<Half<Size<5>>>(); // here
    }

    Kernel an_integer_literal_fits(x, n) says "300 does not fit `u8`" {
        x.store(0, (n as u8 + 300) as i32); // here
    }

    Kernel an_unsigned_tile_is_not_compared_with_a_negative(x, n) says "-1 does not fit `u32`" {
        x.store(0, (n as u32 > -1) as i32); // here
    }

    Kernel a_float_literal_fits(x, n) says "1e9 does not fit `f16`" {
        x.store(0, (n as f16 * 1e9) as i32); // here
    }

    Kernel dot_does_not_narrow_f64(x, n) says "`acc.add_dot(a, b)`" {
        let a = zeros::<f64, shape![4, 4]>();
        dot(a, a); // here
    }

    Kernel a_closure_touches_no_memory(x, n) says "works on single elements" {
        arange::<4>().reduce::<0>(|a, b| {
            a + x.load(b) as i64 // here
        });
    }

    Kernel an_atomic_load_does_not_release(x, n) says "write `Ordering::Acquire`" {
        x.atomic_load(0, Ordering::Release); // here
    }

    Kernel a_loop_steps_forwards(x, n) says "write `.rev()`" {
        for _ in (n..0).step_by(-1) {} // here
    }

    Kernel inline_ptx_names_its_own_registers(x, n) says "`$0` to `$1`" {
        // SAFETY: it never runs.
        unsafe { n.inline_ptx("add.s32 $0, $1, $2;", |n| n) }; // here
    }

    Kernel any_panic_is_an_error(x, n) says "called `Option::unwrap()`" {
        x.store(0, pass(None::<i32>).unwrap()); // here
    }

    Limit unrolling_has_a_limit(x, n) says "the limit is 200000" {
        for _ in unroll(0..usize::MAX) {} // here
    }

    Limit nesting_has_a_limit(x, n) says "the limit is 60" {
        for k in unroll(0..1000) {
            if n == k { // here
                break;
            }
            x.store(0, k);
        }
    }
}
