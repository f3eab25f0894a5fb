//! Collectives and messages: among three ranks on the host, and among all GPUs through NCCL.

use crate::child::in_child;
use crate::streams::{delay, slow_add_one};
use crate::{another, assert_fails, iota, on_each_device, skip};
use std::thread;
use tile::ErrorKind::{self, Argument, Capture};
use tile::prelude::*;
use tile::{Comm, CommId, Reduction, Result};

fn group(dev: &Device) -> Result<Vec<Comm>> {
    if !dev.is_gpu() {
        return Comm::local(&[&**dev; 3]);
    }
    let gpus = (0..Device::gpu_count()?).map(Device::cuda).collect::<Result<Vec<_>>>()?;
    Comm::local(&Vec::from_iter(gpus.iter().map(|gpu| &**gpu)))
}

/// Each rank is given its stream, its number and the size of its group.
fn on_each_rank(test: impl Fn(&mut Comm, &Stream, i32, i32) -> Result<()> + Sync) {
    on_each_device(|dev| {
        let (group, test) = (group(dev)?, &test);
        thread::scope(|scope| {
            for mut comm in group {
                let (stream, rank, size) = (comm.stream().clone(), comm.rank(), comm.size());
                scope.spawn(move || test(&mut comm, &stream, rank as i32, size as i32).unwrap());
            }
        });
        Ok(())
    });
}

#[test]
fn every_reduction_combines_all_ranks() {
    on_each_rank(|comm, stream, rank, size| {
        let cases = [
            (Reduction::Sum, (2..size + 2).sum()),
            (Reduction::Product, (2..size + 2).product()),
            (Reduction::Min, 2),
            (Reduction::Max, size + 1),
        ];
        for (reduction, want) in cases {
            let mut ints = stream.upload(&[rank + 2, 0], [2])?;
            let mut floats = stream.upload(&[bf16::from_f32(rank as f32 + 2.0)], [])?;
            comm.all_reduce(&mut ints, reduction)?;
            comm.reduce(&mut floats, reduction, size as usize - 1)?;
            assert_eq!(ints.to_vec()?, [want, 0]);
            let want = if rank == size - 1 { want } else { rank + 2 };
            assert_eq!(floats.to_vec()?, [bf16::from_f32(want as f32)]);
        }
        let mut wraps = stream.upload(&[200u8], [1])?;
        comm.all_reduce(&mut wraps, Reduction::Sum)?;
        assert_eq!(wraps.to_vec()?, [(200 * size) as u8]);
        comm.all_reduce(&mut wraps.slice_mut(..0), Reduction::Sum)
    });
}

#[test]
fn pieces_go_to_their_ranks() {
    on_each_rank(|comm, stream, rank, size| {
        let (mut part, mut whole) =
            (stream.upload(&[rank, -rank], [2])?, stream.zeros([size as usize, 2])?);
        comm.all_gather(&part, &mut whole)?;
        assert_eq!(whole.to_vec()?, Vec::from_iter((0..size).flat_map(|rank| [rank, -rank])));
        comm.reduce_scatter(&whole, &mut part, Reduction::Sum)?;
        assert_eq!(part.to_vec()?, [size * rank, -size * rank]);

        let mut odd = stream.upload(&[rank as i16; 3], [3])?;
        comm.broadcast(&mut odd.slice_mut(1..), size as usize - 1)?;
        assert_eq!(odd.to_vec()?, [rank, size - 1, size - 1].map(|rank| rank as i16));
        Ok(())
    });
}

#[test]
fn messages_pass_round_a_ring_and_along_a_chain() {
    on_each_rank(|comm, stream, rank, size| {
        let (next, before) = ((rank + 1) % size, (rank + size - 1) % size);
        let mut x = stream.upload(&[rank, -1], [2])?;
        let (sent, mut received) = x.split_at_mut(0, 1);
        comm.exchange(&sent, next as usize, &mut received, before as usize)?;
        assert_eq!(x.to_vec()?, [rank, before]);

        if rank > 0 {
            comm.receive(&mut x, before as usize)?;
        }
        if next > 0 {
            comm.send(&x, next as usize)?;
        }
        assert_eq!(x.to_vec()?, [0, size - 1]);
        Ok(())
    });
}

#[test]
fn a_message_waits_for_a_kernel_on_another_stream() {
    on_each_device(|dev| {
        let (mut comm, other) = (Comm::local(&[dev])?.remove(0), dev.stream()?);
        let (mut x, mut y) = (dev.zeros([64])?, dev.zeros([64])?);
        comm.exchange(&x, 0, &mut y, 0)?;
        slow_add_one(&iota(dev, [64])?, &mut x, delay(dev)).launch(&other)?;
        comm.exchange(&x, 0, &mut y, 0)?;
        assert_eq!(y.to_vec()?, Vec::from_iter(1..65));
        Ok(())
    });
}

#[test]
fn a_rank_joins_by_an_id() {
    on_each_device(|dev| {
        let id = if dev.is_gpu() { CommId::new()?.to_bytes() } else { [0; 128] };
        // SAFETY: a single rank agrees with itself.
        let join = |rank| unsafe { Comm::join(dev, CommId::from_bytes(id), rank, 1) };
        assert_fails(join(1), Argument, &["no rank 1 in a group of 1"]);
        if !dev.is_gpu() {
            assert_fails(join(0), Argument, &["only GPUs"]);
            return Ok(());
        }
        let mut whole = dev.zeros([3])?;
        join(0)?.all_gather(&iota(dev, [3])?, &mut whole)?;
        assert_eq!(whole.to_vec()?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_or_leave_fail_and_do_not_hang() -> Result<()> {
    let cpu = Device::cpu()?;
    let pair = |first: fn(Comm, &mut Array<i32, 1>) -> Result<()>, kind, words: &[&str]| {
        let [a, mut b] = <[Comm; 2]>::try_from(Comm::local(&[&cpu, &cpu])?).unwrap();
        let (mut x, mut y) = (iota(&cpu, [3])?, iota(&cpu, [2])?);
        let other = thread::spawn(move || first(a, &mut x).is_err());
        assert_fails(b.all_reduce(&mut y, Reduction::Sum), kind, words);
        assert_fails(b.broadcast(&mut y, 0), ErrorKind::Device, &["an earlier call"]);
        assert_eq!((other.join().unwrap(), y.to_vec()?), (kind == Argument, vec![0, 1]));
        Result::<()>::Ok(())
    };
    pair(|mut a, x| a.all_reduce(x, Reduction::Sum), Argument, &["2 × i32", "rank 0", "3 × i32"])?;
    pair(|mut a, x| a.all_reduce(&mut x.slice_mut(1..), Reduction::Max), Argument, &["Max"])?;
    pair(|mut a, x| a.send(x, 1), Argument, &["`all_reduce`", "a message"])?;
    pair(|_, _| Ok(()), ErrorKind::Device, &["rank 0 has failed or been dropped"])
}

#[test]
fn a_bad_argument_is_named_and_leaves_the_rank_usable() {
    on_each_device(|dev| {
        let mut comm = Comm::local(&[dev])?.remove(0);
        let (mut x, mut y) = (iota(dev, [2, 2])?, dev.zeros([5])?);
        assert_fails(comm.broadcast(&mut x.t_mut(), 0), Argument, &["`x` must be contiguous"]);
        assert_fails(comm.broadcast(&mut x, 1), Argument, &["no rank 1"]);
        assert_fails(comm.all_gather(&x, &mut y), Argument, &["`whole` has 5", "4 of `part`"]);
        assert_fails(comm.send(&x, 0), Argument, &["reaches itself"]);
        assert_fails(comm.exchange(&x, 0, &mut y, 0), Argument, &["equal lengths"]);
        let (mut far, mut flags) = (iota(&another(dev)?, [2])?, dev.zeros::<bool, 1>([2])?);
        assert_fails(comm.broadcast(&mut far, 0), Argument, &["`x` is on", &dev.name()]);
        assert_fails(comm.all_reduce(&mut flags, Reduction::Max), Argument, &["reduce bool"]);
        assert_fails(dev.capture(|| comm.broadcast(&mut x, 0)), Capture, &["`broadcast`"]);
        assert_fails(Comm::local(&[]), Argument, &["at least one"]);
        if dev.is_gpu() {
            assert_fails(Comm::local(&[dev, dev]), Argument, &["ranks 0 and 1 are both on"]);
            assert_fails(Comm::local(&[dev, &*Device::cpu()?]), Argument, &["all be on GPUs"]);
        }
        comm.all_gather(&x, &mut y.slice_mut(1..))?;
        assert_eq!(y.to_vec()?, [0, 0, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_missing_library_is_an_error() {
    let printed = in_child(&[("LD_LIBRARY_PATH", "")], || {
        match CommId::new() {
            Ok(_) => println!("NCCL is installed"),
            failed => {
                assert_fails(failed, ErrorKind::Device, &["NCCL was not found", "libnccl.so"])
            }
        }
        Ok(())
    });
    if printed.is_some_and(|text| text.contains("NCCL is installed")) {
        skip("the test of a missing NCCL", "the system has one");
    }
}
