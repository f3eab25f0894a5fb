//! Traces the kernel of a listing. A program takes one tile of rows.

use super::Op;
use super::listing::{Inst, Listing, Write};
use rustc_hash::FxHashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use tile::Result;
use tile::dynamic::{
    self, AnyTile, AtomicOp, BinaryOp, CompareOp, Constant, Dim, ElemType, Kernel, Signature,
};
use tile::prelude::{Ordering, Scalar, scalar};
use tile_kernels::algorithm::probing;

const WARPS: usize = 8;
/// A thread has about so many loads in flight.
const LOADS: usize = 32;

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
    let float = || Constant::float(elem, value as f64);
    AnyTile::constant(if elem.is_float() { float() } else { Constant::int(elem, value) })
}

/// How many rows a thread takes. It probes a hash table for one after another.
fn rows_of_thread(listing: &Listing) -> usize {
    if listing.insts.iter().any(|it| matches!(it.op, Op::Insert | Op::Find)) {
        return 2;
    }
    let accesses = listing.insts.iter().filter(|it| it.op == Op::Load).count();
    1 << (LOADS / accesses.max(listing.writes.len())).clamp(2, 8).ilog2()
}

fn body(listing: &Listing) {
    let len = 32 * WARPS * rows_of_thread(listing);
    let row = Dim(0).program_start(len, 0).binary(BinaryOp::Add, AnyTile::arange(len));
    let mut values: Vec<AnyTile> = Vec::new();
    for inst in &listing.insts {
        values.push(value(inst, row, &Vec::from_iter(inst.args.iter().map(|&at| values[at]))));
    }
    for &(write, param, ref args) in &listing.writes {
        let args = Vec::from_iter(args.iter().map(|&at| values[at]));
        match write {
            Write::Store => args[0].broadcast(&[len]).store(param, &args[1..]),
            Write::Bit => store_bits(param, args[0].broadcast(&[len])),
            Write::Update(op) => update(op, param, args[0].broadcast(&[len]), args[1], &args[2..]),
        }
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

/// Where all rows update one cell, the program folds them first.
fn update(op: AtomicOp, param: usize, mask: AnyTile, value: AnyTile, indices: &[AnyTile]) {
    if indices.iter().any(|index| !index.shape().is_empty()) {
        value.atomic(op, param, indices, mask);
        return;
    }
    let fold = if op == AtomicOp::Add { BinaryOp::Add } else { BinaryOp::Max };
    let zero = constant(value.elem(), 0);
    let total = mask.select(value, zero).reduce(fold, 0).reshape(&[]);
    total.atomic(op, param, indices, total.compare(CompareOp::Ne, zero));
}
