//! One pass over some rows: what it writes, what it reports, and its launch.

use super::listing::{Builder, Write};
use super::{Buffer, Val, emit};
use std::cell::RefCell;
use tile::dynamic::{Argument, Array, AtomicOp, ElemType, Param};
use tile::{Device, Error, ErrorKind, Result};

/// A kernel's parameters have 4 KiB.
const MAX_WORDS: usize = 500;

thread_local! {
    static LOG: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs a query, and lists the fused kernels that it launched: for each its job, its rows, and how many arrays it read.
///
/// The library's sorts, scans and selections run between them.
pub fn explain<T>(query: impl FnOnce() -> Result<T>) -> Result<String> {
    let outer = LOG.replace(Some(String::new()));
    let result = query();
    let log = LOG.replace(outer);
    result.map(|_| log.unwrap_or_default())
}

/// A table for a pass to update.
pub fn zeros(dev: &Device, elem: ElemType, shape: &[usize]) -> Result<Array> {
    let array = Array::scratch(dev, elem, shape)?;
    array.clear(dev).map(|()| array)
}

/// Something that a pass reports of any of its rows.
#[derive(Clone, Copy)]
pub enum Flag {
    /// A hash table is full. The pass then ends early.
    Full,
    /// Another is, which holds distinct values.
    FullOfValues,
    /// Two rows have one key.
    Repeats,
}

const FLAGS: usize = 3;

pub struct Pass {
    name: &'static str,
    rows: usize,
    writes: Vec<(Write, Buffer, Vec<Val>)>,
    /// A cell that says whether to stop, one for each flag, and one for each check.
    cells: Buffer,
    messages: Vec<String>,
    reports: bool,
    stops: bool,
}

impl Pass {
    pub fn new(name: &'static str, rows: usize) -> Pass {
        let (writes, cells, messages) = Default::default();
        Pass { name, rows, writes, cells, messages, reports: false, stops: false }
    }

    /// Writes the row of an array, or one column of that row.
    pub fn store(&mut self, array: &Array, column: Option<usize>, value: Val) {
        let operands = [value, Val::row()].into_iter().chain(column.map(Val::index));
        self.writes.push((Write::Store, array.clone().into(), operands.collect()));
    }

    /// Writes the row's bit of a bitmap.
    pub fn store_bit(&mut self, bitmap: &Array, value: &Val) {
        self.writes.push((Write::Bit, bitmap.clone().into(), vec![value & Val::exists()]));
    }

    /// Adds to a cell, or raises it, where a mask holds.
    pub fn update(&mut self, op: AtomicOp, table: &Buffer, at: &[Val], value: &Val, mask: &Val) {
        let operands = [&[mask.clone(), value.clone()], at].concat();
        self.writes.push((Write::Update(op), table.clone(), operands));
    }

    fn raise(&mut self, cell: usize, mask: &Val) {
        let (cells, one) = (self.cells.clone(), Val::constant(ElemType::U32, 1));
        self.update(AtomicOp::Max, &cells, &[Val::index(cell)], &one, &(mask & Val::exists()));
        self.reports = true;
    }

    /// Raises a flag if a mask holds in any row.
    pub fn flag(&mut self, flag: Flag, mask: &Val) {
        if mask.known() != Some(false) {
            self.raise(1 + flag as usize, mask);
            if !matches!(flag, Flag::Repeats) {
                self.raise(0, mask);
                self.stops = true;
            }
        }
    }

    /// Fails if a mask holds in any row.
    pub fn check(&mut self, mask: &Val, message: impl FnOnce() -> String) {
        if mask.known() != Some(false) {
            self.raise(1 + FLAGS + self.messages.len(), mask);
            self.messages.push(message());
        }
    }

    /// Gives whether each flag was raised. It waits for the device only if there are flags or checks.
    pub fn run(self, dev: &Device) -> Result<impl Fn(Flag) -> bool + use<>> {
        let mut cells = vec![0; 1 + FLAGS + self.messages.len()];
        if self.rows > 0 && !self.writes.is_empty() {
            if self.reports {
                self.cells.set(zeros(dev, ElemType::U32, &[cells.len()])?);
            }
            self.launch(dev)?;
            if self.reports {
                cells = self.cells.array().typed::<u32>()?.view::<1>()?.to_vec()?;
            }
        }
        match self.messages.iter().zip(&cells[1 + FLAGS..]).find(|(_, cell)| **cell != 0) {
            Some((message, _)) => Err(Error::new(ErrorKind::Argument, message)),
            None => Ok(move |flag| cells[1 + flag as usize] != 0),
        }
    }

    fn launch(&self, dev: &Device) -> Result<()> {
        let mut builder = Builder::new(self.name, self.rows);
        self.writes.iter().for_each(|(write, to, operands)| builder.write(*write, to, operands));
        builder.listing.stop = self.stops.then(|| builder.tensor(self.cells.array(), true, false));
        let Builder { listing, arguments, extents, .. } = builder;
        // An array has an address, and a stride for each axis but the last.
        let words =
            |it: &Argument| if let Argument::Tensor(it) = it { it.shape().len() } else { 1 };
        if arguments.iter().map(words).sum::<usize>() + extents.len() > MAX_WORDS {
            let message = format!(
                "one kernel would take {} arrays and constants, which is too many: \
                 split the expression and call `collect` between its parts, or join with a long list",
                arguments.len()
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        LOG.with_borrow_mut(|log| {
            if let Some(log) = log {
                let read = listing.params.iter().filter(|it| matches!(it, Param::Input(..)));
                *log +=
                    &format!("{}: rows {}, arrays read {}\n", self.name, self.rows, read.count());
            }
        });
        emit::kernel(listing, extents.len())?.call(&arguments, &extents)?.launch(dev)
    }
}
