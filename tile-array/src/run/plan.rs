//! The launches that compute a listing, and the life of each array between them.

use super::replay::Replays;
use crate::fuse::{self, Binding, Group, Layout, Listing, Roots, Spec, Structure};
use crate::graph::{Op, Run, Stored, lock};
use smallvec::SmallVec;
use std::sync::{Arc, Mutex};
use tile::dynamic::{Argument, Array, Constant, ElemType, Kernel, Record};
use tile::{Device, Error, ErrorKind, Result};

/// Fewer launches cost no more than a graph does.
const MIN_STEPS_OF_GRAPH: usize = 4;
/// With more memory than this the launches hardly count, and a graph would hold all of it.
const MAX_BYTES_OF_GRAPH: usize = 256 << 20;
/// The same for a function under `jit`, whose owner decides how long it lives.
const MAX_BYTES_OF_OWNED_GRAPH: usize = 2 << 30;

enum Work {
    Fused {
        kernel: Arc<Kernel>,
        binding: Binding,
        /// The slot that it adds to, and so clears first.
        cleared: Option<usize>,
        /// Where its scalars start in the table.
        table: Option<usize>,
    },
    Call {
        entry: usize,
        inputs: Vec<Layout>,
        /// The forward pass, if this is a backward one.
        forward: Option<usize>,
        /// If a backward pass follows: the inputs whose gradients that gives.
        wanted: Option<Vec<usize>>,
    },
}

struct Step {
    work: Work,
    writes: Vec<usize>,
    /// The slots that no later step needs.
    ends: Vec<usize>,
}

/// Each entry has the slot of its own number. The outputs of calls have slots after those.
pub struct Plan {
    pub(super) device: Device,
    steps: Vec<Step>,
    /// The type and the length of each slot.
    pub(super) slots: Vec<(ElemType, usize)>,
    /// The slot of each of the listing's leaves.
    pub(super) leaves: Vec<usize>,
    /// For each output of the listing, the slot of each of its values.
    results: Vec<SmallVec<[usize; 1]>>,
    /// Those among them that steps write.
    pub(super) outputs: Vec<usize>,
    /// The entry whose scalar each element of the table holds.
    table: Vec<Option<usize>>,
    replays: Option<Mutex<Replays>>,
}

/// What each slot holds at the moment.
pub(super) type Slots = Vec<Option<Array>>;

/// A kernel's name, from the most telling of its operations.
pub(super) fn name(roots: &Roots, group: &Group) -> String {
    let computed =
        group.draft.iter().flat_map(|draft| &draft.computed).map(|&at| &roots.entries[at].op);
    let mut ops = Vec::from_iter(computed.filter(|op| op.name().is_some()));
    ops.sort_by_key(|op| matches!(op, Op::Map(_)));
    let mut names = Vec::from_iter(["fused"]);
    for name in ops.into_iter().filter_map(Op::name) {
        names.extend((names.len() < 4 && !names.contains(&name)).then_some(name));
    }
    names.join("_")
}

pub(super) fn schedule(structure: &Structure) -> Result<(Roots, Vec<Group>)> {
    let mut roots = Roots::new(structure);
    let outputs = Vec::from_iter(structure.outputs.iter().map(|&at| roots.first[at]));
    let groups = fuse::schedule(&mut roots, &outputs)?;
    Ok((roots, groups))
}

impl Plan {
    /// A plan that `is_owned` belongs to one traced function, whose calls never change.
    pub fn new(structure: &Structure, is_owned: bool) -> Result<Plan> {
        let (roots, groups) = schedule(structure)?;
        let entries = &roots.entries;
        let mut slots = Vec::from_iter(entries.iter().map(|entry| (entry.elem, entry.len())));
        let mut homes =
            Vec::from_iter((0..entries.len()).map(|at| SmallVec::<[usize; 1]>::from_elem(at, 1)));
        for (at, entry) in entries.iter().enumerate() {
            if let Op::Call(call) = &entry.op {
                homes[at] = (slots.len()..slots.len() + call.outputs.len()).collect();
                slots.extend(
                    call.outputs.iter().map(|(elem, shape)| (*elem, shape.iter().product())),
                );
            } else if let Op::Output(output) = entry.op {
                homes[at][0] = homes[entry.inputs[0]][output];
            }
        }
        let housed = |layout: Layout| Layout { source: homes[layout.source][0], ..layout };
        let call = |at: usize| if let Op::Call(call) = &entries[at].op { Some(call) } else { None };
        let calls = || (0..entries.len()).filter_map(call);
        let stored = (0..slots.len()).filter(|&slot| slot >= entries.len() || roots.is_root(slot));
        let bytes = stored.fold(0usize, |bytes, slot| {
            bytes.saturating_add(slots[slot].0.bytes() * slots[slot].1)
        });
        let may_replay = (groups.len() >= MIN_STEPS_OF_GRAPH
            || calls().any(|it| it.launches_many()))
            && if is_owned {
                bytes <= MAX_BYTES_OF_OWNED_GRAPH
            } else {
                bytes <= MAX_BYTES_OF_GRAPH && !calls().any(|it| it.captures())
            };

        let (mut steps, mut table, mut last_uses) =
            (Vec::new(), Vec::new(), vec![None; slots.len()]);
        for group in &groups {
            let (first, mut used) = (group.members[0], Vec::new());
            let (work, writes) = if let Some(draft) = &group.draft {
                let writes = Vec::from_iter(
                    draft.writes.iter().map(|it| draft.tensors[it.tensor].layout.source),
                );
                let (spec, mut binding) = Spec::new(
                    name(&roots, group),
                    draft.clone(),
                    &structure.device,
                    may_replay && !is_owned,
                );
                binding.tensors = binding.tensors.into_iter().map(housed).collect();
                used.extend(binding.tensors.iter().map(|it| it.source));
                let start = spec.has_table.then_some(table.len());
                if spec.has_table {
                    table.extend(binding.scalars.iter().copied().map(Some));
                    // Each kernel's part is aligned alike, so that one variant serves.
                    table.resize(table.len().next_multiple_of(2), None);
                }
                let cleared = (entries[first].op == Op::ScatterAdd).then_some(first);
                (
                    Work::Fused { kernel: fuse::kernel(spec)?, binding, cleared, table: start },
                    writes,
                )
            } else {
                let (forward, inputs): (Vec<usize>, Vec<_>) =
                    entries[first].inputs.iter().partition(|&&it| call(it).is_some());
                let inputs = Vec::from_iter(
                    inputs.into_iter().filter_map(|it| roots.layout(it)).map(housed),
                );
                // The first backward pass takes the record, and any other runs the forward pass again.
                let backward = |forward: usize| {
                    (0..entries.len()).find(|&it| {
                        call(it).is_some() && entries[it].inputs.last() == Some(&forward)
                    })
                };
                let wanted =
                    backward(first).and_then(|it| Some(call(it)?.differentiates()?.to_vec()));
                let forward = forward.into_iter().find(|&it| backward(it) == Some(first));
                used.extend(
                    inputs
                        .iter()
                        .map(|it| it.source)
                        .chain(forward.iter().flat_map(|&it| homes[it].iter().copied())),
                );
                (Work::Call { entry: first, inputs, forward, wanted }, homes[first].to_vec())
            };
            used.iter().chain(&writes).for_each(|&slot| last_uses[slot] = Some(steps.len()));
            steps.push(Step { work, writes, ends: Vec::new() });
        }
        let leaves = Vec::from_iter((0..entries.len()).filter(|&at| entries[at].op == Op::Stored));
        let results =
            Vec::from_iter(structure.outputs.iter().map(|&at| homes[roots.first[at]].clone()));
        let mut outputs =
            Vec::from_iter(results.iter().flatten().copied().filter(|slot| !leaves.contains(slot)));
        outputs.sort();
        outputs.dedup();
        leaves.iter().chain(&outputs).for_each(|&slot| last_uses[slot] = None);
        last_uses
            .into_iter()
            .enumerate()
            .filter_map(|(slot, step)| Some((slot, step?)))
            .for_each(|(slot, step)| steps[step].ends.push(slot));
        let (device, replays) = (structure.device.clone(), may_replay.then(Mutex::default));
        Ok(Plan { device, steps, slots, leaves, results, outputs, table, replays })
    }

    pub fn may_replay(&self) -> bool {
        self.replays.is_some()
    }

    /// The values of each output. The `arguments` are the leaves that the listing lacks.
    pub fn run(
        &self,
        listing: &Listing,
        arguments: &[Arc<Stored>],
    ) -> Result<Vec<SmallVec<[Arc<Stored>; 1]>>> {
        let leaves = SmallVec::<[&Arc<Stored>; 8]>::from_iter(
            arguments.iter().chain(listing.leaves.iter().flatten()),
        );
        let outputs = match &self.replays {
            Some(replays) => lock(replays).run(self, listing, &leaves)?,
            None => self.run_once(listing, &leaves, None)?,
        };
        let value = |slot: &usize| match self.outputs.binary_search(slot) {
            Ok(at) => outputs[at].clone(),
            Err(_) => leaves[self.leaves.partition_point(|it| it < slot)].clone(),
        };
        Ok(self.results.iter().map(|slots| slots.iter().map(value).collect()).collect())
    }

    pub(super) fn allocate(&self, slot: usize) -> Result<Array> {
        Array::scratch(&self.device, self.slots[slot].0, &[self.slots[slot].1])
    }

    /// The bits that the table must hold for a listing.
    pub(super) fn table(&self, listing: &Listing) -> Vec<u64> {
        self.table.iter().map(|entry| entry.map_or(0, |entry| scalar(listing, entry))).collect()
    }

    pub(super) fn run_once(
        &self,
        listing: &Listing,
        leaves: &[&Arc<Stored>],
        table: Option<&Array>,
    ) -> Result<Vec<Arc<Stored>>> {
        let mut slots: Slots = vec![None; self.slots.len()];
        self.leaves
            .iter()
            .zip(leaves)
            .for_each(|(&slot, leaf)| slots[slot] = Some(leaf.array.clone()));
        self.launch(listing, &mut slots, table, None)?;
        self.outputs
            .iter()
            .map(|&slot| {
                slots[slot].take().map_or_else(|| self.allocate(slot), Ok).map(Stored::new)
            })
            .collect()
    }

    /// Launches every step. A capture keeps all memory from the pool, so it hands on what is `spare` itself.
    pub(super) fn launch(
        &self,
        listing: &Listing,
        slots: &mut Slots,
        table: Option<&Array>,
        mut spare: Option<Vec<Array>>,
    ) -> Result<()> {
        let mut records = Vec::<(usize, Record)>::new();
        for Step { work, writes, ends } in &self.steps {
            for &slot in
                writes.iter().filter(|&&slot| slots[slot].is_none()).collect::<SmallVec<[_; 4]>>()
            {
                let fits = |it: &Array| (it.elem(), it.shape()[0]) == self.slots[slot];
                let reused = spare
                    .as_mut()
                    .and_then(|spare| Some(spare.remove(spare.iter().rposition(fits)?)));
                slots[slot] = Some(reused.map_or_else(|| self.allocate(slot), Ok)?);
            }
            let whole = |slot: usize| {
                slots[slot].as_ref().map_or_else(|| self.allocate(slot), |it| Ok(it.clone()))
            };
            let view = |layout: &Layout| {
                whole(layout.source)?.strided(layout.offset, &layout.shape, &layout.strides)
            };
            let done = match work {
                Work::Fused { kernel, binding, cleared, table: start } => {
                    (|| {
                        cleared.map_or(Ok(()), |slot| whole(slot)?.clear(&self.device))?;
                        let mut arguments = binding
                            .tensors
                            .iter()
                            .map(|it| view(it).map(Argument::Tensor))
                            .collect::<Result<Vec<_>>>()?;
                        arguments.extend(
                            binding.numbers.iter().map(|&it| {
                                Argument::Scalar(Constant::int(ElemType::I64, it.into()))
                            }),
                        );
                        match start.zip(table) {
                            Some((start, table)) => arguments.push(Argument::Tensor(
                                table.strided(start as i64, &[binding.scalars.len()], &[1])?,
                            )),
                            None => arguments.extend(binding.scalars.iter().map(|&it| {
                                Argument::Scalar(Constant::from_bits(
                                    ElemType::F64,
                                    scalar(listing, it),
                                ))
                            })),
                        }
                        kernel.call(&arguments, &binding.extents)?.launch(&self.device)
                    })()
                }
                Work::Call { entry, inputs, forward, wanted } => (|| {
                    let Op::Call(call) = &listing.structure.entries[*entry].op else {
                        return Err(Error::new(
                            ErrorKind::Internal,
                            "a plan does not fit its listing",
                        ));
                    };
                    let inputs = inputs.iter().map(view).collect::<Result<Vec<_>>>()?;
                    let outputs = writes
                        .iter()
                        .zip(&*call.outputs)
                        .map(|(&slot, (_, shape))| whole(slot)?.reshape(shape));
                    let (outputs, at) = (
                        outputs.collect::<Result<Vec<_>>>()?,
                        records.iter().position(|it| Some(it.0) == *forward),
                    );
                    let mut record = at.map(|at| records.swap_remove(at).1);
                    call.run(Run {
                        dev: &self.device,
                        inputs: &inputs,
                        outputs: &outputs,
                        wanted: wanted.as_deref(),
                        record: &mut record,
                    })?;
                    records
                        .extend(record.filter(|_| wanted.is_some()).map(|record| (*entry, record)));
                    Ok(())
                })(),
            };
            done.map_err(|error| {
                let line = listing.nodes
                    [if let Work::Call { entry, .. } = *work { entry } else { writes[0] }]
                .line();
                Error::new(error.kind(), format_args!("{}:{}: {error}", line.file(), line.line()))
            })?;
            for &slot in ends {
                let ended = slots[slot].take();
                spare.iter_mut().zip(ended).for_each(|(spare, array)| spare.push(array));
            }
        }
        Ok(())
    }
}

fn scalar(listing: &Listing, entry: usize) -> u64 {
    listing.scalars[listing.scalars.partition_point(|it| it.0 < entry)].1.bits
}
