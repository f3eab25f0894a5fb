//! Traces the kernel of a listing. A program takes one tile of rows.

use super::Op;
use super::listing::{Inst, Listing, Write};
use super::value::whole;
use rustc_hash::FxHashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use tile::Result;
use tile::dynamic::{
    self, AnyTile, AtomicOp, BinaryOp, CompareOp, Dim, ElemType, Kernel, Signature,
};
use tile::prelude::{Ordering, Scalar, scalar};
use tile_kernels::algorithm::probing;

const WARPS: usize = 8;
/// A thread has about so many loads in flight.
const LOADS: usize = 16;
/// The tiles of a program that only takes totals.
const TILES: usize = 4;

/// Equal listings share one.
pub fn kernel(listing: Listing, dims: usize) -> Result<Arc<Kernel>> {
    static KNOWN: LazyLock<Mutex<FxHashMap<Listing, Arc<Kernel>>>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(kernel) = known.get(&listing) {
        return Ok(kernel.clone());
    }
    let signature = Signature { dims, params: listing.params.clone(), warps: WARPS, stages: 1 };
    let own = listing.clone();
    let kernel = dynamic::kernel(listing.name, signature, move || match own.stop {
        Some(flags) => when(is_clear(&dynamic::slice(flags)), &|| body(&own)),
        None => body(&own),
    })?;
    Ok(known.entry(listing).or_insert(Arc::new(kernel)).clone())
}

#[tile::func]
fn is_clear(flags: &[u32]) -> bool {
    flags.atomic_load(0, Ordering::Relaxed) == 0
}

#[tile::func]
fn when(condition: bool, work: &dyn Fn()) {
    if condition {
        work();
    }
}

#[tile::func]
fn or_else(condition: bool, fill: AnyTile, work: &dyn Fn() -> AnyTile) -> AnyTile {
    if condition { work() } else { fill }
}

fn constant(elem: ElemType, value: i128) -> AnyTile {
    AnyTile::constant(whole(elem, value))
}

/// How many rows a thread takes. It probes a hash table for one after another.
fn rows_of_thread(listing: &Listing) -> usize {
    if listing.insts.iter().any(|it| matches!(it.op, Op::Insert | Op::Find)) {
        return 2;
    }
    let accesses = listing.insts.iter().filter(|it| it.op == Op::Load).count();
    1 << (LOADS / accesses.max(listing.writes.len())).clamp(2, 8).ilog2()
}

/// Each instruction's value in the tile of rows that starts at `first`.
fn values(listing: &Listing, first: AnyTile, len: usize) -> Vec<AnyTile> {
    let (row, mut values) = (first.binary(BinaryOp::Add, AnyTile::arange(len)), Vec::new());
    for inst in &listing.insts {
        values.push(value(inst, row, &picked(&values, &inst.args)));
    }
    values
}

fn picked(values: &[AnyTile], positions: &[usize]) -> Vec<AnyTile> {
    positions.iter().map(|&at| values[at]).collect()
}

fn body(listing: &Listing) {
    let len = 32 * WARPS * rows_of_thread(listing);
    if listing.is_total() {
        return totals(listing, len);
    }
    let values = values(listing, Dim(0).program_start(len, 0), len);
    for &(write, param, ref args) in &listing.writes {
        let args = picked(&values, args);
        match write {
            Write::Store => args[0].broadcast(&[len]).store(param, &args[1..]),
            Write::Bit => store_bits(param, args[0].broadcast(&[len])),
            Write::Update(op) if args[2..].iter().all(|index| index.shape().is_empty()) => {
                publish(op, param, folded(op, &args, len), &args[2..]);
            }
            Write::Update(op) => {
                _ = args[1].atomic(op, param, &args[2..], args[0].broadcast(&[len]))
            }
        }
    }
}

#[tile::func]
fn repeat(
    first: Vec<AnyTile>,
    step: &dyn Fn(AnyTile, Vec<AnyTile>) -> Vec<AnyTile>,
) -> Vec<AnyTile> {
    let mut carried = first;
    for turn in 0..TILES {
        carried = step(turn.into(), carried);
    }
    carried
}

/// Where all rows update the same cells, a program loops over several tiles, and updates each cell once.
fn totals(listing: &Listing, len: usize) {
    let updates = || listing.updates();
    let start = Dim(0).program_start(TILES * len, 0);
    let zeros = updates().map(|(_, _, args)| constant(listing.insts[args[1]].elem, 0)).collect();
    let totals = repeat(zeros, &|turn, totals| {
        let first = turn.binary(BinaryOp::Mul, constant(ElemType::I64, len as i128));
        let values = values(listing, start.binary(BinaryOp::Add, first), len);
        let add = |((op, _, args), total): (_, AnyTile)| {
            total.binary(fold(op), folded(op, &picked(&values, args), len))
        };
        updates().zip(totals).map(add).collect()
    });
    for ((op, param, args), total) in updates().zip(totals) {
        let cell = args[2..].iter().map(|&at| value(&listing.insts[at], start, &[]));
        publish(op, param, total, &Vec::from_iter(cell));
    }
}

fn value(inst: &Inst, row: AnyTile, args: &[AnyTile]) -> AnyTile {
    // Runs on the scalars after the mask, in the rows where that holds.
    let masked = |fill: i128, work: &dyn Fn(&[AnyTile]) -> AnyTile| {
        AnyTile::map(args, &|it| {
            or_else(it[0].scalar(), constant(inst.elem, fill), &|| work(&it[1..]))
        })
    };
    let cells = || dynamic::slice::<u64>(inst.param);
    match inst.op {
        Op::Row => row,
        Op::Exists => row.compare(CompareOp::Lt, Dim(0).len()),
        Op::Constant(value) => AnyTile::constant(value),
        Op::Number(_) => {
            let bits = AnyTile::param(inst.param).bitcast(ElemType::U64);
            bits.cast(inst.elem.unsigned()).bitcast(inst.elem)
        }
        Op::Unary(op) => args[0].unary(op),
        Op::Binary(op) => args[0].binary(op, args[1]),
        Op::Compare(op) => args[0].compare(op, args[1]),
        Op::Math(op) => AnyTile::math(op, false, args),
        Op::Select => args[0].select(args[1], args[2]),
        Op::Cast => args[0].cast(inst.elem),
        Op::Bitcast => args[0].bitcast(inst.elem),
        Op::Call(ref function) => masked(0, &*function.body),
        Op::Load => AnyTile::load(inst.param, args),
        Op::Swap => args[1].atomic(AtomicOp::Swap, inst.param, &args[2..], args[0]),
        Op::Insert => masked(-2, &|key| {
            let (slot, is_new) = probing::insert(&mut cells(), key[0].scalar());
            let marked: Scalar<i64> = slot * scalar(2i64) + is_new.cast::<i64>();
            marked.into()
        }),
        Op::Find => masked(-1, &|key| probing::find(&cells(), key[0].scalar()).into()),
        Op::Key => AnyTile::map(args, &|slot| probing::key(&cells(), slot[0].scalar()).into()),
    }
}

fn store_bits(param: usize, bits: AnyTile) {
    let bytes = bits.shape()[0] / 8;
    let places = AnyTile::arange(8).cast(ElemType::U32);
    let shifted = bits.cast(ElemType::U32).reshape(&[bytes, 8]).binary(BinaryOp::Shl, places);
    let first =
        Dim(0).program_start(8 * bytes, 0).binary(BinaryOp::Div, constant(ElemType::I64, 8));
    let packed = shifted.reduce(BinaryOp::Or, 1).reshape(&[bytes]).cast(ElemType::U8);
    packed.store(param, &[first.binary(BinaryOp::Add, AnyTile::arange(bytes))]);
}

fn fold(op: AtomicOp) -> BinaryOp {
    if op == AtomicOp::Add { BinaryOp::Add } else { BinaryOp::Max }
}

/// What the rows of a tile bring to one cell, from the mask and the value of an update.
fn folded(op: AtomicOp, args: &[AnyTile], len: usize) -> AnyTile {
    let zero = constant(args[1].elem(), 0);
    args[0].select(args[1], zero).broadcast(&[len]).reduce(fold(op), 0).reshape(&[])
}

fn publish(op: AtomicOp, param: usize, total: AnyTile, cell: &[AnyTile]) {
    total.atomic(op, param, cell, total.compare(CompareOp::Ne, constant(total.elem(), 0)));
}
