//! The launcher gives the driver what the runtime gives it, and that computes the right result.

use crate::stand_in::{StandIn, launches, tensor, with_stand_in};
use crate::{affine, centre, export_centre, export_matmul, matmul};
use tile::Result;
use tile::prelude::*;
use tile_ir::ElemType::{BF16, F32};
use tile_ir::Element;

fn bytes<T: Element>(values: &[T]) -> Vec<u8> {
    let of = |value: &T| value.constant().bits.to_le_bytes().into_iter().take(size_of::<T>());
    values.iter().flat_map(of).collect()
}

/// Small integers, which keep every sum exact.
fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at * at % 11) as f32 - 5.0).collect()
}

fn addresses<const N: usize>(driver: &StandIn) -> [u64; N] {
    let record = driver.take();
    let found = record.iter().filter_map(|line| line.strip_prefix("allocate ")?.parse().ok());
    Vec::from_iter(found).try_into().unwrap()
}

/// All is equal but the stream, which is the caller's.
#[track_caller]
fn assert_same(exported: &[String], native: &[String]) {
    let shared = |record: &[String]| {
        Vec::from_iter(record.iter().filter(|line| !line.starts_with("stream ")).cloned())
    };
    assert!(launches(exported) && exported.contains(&"stream 77".into()));
    assert_eq!(shared(exported), shared(native));
}

#[test]
fn an_element_wise_kernel_with_scalars_and_a_given_grid() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (x, mut y) = (dev.zeros([1003])?, dev.zeros([1000])?);
        let [at_x, at_y] = addresses(driver);
        affine(&x, &mut y, 1.5, -7, 3).launch(&dev)?;
        let native = driver.take();

        let export = affine(&x, &mut y, 0.0, -1, 1).export("affine", Target::Sm90)?;
        let arguments = "(tile_grid){n[0], 1, 1}, t[0], t[1], 1.5f, (int32_t)n[1], n[2]";
        let caller = driver.build(&export, "tile_affine", arguments)?;
        let call = |grid: i64, skip: i64| {
            let (x, y) = (tensor(at_x, F32, &[1003], &[1]), tensor(at_y, F32, &[1000], &[1]));
            [grid.to_string(), x, y, "-7".into(), skip.to_string()]
        };
        let record = caller.call(&call(4, 3)).unwrap();
        assert_same(&record, &native);

        let mut buffers = [(at_x, bytes(&numbers(1003))), (at_y, vec![0; 4000])];
        driver.simulate(&record, &mut buffers);
        let want = Vec::from_iter(numbers(1003)[3..].iter().map(|x| x * 1.5 - 7.0));
        assert!(buffers[1].1 == bytes(&want));

        assert!(!launches(&caller.call(&call(0, 3)).unwrap()));
        caller.refuses(&call(-1, 3), "`grid[0]` is -1, and must be from 1 to 2147483647");
        caller.refuses(&call(1 << 31, 3), "`grid[0]` is 2147483648");
        caller.refuses(&call(4, -1), "`skip` is -1, and must be at least 0: it is a size");
        caller.refuses(&call(4, 1 << 31), "`skip` is 2147483648, and must be from 0 to 1073741824");
        Ok(())
    });
}

/// Where a matrix of five rows lies in a buffer: its first element, and its pitch.
type Place = (i64, i64);
const ROWS: i64 = 5;
const BUFFER: usize = 4000;

fn rows(base: u64, (first, pitch): Place, len: i64) -> String {
    tensor(base + 4 * first as u64, F32, &[ROWS, len], &[pitch, 1])
}

/// Replays a launch of `centre`, which must write its view and nothing else.
fn assert_centres(
    driver: &StandIn,
    record: &[String],
    bases: [u64; 2],
    [x, y]: [Place; 2],
    len: i64,
) {
    let (input, mut want) = (numbers(BUFFER), vec![99.0f32; BUFFER]);
    let mut buffers = [(bases[0], bytes(&input)), (bases[1], bytes(&want))];
    driver.simulate(record, &mut buffers);
    for row in 0..ROWS {
        let from = &input[(x.0 + row * x.1) as usize..][..len as usize];
        let most = from.iter().copied().fold(f32::MIN, f32::max);
        let to = &mut want[(y.0 + row * y.1) as usize..];
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from - most);
    }
    assert!(buffers[1].1 == bytes(&want), "x at {x:?}, y at {y:?}, rows of {len}");
}

#[test]
fn a_kernel_on_misaligned_rows() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (x, mut y) = (dev.zeros([5, 301])?, dev.zeros([5, 301])?);
        let bases = addresses(driver);
        centre(&x, &mut y).launch(&dev)?;
        let native = driver.take();

        let export = export_centre()?;
        let report = centre(&x, &mut y).compile(Target::Sm90)?.explain().to_string();
        assert!(report.contains("realigned by peeling the row's head"), "{report}");
        let caller = driver.build(&export, "tile_centre", "t[0], t[1]")?;
        let record = caller.call(&bases.map(|base| rows(base, (0, 301), 301))).unwrap();
        assert_same(&record, &native);
        assert_centres(driver, &record, bases, [(0, 301); 2], 301);
        Ok(())
    });
}

#[test]
fn whatever_layouts_the_checks_accept_give_the_right_result() {
    const PLACES: [Place; 7] =
        [(0, 320), (1, 321), (17, 337), (2, 321), (1, 322), (16, 336), (1601, -335)];
    with_stand_in(|driver| {
        let (bases, all) = ([1 << 32, 2 << 32], placeholder::<f32, 1>([BUFFER]));
        let mut accepted = Vec::new();
        for (x, y, len) in [(0, 0, 320), (1, 1, 301), (1, 4, 99)] {
            let ((x, y), mut out) = ((PLACES[x], PLACES[y]), placeholder::<f32, 1>([BUFFER]));
            let x = all.slice(x.0 as usize..).strided([5, len], [x.1 as usize, 1])?;
            let mut y = out.slice_mut(y.0 as usize..).strided_mut([5, len], [y.1 as usize, 1])?;
            let export = centre(&x, &mut y).export("centre", Target::Sm90)?;
            let (caller, mut count) = (driver.build(&export, "tile_centre", "t[0], t[1]")?, 0);
            for (x, y) in PLACES.into_iter().flat_map(|x| PLACES.map(|y| (x, y))) {
                for len in [256, 257, 320] {
                    if let Ok(record) =
                        caller.call(&[rows(bases[0], x, len), rows(bases[1], y, len)])
                    {
                        assert_centres(driver, &record, bases, [x, y], len);
                        count += 1;
                    }
                }
            }
            accepted.push(count);
        }
        // Two places are aligned, at one length. At two lengths, the places fall in classes of 3, 2, 1
        // and 1 that are alike. The last export asks only for an even pitch of `y`, which three have.
        assert_eq!(accepted, [2 * 2, 2 * (9 + 4 + 1 + 1), 3 * 7 * 3]);
        Ok(())
    });
}

#[test]
fn a_persistent_matmul_with_tensor_maps() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (a, b, mut c) = (dev.zeros([257, 72])?, dev.zeros([72, 80])?, dev.zeros([257, 80])?);
        let [at_a, at_b, at_c] = addresses(driver);
        matmul(&a, &b, &mut c).launch(&dev)?;
        let native = driver.take();

        let caller = driver.build(&export_matmul()?, "tile_matmul", "t[0], t[1], t[2]")?;
        let call = |m: usize, n: usize, k: usize| -> Result<Vec<String>> {
            let dense = |at, rows: usize, len: usize| {
                tensor(at, BF16, &[rows as i64, len as i64], &[len as i64, 1])
            };
            let record =
                caller.call(&[dense(at_a, m, k), dense(at_b, k, n), dense(at_c, m, n)]).unwrap();
            let (a, b) = (numbers(m * k), numbers(k * n));
            let half =
                |all: &[f32]| bytes(&Vec::from_iter(all.iter().copied().map(bf16::from_f32)));
            let mut buffers = [(at_a, half(&a)), (at_b, half(&b)), (at_c, vec![0; 2 * m * n])];
            driver.simulate(&record, &mut buffers);
            let sum = |at: usize| (0..k).map(|l| a[at / n * k + l] * b[l * n + at % n]).sum();
            assert!(buffers[2].1 == half(&Vec::from_iter((0..m * n).map(sum))), "{m} x {n} x {k}");
            Ok(record)
        };
        let record = call(257, 80, 72)?;
        assert_same(&record, &native);
        // Ten programs take two waves of the card's six blocks, which five blocks can do.
        let count = |start: &str| record.iter().filter(|line| line.starts_with(start)).count();
        assert_eq!([count("map "), count("attribute 8 "), count("launch 5 1 1 ")], [3, 1, 1]);
        call(1, 144, 128).map(drop)
    });
}

#[test]
fn a_matmul_with_clusters_gets_whole_ones() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (m, n, k) = (64, 64, 128);
        let (a, b, mut c) = (dev.zeros([m, k])?, dev.zeros([k, n])?, dev.zeros([m, n])?);
        let [at_a, at_b, at_c] = addresses(driver);
        let config = matmul::Config { schedule: Schedule::Clusters, ..Default::default() };
        matmul(&a, &b, &mut c).config(config).launch(&dev)?;
        let native = driver.take();

        let export = matmul(&a, &b, &mut c).config(config).export("pairs", Target::Sm90)?;
        assert!(export.to_string().contains("\ncluster = 2\n"), "{export}");
        let caller = driver.build(&export, "tile_pairs", "t[0], t[1], t[2]")?;
        let dense = |at, rows, len| tensor(at, BF16, &[rows as i64, len as i64], &[len as i64, 1]);
        let record = caller
            .call_with(&[], &[dense(at_a, m, k), dense(at_b, k, n), dense(at_c, m, n)])
            .unwrap();
        for record in [&record, &native] {
            // One program, and a spare block beside it.
            assert!(record.iter().any(|line| line.starts_with("launch 2 1 1 ")), "{record:?}");
        }
        Ok(())
    });
}

#[test]
fn a_split_matmul_takes_a_workspace_or_stays_whole() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (m, n, k) = (257, 80, 328);
        let (a, b, mut c) = (dev.zeros([m, k])?, dev.zeros([k, n])?, dev.zeros([m, n])?);
        let [at_a, at_b, at_c] = addresses(driver);
        let config = matmul::Config { splits: 3, ..Default::default() };
        matmul(&a, &b, &mut c).config(config).launch(&dev)?;
        let native = driver.take();

        let export = matmul(&a, &b, &mut c).config(config).export("split", Target::Sm90)?;
        assert!(export.to_string().starts_with("version = 2\n"));
        let caller = driver.build(&export, "tile_split", "t[0], t[1], t[2]")?;
        let dense = |at, rows, len| tensor(at, BF16, &[rows as i64, len as i64], &[len as i64, 1]);
        let arguments = [dense(at_a, m, k), dense(at_b, k, n), dense(at_c, m, n)];
        let (a, b) = (numbers(m * k), numbers(k * n));
        let half = |all: &[f32]| bytes(&Vec::from_iter(all.iter().copied().map(bf16::from_f32)));
        let sum = |at: usize| (0..k).map(|l| a[at / n * k + l] * b[l * n + at % n]).sum();
        let call = |setting: (&str, &str)| {
            // The caller allocates nothing else, and so must not start at the tensors' addresses.
            let record = caller.call_with(&[("STAND_IN_ALLOCATED", "3"), setting], &arguments);
            let record = record.unwrap();
            let mut buffers = vec![(at_a, half(&a)), (at_b, half(&b)), (at_c, vec![0; 2 * m * n])];
            let workspace = record.iter().find_map(|it| it.strip_prefix("allocate ")?.parse().ok());
            buffers.extend(workspace.map(|at| (at, vec![0; 1 << 20])));
            driver.simulate(&record, &mut buffers);
            assert!(buffers[2].1 == half(&Vec::from_iter((0..m * n).map(sum))), "{setting:?}");
            record
        };
        let from_launch = |record: &[String]| {
            let rest = record.iter().skip_while(|line| !line.starts_with("launch "));
            Vec::from_iter(rest.cloned())
        };
        assert_eq!(from_launch(&call(("STAND_IN_ORDER", "0"))), from_launch(&native));

        // The counters are cleared before the launch, and the workspace is freed after it.
        let record = call(("STAND_IN_ORDER", "1"));
        let steps = record.iter().filter_map(|line| match line.split_once(' ')? {
            ("write", what) => Some(what),
            ("launch", _) => Some("launch"),
            _ => None,
        });
        assert_eq!(Vec::from_iter(steps), ["77 17179869184", "launch", "77 17179869184"]);

        let record = call(("STAND_IN_IS_FULL", "1"));
        assert!(!record.iter().any(|line| line.starts_with("allocate ")));
        let tall = [dense(at_a, 1 << 22, 8), dense(at_b, 8, n), dense(1 << 40, 1 << 22, n)];
        caller.refuses(&tall, "`grid[0]` is 65536, and must be from 1 to 65535: the code splits");
        Ok(())
    });
}

#[tile::jit(splits = 1)]
fn gram<K: Dim>(x: &Tensor<f32, { (64, K) }>, out: &mut Tensor<f32, shape![64, 64]>) {
    let mut acc = zeros::<f32, shape![64, 64]>();
    for k in K::tiles::<32>() {
        let rows = x.load((.., k));
        acc += dot_tf32(rows, rows.t());
    }
    out.store((.., ..), acc);
}

#[test]
fn a_tensor_map_rounds_to_tf32_as_the_runtimes_does() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let (x, mut out) = (dev.zeros([64, 96])?, dev.zeros([64, 64])?);
        let [at_x, at_out] = addresses(driver);
        gram(&x, &mut out).launch(&dev)?;
        let native = driver.take();

        let export = gram(&x, &mut out).export("gram", Target::Sm90)?;
        assert!(export.to_string().starts_with("version = 2\n"));
        let caller = driver.build(&export, "tile_gram", "t[0], t[1]")?;
        let arguments =
            [tensor(at_x, F32, &[64, 96], &[96, 1]), tensor(at_out, F32, &[64, 64], &[64, 1])];
        let record = caller.call(&arguments).unwrap();
        assert_same(&record, &native);
        // That is CU_TENSOR_MAP_DATA_TYPE_TFLOAT32.
        assert!(record.iter().any(|line| line.starts_with(&format!("map {at_x} 11 "))));
        Ok(())
    });
}

#[tile::jit(grid = [x, y, z], warps = 1)]
fn number_programs(out: &mut [i32], x: usize, y: usize, z: usize) {
    let [column, row, layer] = [program_id(0), program_id(1), program_id(2)];
    let number = (layer * y + row) * x + column;
    out.store(number.when(num_programs(2) == z), (100 * layer + 10 * row + column).cast::<i32>());
}

#[test]
fn an_export_from_a_huge_grid_serves_every_grid() {
    with_stand_in(|driver| {
        let dev = Device::cuda(0)?;
        let mut out = dev.zeros([12])?;
        let [at] = addresses(driver);
        let export = number_programs(&mut out, 3, (1 << 50) + 1, 1).export("n", Target::Sm90)?;
        let arguments = "(tile_grid){n[0], n[1], n[2]}, t[0], n[0], n[1], n[2]";
        let caller = driver.build(&export, "tile_n", arguments)?;
        let call = |grid: [usize; 3]| {
            let [x, y, z] = grid.map(|programs| programs.to_string());
            [tensor(at, tile_ir::ElemType::I32, &[12], &[1]), x, y, z]
        };
        number_programs(&mut out, 3, (1 << 50) + 1, 1).launch(&dev)?;
        let native = driver.take();
        assert_same(&caller.call(&call([3, (1 << 50) + 1, 1])).unwrap(), &native);

        let mut buffers = [(at, vec![0; 48])];
        driver.simulate(&caller.call(&call([3, 2, 2])).unwrap(), &mut buffers);
        assert!(buffers[0].1 == bytes(&[0, 1, 2, 10, 11, 12, 100, 101, 102, 110, 111, 112]));
        caller.refuses(&call([1 << 20, 1 << 60, 1]), "the limit of a launch is");
        Ok(())
    });
}

#[test]
fn a_persistent_export_from_a_long_axis_serves_a_short_one() {
    with_stand_in(|driver| {
        let long = 1 << 23;
        let (a, b, mut c) =
            (placeholder([65, 64]), placeholder([64, long]), placeholder([65, long]));
        let export = matmul(&a, &b, &mut c).export("matmul", Target::Sm90)?;
        let caller = driver.build(&export, "tile_matmul", "t[0], t[1], t[2]")?;
        let dense = |at: u64, rows, len| tensor(at << 40, BF16, &[rows, len], &[len, 1]);
        let call = |m, n| caller.call(&[dense(1, m, 64), dense(2, 64, n), dense(3, m, n)]).unwrap();
        assert!(call(65, long as i64).iter().any(|line| line.starts_with("launch 6 1 1 ")));

        let (m, n, k) = (65, 192, 64);
        let (a, b) = (numbers(m * k), numbers(k * n));
        let half = |all: &[f32]| bytes(&Vec::from_iter(all.iter().copied().map(bf16::from_f32)));
        let mut buffers = [(1 << 40, half(&a)), (2 << 40, half(&b)), (3 << 40, vec![0; 2 * m * n])];
        driver.simulate(&call(m as i64, n as i64), &mut buffers);
        let sum = |at: usize| (0..k).map(|l| a[at / n * k + l] * b[l * n + at % n]).sum();
        assert!(buffers[2].1 == half(&Vec::from_iter((0..m * n).map(sum))));
        Ok(())
    });
}
