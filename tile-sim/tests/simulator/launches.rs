//! Grids, limits, regions and views.

use std::sync::atomic::AtomicU8;

use tile_sim::{Arch, FaultKind, Launch, Memory, Module, Region, View};

use crate::kernels::SAXPY;
use crate::snippet::{DATA, edited, launch, module_text, run_in, run_with};

#[test]
fn a_launch_that_the_driver_would_refuse_is_refused_with_the_reason() {
    type Change = fn(&mut Launch);
    let cases: [(Change, &str); 8] = [
        (|launch| launch.grid = [1, 65_536, 1], "grid axis y is 65536, not in 1..=65535"),
        (|launch| launch.grid = [4, 1, 0], "grid axis z is 0"),
        (|launch| launch.block = [1024, 2, 1], "2048 threads"),
        (|launch| launch.block = [64, 1, 1], ".reqntid"),
        (|launch| launch.params.truncate(8), "takes 32 bytes of parameters, not 8"),
        (|launch| launch.arch = Some(Arch::Sm75), "PTX for sm_80 does not run on sm_75"),
        (
            |launch| launch.shared_bytes = 166_913,
            "166913 bytes of shared memory, and sm_80 has 166912",
        ),
        (|launch| launch.blocks = Some(0..2), "not within the grid's 1 blocks"),
    ];
    let (module, memory) = (Module::parse(SAXPY).unwrap(), Memory::new());
    let good = Launch::new([1; 3], [128, 1, 1], [0; 32]);
    module.launch("saxpy", &good, &memory).unwrap();
    for (change, reason) in cases {
        let mut launch = good.clone();
        change(&mut launch);
        let fault = module.launch("saxpy", &launch, &memory).unwrap_err();
        assert!(
            fault.kind == FaultKind::InvalidLaunch && fault.message.contains(reason),
            "{fault}"
        );
    }
    assert!(module.launch("daxpy", &good, &memory).unwrap_err().message.contains("saxpy"));
}

#[test]
fn an_exclusive_target_runs_only_on_its_own_generation() {
    let mut launch = launch(1, 1);
    launch.arch = Arch::from_name("sm_120");
    for (target, runs) in [("sm_90", true), ("sm_90a", false)] {
        let module = Module::parse(&module_text(target, "8.0", "")).unwrap();
        assert_eq!(module.launch("snippet", &launch, &Memory::new()).is_ok(), runs);
    }
}

#[test]
fn a_module_lists_its_opcodes() {
    let module = Module::parse(SAXPY).unwrap();
    let stores: Vec<_> =
        module.opcodes().into_iter().filter(|name| name.starts_with("st")).collect();
    assert_eq!((module.opcodes().len(), stores), (13, vec!["st.global.b32"]));
}

#[test]
fn threads_and_blocks_are_numbered_with_x_fastest() {
    let body = "mov.u32 %r0, %tid.y; mov.u32 %r1, %tid.z; mov.u32 %r2, %laneid;
        setp.eq.u32 %p0, %r2, 23; @!%p0 ret; st.global.v4.b32 [%data], {%t, %r0, %r1, %block};
        mov.u32 %r0, %ctaid.y; mov.u32 %r1, %ctaid.z; mov.u32 %r2, %nctaid.y; mov.u32 %r3, %ntid.z;
        st.global.v4.b32 [%data+16], {%r0, %r1, %r2, %r3};";
    let mut launch = launch(1, 1);
    (launch.grid, launch.block) = ([65_536, 256, 256], [5, 3, 2]);
    launch.blocks = Some((1 << 32) - 65_538..(1 << 32) - 65_537);
    assert_eq!(run_with(body, &launch).unwrap().0[..8], [3, 1, 1, 65_534, 254, 255, 256, 2]);
}

#[test]
fn the_last_blocks_of_a_huge_buffer_run_alone() {
    let mut data = vec![0u8; (1 << 31) + 1024];
    let mut launch = launch((1 << 21) + 1, 1024);
    launch.blocks = Some(1 << 21..(1 << 21) + 1);
    let good = "mad.lo.u32 %r0, %block, 1024, %t; cvt.u64.u32 %rd0, %r0; add.u64 %rd0, %rd0, %data;
        st.global.b8 [%rd0], 7;";
    let memory = Memory::from_iter([Region::writable(DATA, &mut data)]);
    assert_eq!(run_in(good, &launch, &memory).unwrap().blocks, 1);
    let fault = run_in(&edited(good, "u64.u32", "s64.s32"), &launch, &memory).unwrap_err();
    assert!(fault.message.contains("offset -2147483648"), "{fault}");
    assert_eq!(data[(1 << 31) - 1..], [&[0][..], &[7; 1024]].concat());
}

#[test]
fn a_store_beside_a_view_is_a_fault_and_a_load_is_not() {
    let mut data = [0; 256];
    let rows = View::new(16, 4, [(3, 8), (6, 1)]);
    let memory = Memory::from_iter([Region::writable(DATA, &mut data).with_view(rows)]);
    let store = |offset| {
        let body = format!(
            "ld.global.b32 %r0, [%data]; st.global.v4.b32 [%data+{offset}], {{1, 1, 1, 1}};"
        );
        run_in(&body, &launch(1, 1), &memory)
    };
    let allowed: Vec<_> = (0..128).step_by(16).filter(|&offset| store(offset).is_ok()).collect();
    assert_eq!(allowed, [16, 48, 80]);
    assert!(store(32).unwrap_err().message.ends_with("outside its view"));
}

#[test]
fn an_input_that_overlaps_an_output_is_checked_for_races() {
    let data = [const { AtomicU8::new(0) }; 512];
    let odd_words = View::new(4, 4, [(64, 2)]);
    let memory = Memory::from_iter([
        Region::shared(DATA, &data, false),
        Region::shared(DATA, &data, true).with_view(odd_words),
    ]);
    let good = "mad.wide.u32 %rd0, %t, 8, %data; ld.global.nc.b32 %r0, [%rd0]; st.global.b32 [%rd0+4], %r0;";
    run_in(good, &launch(1, 32), &memory).unwrap();
    let fault =
        run_in(&edited(good, "[%rd0];", "[%rd0+12];"), &launch(1, 32), &memory).unwrap_err();
    assert_eq!(fault.kind, FaultKind::GlobalRace);
}
