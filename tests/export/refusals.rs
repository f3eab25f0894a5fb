//! What the launcher refuses, and in which words. Each refusal is seen to launch nothing.

use crate::stand_in::{launches, tensor, with_stand_in};
use crate::{export_centre, export_matmul};
use tile::prelude::*;
use tile_ir::ElemType::{BF16, F32, I32};

const X: u64 = 1 << 32;
const Y: u64 = 2 << 32;
const Z: u64 = 3 << 32;

#[test]
fn tensors_that_do_not_suit_the_kernel_or_its_code() {
    with_stand_in(|driver| {
        let caller = driver.build(&export_centre()?, "tile_centre", "t[0], t[1]")?;
        let rows = |at, len, pitch| tensor(at, F32, &[5, len], &[pitch, 1]);
        let outputs = [
            (tensor(Y, I32, &[5, 301], &[301, 1]), "`y` holds i32, and must hold f32"),
            (tensor(Y, F32, &[301], &[1]), "`y` has rank 1, and must have rank 2"),
            (rows(Y, -1, 301), "`y.shape[1]` is -1, and must be at least 0"),
            (rows(Y, i64::MAX, 301), "`y` is too large"),
            (rows(Y, 301, i64::MIN), "`y` is too large"),
            (rows(0, 301, 301), "`y.address` is null"),
            (rows(64, 301, -301), "`y` reaches beyond the ends of memory"),
            (rows(1 << 56, 301, 301), "`y` is not in memory that the driver knows"),
            (rows(2 << 56, 301, 301), "`y` is on GPU 1, and the launch is on GPU 0"),
            (rows(3 << 56, 301, 301), "`y` belongs to another context"),
            (rows(Y, 301, 300), "`y` is written and may overlap itself"),
            (rows(Y, 301, 0), "`y` is written and may overlap itself"),
            (rows(X, 301, 301), "`y` is written and may overlap `x`"),
            (rows(X + 4 * 1504, 301, 301), "`y` is written and may overlap `x`"),
            (
                rows(Y, 300, 301),
                "`y.shape[1]` is 300, and must equal `x.shape[1]`, which is 301: both are the axis `N`",
            ),
            (rows(Y + 4, 301, 301), "`y.address` is 8589934596, and must be a multiple of 16"),
            (rows(Y + 16, 301, 301), "must equal `x.address / 4` modulo 16"),
            (rows(Y, 301, 303), "`y.strides[0]` is 303, and must equal `x.strides[0]` modulo 16"),
            (rows(Y, 301, 301 + (1 << 27)), "must be from -134217728 to 134217728"),
            (tensor(Y, F32, &[5, 301], &[621, 2]), "`y.strides[1]` is 2, and must be 1"),
        ];
        for (y, part) in outputs {
            caller.refuses(&[rows(X, 301, 301), y], part);
        }
        let both = |len| [rows(X, len, 333), rows(Y, len, 333)];
        caller.refuses(&both(321), "is 321, and must be from 0 to 320: the kernel takes `N` whole");
        caller.refuses(&both(256), "is 256, and must be from 257 to 320");
        let tall = |at| tensor(at << 16, F32, &[(1 << 30) + 1, 301], &[301, 1]);
        caller.refuses(&[tall(X), tall(Y)], "`x.shape[0]` is 1073741825, and must be from 0 to");

        // Two blocks of columns share a matrix, unless one runs into the other's next row.
        let beside = |first: u64| [rows(X, 301, 605), rows(X + 4 * first, 301, 605)];
        assert!(launches(&caller.call(&beside(304)).unwrap()));
        caller.refuses(&beside(288), "may overlap `x`");
        caller.refuses(&beside(320), "may overlap `x`");
        let empty = tensor(0, F32, &[0, 7], &[7, 1]);
        assert!(!launches(&caller.call(&[empty.clone(), empty]).unwrap()));
        Ok(())
    });
}

#[test]
fn what_tensor_maps_and_hopper_need() {
    with_stand_in(|driver| {
        let caller = driver.build(&export_matmul()?, "tile_matmul", "t[0], t[1], t[2]")?;
        let call = |[m, n, k]: [i64; 3], pitch: i64| {
            let (a, b) = (tensor(X, BF16, &[m, k], &[pitch, 1]), tensor(Y, BF16, &[k, n], &[n, 1]));
            [a, b, tensor(Z << 16, BF16, &[m, n], &[n, 1])]
        };
        caller
            .refuses(&call([64, 64, 64], 68), "`a.strides[0]` is 68, and must be a multiple of 8");
        caller.refuses(
            &call([64, 64, 64], -64),
            "is -64, and must be from 0 to 4294967296: a tensor map",
        );
        caller.refuses(
            &call([64, 64, 0], 64),
            "`a.shape[1]` is 0, and must be at least 1: a tensor map",
        );
        caller.refuses(&call([64, 72, 64], 64), "`b.shape[1]` is 72, and must be a multiple of 16");
        caller.refuses(
            &call([64, 1 << 23, 64], 64),
            "`grid[1]` is 131072, and must be from 1 to 65535",
        );
        caller.refuses(&call([1 << 22, 1 << 21, 64], 64), "the limit of a persistent kernel is");

        let settings = [
            ("STAND_IN_CAPABILITY", "80", "2", "the GPU is sm_80, and the code is for sm_90 alone"),
            (
                "STAND_IN_CAPABILITY",
                "100",
                "2",
                "the GPU is sm_100, and the code is for sm_90 alone",
            ),
            ("NO_CONTEXT", "1", "2", "this thread has no current context"),
            ("OTHER_CONTEXT", "1", "2", "the current context is not the one that it was loaded in"),
            ("UNLOAD", "1", "1", "`kernel` is not loaded"),
            (
                "STAND_IN_REFUSES_PTX",
                "1",
                "3",
                "compiling PTX failed with CUDA_ERROR_INVALID_PTX (218): a line of the log",
            ),
        ];
        for (name, value, status, message) in settings {
            let said = caller.call_with(&[(name, value)], &call([64; 3], 64)).unwrap_err();
            assert_eq!(said, format!("{status} kernel `matmul`: {message}"));
        }
        Ok(())
    });
}

#[tile::derive(BN = snug(N), EXTRA = table.len() > 4, H = steps / 2)]
#[tile::jit]
fn derived<R: Dim, N: Dim, H: Dim, FREE: Dim, const BN: usize, const EXTRA: bool>(
    y: &mut Tensor<i32, (R, N, Size<2>)>,
    table: &[i32],
    absent: Option<&[i32]>,
    steps: usize,
) {
    let _ = (absent, steps);
    let at = (R::program_tile::<1>(0), N::whole::<BN>(), 0);
    let extra = if EXTRA { table.load(4) } else { scalar(0) };
    y.store(at, y.load(at) + extra + (H::len() + FREE::len()).cast::<i32>());
}

#[test]
fn what_derive_reads_is_pinned_and_the_rest_is_free() {
    with_stand_in(|driver| {
        let (mut y, table) = (placeholder([3, 10, 2]), placeholder([5]));
        let export = derived(&mut y, &table, None, 6, 1).export("derived", Target::Sm80)?;
        let caller = driver.build(&export, "tile_derived", "t[0], t[1], n[0], n[1]")?;
        let call = |shape: [i64; 3], table: i64, steps: i64, free: i64| {
            let (y, table) =
                (tensor(X, I32, &shape, &[40, shape[2], 1]), tensor(Y, I32, &[table], &[1]));
            [y, table, steps.to_string(), free.to_string()]
        };
        let record = caller.call(&call([1, 10, 2], 5, 6, 40)).unwrap();
        let mut buffers = [(X, vec![0; 80]), (Y, [7, 0, 0, 0].repeat(5))];
        driver.simulate(&record, &mut buffers);
        assert_eq!(buffers[0].1, [7 + 3 + 40, 0, 0, 0, 0, 0, 0, 0].repeat(10));

        caller.refuses(&call([3, 9, 2], 5, 6, 1), "`y.shape[1]` is 9, and must be 10: `BN = snug");
        caller
            .refuses(&call([3, 10, 2], 4, 6, 1), "`table.shape[0]` is 4, and must be 5: `EXTRA =");
        caller.refuses(&call([3, 10, 2], 5, 8, 1), "`steps` is 8, and must be 6: `H = steps / 2`");
        caller.refuses(&call([3, 10, 3], 5, 6, 1), "`y.shape[2]` is 3, and must be 2");
        caller.refuses(&call([3, 10, 2], 5, 6, -1), "`FREE` is -1, and must be at least 0");
        Ok(())
    });
}

#[tile::jit(grid = "*/ ??/".len() - 5)]
fn größe(r#static: &mut [f64], é: f64, _u00e9: bool, error: u8, int: f16) {
    let sum = é + error.cast::<f64>() + int.cast::<f64>();
    r#static.store(0, _u00e9.select(sum, 0.0));
}

#[test]
fn names_stay_text() {
    with_stand_in(|driver| {
        let (name, mut out) = ("../\"%s\n*/é", placeholder([1]));
        let export = größe(&mut out, 0.0, true, 0, f16::ZERO).export(name, Target::Sm75)?;
        let symbol = "tile__u002e_u002e_u002f_u0022_u0025s_u000a_u002a_u002f_u00e9";
        let caller =
            driver.build(&export, symbol, "(tile_grid){1, 1, 1}, t[0], -0.5, true, 200, 0x4000")?;
        let said = caller.call(&[tensor(X, F32, &[1], &[1])]).unwrap_err();
        assert_eq!(said, format!("1 kernel `{name}`: `static` holds f32, and must hold f64"));

        let record = caller.call(&[tensor(X, tile_ir::ElemType::F64, &[1], &[1])]).unwrap();
        let mut buffers = [(X, vec![0; 8])];
        driver.simulate(&record, &mut buffers);
        assert_eq!(buffers[0].1, 201.5f64.to_le_bytes());
        Ok(())
    });
}
