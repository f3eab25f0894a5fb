//! What a pass accumulates for each group, by atomics on three tables with a row for each.

use crate::frame::COLUMNS_OF_KERNEL;
use crate::kernel::{Buffer, Flag, Pass, Val, zeros};
use tile::dynamic::{Array, AtomicOp, ElemType};
use tile::{Device, Result};
use tile_kernels::{Item, Max, Operator, Sum, array};

/// The compiler sums a table of up to so many cells in shared memory.
const PRIVATE_CELLS: usize = 1024;
/// Any other small table gets replicas, up to so many cells in all. The cache updates one cell at a time.
const REPLICATED_CELLS: usize = 1 << 19;
const MAX_REPLICAS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// Sums of `i64`.
    Integers,
    /// Sums of `f64`.
    Floats,
    /// Maxima of `u64`.
    Greatest,
}

impl Table {
    const ALL: [Table; 3] = [Table::Integers, Table::Floats, Table::Greatest];

    fn elem(self) -> ElemType {
        [ElemType::I64, ElemType::F64, ElemType::U64][self as usize]
    }
}

/// One column of a table. It starts as zeros.
#[derive(Clone)]
pub struct State {
    table: Table,
    totals: Buffer,
    column: usize,
}

impl State {
    /// Its value for a group, once the pass has run.
    pub fn of(&self, group: &Val) -> Val {
        let at = [group, &Val::index(self.column)];
        Val::new(crate::kernel::Op::Load, self.table.elem(), &at, Some(&self.totals))
    }
}

struct Update {
    state: State,
    value: Val,
    mask: Val,
    /// Where the table behind its value had no room.
    is_lost: Val,
}

/// The rows of a pass, and their groups.
pub struct Rows {
    pub len: usize,
    pub live: Val,
    /// It is negative where the row is not live, unless there is just one group.
    pub group: Val,
    pub groups: usize,
    pub is_hashed: bool,
}

#[derive(Default)]
pub struct States {
    updates: Vec<Update>,
    totals: [Buffer; 3],
}

impl States {
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// The state that takes a value from each live row where a mask holds. Aggregates share equal ones.
    pub fn state(&mut self, table: Table, value: &Val, mask: &Val) -> State {
        let is_it = |it: &&Update| {
            it.state.table == table && it.value.is_same(value) && it.mask.is_same(mask)
        };
        match self.updates.iter().find(is_it) {
            Some(update) => update.state.clone(),
            None => self.unshared(table, value, mask, Val::flag(false)),
        }
    }

    /// As `state`, for a value that inserts into a hash table.
    pub fn unshared(&mut self, table: Table, value: &Val, mask: &Val, is_lost: Val) -> State {
        let state =
            State { table, totals: self.totals[table as usize].clone(), column: self.width(table) };
        self.updates.push(Update {
            state: state.clone(),
            value: value.clone(),
            mask: mask.clone(),
            is_lost,
        });
        state
    }

    fn width(&self, table: Table) -> usize {
        self.updates.iter().filter(|it| it.state.table == table).count()
    }

    fn replicas(&self, table: Table, rows: &Rows) -> usize {
        let cells = (rows.groups * self.width(table)).max(1);
        let is_private = table != Table::Greatest && !rows.is_hashed && cells <= PRIVATE_CELLS;
        let most = (REPLICATED_CELLS / cells).min(rows.len / cells / 16).clamp(1, MAX_REPLICAS);
        if is_private || rows.groups == 1 { 1 } else { 1 << most.ilog2() }
    }

    /// Runs the updates, the first of them in a pass that has checks of its own. Gives which table was full, if any.
    pub fn run(&self, dev: &Device, rows: &Rows, first: Pass) -> Result<Option<Flag>> {
        let mut tables: [Buffer; 3] = Default::default();
        let used = || Table::ALL.into_iter().filter(|&it| self.width(it) > 0);
        for table in used() {
            let shape = [self.replicas(table, rows), rows.groups, self.width(table)];
            tables[table as usize] = zeros(dev, table.elem(), &shape)?.into();
        }
        let mut first = Some(first);
        for updates in self.updates.chunks(2 * COLUMNS_OF_KERNEL) {
            let mut pass = first.take().unwrap_or_else(|| Pass::new("aggregate", rows.len));
            for Update { state, value, mask, is_lost } in updates {
                let cells = &tables[state.table as usize];
                let replica = match cells.array().shape()[0] {
                    1 => Val::index(0),
                    count => Val::row() & Val::number(ElemType::I64, count as i128 - 1),
                };
                let op = if state.table == Table::Greatest { AtomicOp::Max } else { AtomicOp::Add };
                let at = [replica, rows.group.clone(), Val::index(state.column)];
                pass.update(op, cells, &at, value, &(&rows.live & mask));
                pass.flag(Flag::FullOfValues, is_lost);
            }
            let is_raised = pass.run(dev)?;
            if let Some(flag) =
                [Flag::Full, Flag::FullOfValues].into_iter().find(|&it| is_raised(it))
            {
                return Ok(Some(flag));
            }
        }
        for table in used() {
            let cells = tables[table as usize].array();
            self.totals[table as usize].set(match table {
                Table::Integers => merged::<i64>(dev, cells, Sum)?,
                Table::Floats => merged::<f64>(dev, cells, Sum)?,
                Table::Greatest => merged::<u64>(dev, cells, Max)?,
            });
        }
        Ok(None)
    }
}

fn merged<T: Item>(dev: &Device, replicas: &Array, operator: impl Operator<T>) -> Result<Array> {
    let (count, shape) = (replicas.shape()[0], &replicas.shape()[1..]);
    if count == 1 {
        return replicas.reshape(shape);
    }
    let mut totals = dev.scratch::<T, 1>([shape.iter().product()])?;
    let replicas = replicas.reshape(&[count, totals.len()])?.typed::<T>()?;
    array::reduce_axis(dev, &replicas.view::<2>()?, 0, operator, &mut totals)?;
    Array::from(totals).reshape(shape)
}
