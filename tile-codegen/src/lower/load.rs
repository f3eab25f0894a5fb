//! Loads from global memory.
//!
//! Nothing waits for one load of a batch before all are in flight. A warp that is wholly in range
//! takes a branch without masks; any other runs every instruction under its guard.

use super::address::{Piece, Place};
use super::elementwise::Row;
use super::realign::{MisalignedRun, Straight, runs};
use super::{Lowerer, Tile};
use crate::facts::StrideFacts;
use crate::layout::Layout;
use crate::path::Path;
use crate::thread::ptxas::MAX_WORDS_FOR_BRANCH;
use crate::thread::{
    Class, Kind, MemoryEffect, Node, Opcode, Reg, ScopeId, Space, Val, Vote, Width,
};
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{Access, ElemType, Id, InstId, TensorId};

/// With this many different guards, one branch costs less than they do.
const MIN_GUARDS_FOR_BRANCH: usize = 4;

/// The elements that a thread has read, by place and fill.
pub(super) type Loaded = FxHashMap<(Place, Val), (Val, ScopeId)>;

/// One load, on its way.
struct Read<'k> {
    id: InstId,
    access: Access<'k>,
    layout: Layout,
    /// The places to read, with their fills: one for each element, unless there are windows.
    keys: Vec<(Place, Val)>,
    /// The subscript of each key, if a neighbour may be read to fill a vector.
    subscripts: Vec<Row>,
    windows: Vec<MisalignedRun>,
    /// The elements that may lie in the peeled head: whether they do, and their bits there.
    head: FxHashMap<usize, (Val, Reg)>,
    /// Whether only one holder of each duplicate reads it.
    by_owners: bool,
}

/// The instructions that read some places of one tensor.
struct Fetch {
    tensor: TensorId,
    pieces: Vec<Piece>,
    /// For each piece, the fill of each member, and the words that it gives.
    fills: Vec<Vec<Val>>,
    words: Vec<Vec<Reg>>,
}

impl<'a> Lowerer<'a> {
    pub(super) fn load(&mut self, id: InstId, layout: &Layout) -> Tile {
        self.load_all(&[(id, layout.clone())]).remove(0)
    }

    /// A load at its place in the program. The first of a batch issues all.
    pub(super) fn load_in_turn(&mut self, id: InstId) -> Tile {
        if let Some(batch) = self.plan.batches.get(&id) {
            self.report.took(Path::LoadBatch);
            for &scalar in &batch.scalars {
                self.b.loc = self.kernel.insts[scalar].loc;
                self.inst(scalar);
            }
            let loads: Vec<_> =
                batch.loads.iter().map(|&id| (id, self.plan.access_layout(id))).collect();
            let tiles = self.load_all(&loads);
            self.issued.extend(batch.loads.iter().copied().zip(tiles));
        }
        self.issued.remove(&id).unwrap_or_else(|| self.load(id, &self.plan.access_layout(id)))
    }

    /// One load, or several of read-only tensors.
    fn load_all(&mut self, loads: &[(InstId, Layout)]) -> Vec<Tile> {
        let access = |id| self.kernel.access(&self.kernel.insts[id]).expect("a load is an access");
        let accesses: Vec<Access> = loads.iter().map(|load| access(load.0)).collect();
        let mut reads = Vec::new();
        for ((id, layout), access) in loads.iter().zip(&accesses) {
            reads.push(self.start_read(*id, *access, layout));
        }
        // What a thread has read of a read-only tensor serves its other loads too.
        let keeps = !self.kernel.signature.tensors[reads[0].access.tensor].mutable;
        let mut loaded = if keeps { std::mem::take(&mut self.loaded) } else { Loaded::default() };

        // The loads of a stencil are cut into vectors together.
        let window = |read: &Read| {
            let Access { tensor, mask, values, .. } = read.access;
            (self.plan.stencils[tensor] && read.windows.is_empty())
                .then(|| (tensor, mask, values[0], read.layout.clone()))
        };
        let mut groups: Vec<Vec<&Read>> = Vec::new();
        for read in &reads {
            match groups
                .iter_mut()
                .find(|group| window(read).is_some() && window(group[0]) == window(read))
            {
                Some(group) => group.push(read),
                None => groups.push(vec![read]),
            }
        }
        let mut seen = FxHashSet::default();
        let fetches: Vec<Fetch> =
            groups.iter().map(|group| self.plan_fetch(group, &loaded, &mut seen)).collect();
        self.b.loc = self.kernel.insts[reads[0].id].loc;
        let is_cut = |fetch: &Fetch| fetch.pieces.iter().any(|piece| piece.partial.is_some());
        if accesses.iter().all(|access| self.plan.is_shared_line(access))
            && !fetches.iter().any(is_cut)
        {
            // These hit the cache, and with no branch around them ptxas can move each to its use.
            self.fetch_guarded(&fetches);
        } else {
            self.fetch_all(&fetches);
        }
        for fetch in &fetches {
            let elem = self.kernel.signature.tensors[fetch.tensor].elem;
            for ((piece, fills), words) in fetch.pieces.iter().zip(&fetch.fills).zip(&fetch.words) {
                let vals = self.b.unpack(elem, words, fills.len());
                for ((member, &fill), val) in piece.members.iter().zip(fills).zip(vals) {
                    loaded.insert((member.0, fill), (val, self.b.scope()));
                }
            }
        }
        let tiles = reads.iter().map(|read| self.finish_read(read, &loaded)).collect();
        if keeps {
            self.loaded = loaded;
        }
        tiles
    }

    fn start_read(&mut self, id: InstId, access: Access<'a>, layout: &Layout) -> Read<'a> {
        self.b.loc = self.kernel.insts[id].loc;
        let (tensor, shape) =
            (&self.kernel.signature.tensors[access.tensor], self.plan.access_shape(&access));
        let mut peel = self
            .plan
            .peeling
            .of(&access)
            .map(|peeled| (peeled, self.straight(&access, peeled, layout)));
        let mut subscripts = match &peel {
            Some((_, straight)) => straight.subscripts.clone(),
            None => self.subscripts(&access, layout),
        };
        let fills = self.get_all(access.values[0], &shape, layout);

        // In a race with another program, threads that each read a duplicate could disagree about a branch.
        // A producer only passes what it reads to a stage, and has no barrier with which to share it.
        let is_workspace =
            self.plan.facts.workspace_start.is_some_and(|start| access.tensor.index() >= start);
        let by_owners = tensor.mutable
            && !is_workspace
            && !self.is_producer
            && layout.free_mask() != 0
            && self.plan.usage.has_control_flow;
        let is_reader = self.b.thread_bits_clear(if by_owners { layout.free_mask() } else { 0 });
        let (mut keys, mut windows) = (Vec::new(), Vec::new());
        if let Some((_, straight)) = peel.take_if(|(peeled, _)| peeled.is_shared_line) {
            windows = self.line_windows(&access, layout, &straight, &fills);
            for (subscript, &fill) in self.subscripts(&access, layout).iter().zip(fills.iter()) {
                keys.push((self.place(access.tensor, subscript), fill));
            }
            let windowed = windows.iter().flat_map(|run| &run.registers);
            windowed.for_each(|&at| keys[at].0.guard = Val::FALSE);
            keys.extend(windows.iter().flat_map(|run| &run.window));
            subscripts.clear();
        } else if let Some(how) = self.plan.realignment(&access, layout) {
            self.report.took(Path::LoadRealigned);
            for run in runs(layout, &shape, how.axis, how.len) {
                windows.push(self.misaligned_run(access.tensor, how, run, &subscripts, &fills));
            }
            keys.extend(windows.iter().flat_map(|run| &run.window));
        } else {
            let places = match &peel {
                Some((peeled, straight)) => self.straight_places(&access, peeled, layout, straight),
                None => subscripts
                    .iter()
                    .map(|subscript| self.place(access.tensor, subscript))
                    .collect(),
            };
            for (place, &fill) in places.into_iter().zip(fills.iter()) {
                keys.push((Place { guard: self.b.and(place.guard, is_reader), ..place }, fill));
            }
        }
        if tensor.mutable || peel.is_some() || !windows.is_empty() {
            subscripts.clear();
        }
        if tensor.mutable {
            let owners =
                self.plan.owners(&access, layout).filter(|_| by_owners || layout.free_mask() == 0);
            self.b.memory_effect(MemoryEffect::Global {
                tensor: access.tensor,
                writes: false,
                owners,
                loc: self.b.loc,
            });
        }
        let mut read = Read {
            id,
            access,
            layout: layout.clone(),
            keys,
            subscripts,
            windows,
            head: FxHashMap::default(),
            by_owners,
        };
        if let Some((_, straight)) = &peel {
            self.report.took(Path::LoadPeeled);
            let head = self.head(straight, is_reader);
            self.read_head(&mut read, straight, &head, &fills);
        }
        read
    }

    fn read_head(
        &mut self,
        read: &mut Read,
        straight: &Straight,
        head: &[(usize, Val)],
        fills: &[Val],
    ) {
        let tensor = read.access.tensor;
        for &(register, inside) in head {
            read.head.insert(register, (inside, self.single_variable(tensor, fills[register])));
        }
        self.in_head(&read.access, &read.layout, straight, head, &mut |this, register, place| {
            this.read_words(tensor, place, 1, &[read.head[&register].1])
        });
    }

    /// A word for one element to be read into, which holds its fill until then.
    fn single_variable(&mut self, tensor: TensorId, fill: Val) -> Reg {
        let elem = self.kernel.signature.tensors[tensor].elem;
        let bits = self.b.pack(elem, &[fill])[0];
        self.b.variable(bits, Class::of_word(elem))
    }

    /// The words of a vector, from one word for each of its elements.
    fn join_singles(&mut self, elem: ElemType, singles: &[Reg]) -> Vec<Val> {
        self.b.pack(elem.unsigned(), &singles.iter().map(|&reg| reg.into()).collect::<Vec<Val>>())
    }

    pub(super) fn read_words(
        &mut self,
        tensor: TensorId,
        place: Place,
        count: usize,
        words: &[Reg],
    ) {
        let tensor = &self.kernel.signature.tensors[tensor];
        let space = match (tensor.mutable, self.scheduled.producer.is_some()) {
            (true, _) => Space::Global,
            (false, true) => Space::Unchanging,
            (false, false) => Space::ReadOnly,
        };
        let opcode = Opcode::Ld(space, Width::of(tensor.elem, count));
        self.b.emit(place.guard, Kind::Value, opcode, words, &[place.operand()]);
    }

    /// Cuts what some loads of one tensor still lack into vectors.
    fn plan_fetch(
        &mut self,
        group: &[&Read],
        loaded: &Loaded,
        seen: &mut FxHashSet<(Place, Val)>,
    ) -> Fetch {
        let Access { tensor, indices, .. } = group[0].access;
        let elem = self.kernel.signature.tensors[tensor].elem;
        let (places, fills): (Vec<Place>, Vec<Val>) =
            group.iter().flat_map(|read| read.keys.iter().copied()).unzip();
        let mut wanted = Vec::new();
        for key in places.iter().copied().zip(fills.iter().copied()) {
            let known = loaded.get(&key).is_some_and(|(_, scope)| self.b.is_open(*scope));
            let is_new = !known && seen.insert(key);
            wanted.push(is_new && key.0.guard != Val::FALSE);
            if known || !is_new && group.len() > 1 {
                self.report.took(Path::LoadReused);
            }
        }
        let subscripts: Vec<&Row> = group.iter().flat_map(|read| &read.subscripts).collect();
        let strides = &self.plan.facts.tensors[tensor].strides[..indices.len()];
        let unit_axis = strides.iter().rposition(|&stride| stride == StrideFacts::Unit);
        let unit_axis = unit_axis.filter(|_| subscripts.len() == places.len());
        let filler = |this: &mut Self, element: usize, distance| {
            let (axis, mut subscript) = (unit_axis?, subscripts[element].clone());
            subscript[axis] = this.b.offset(subscript[axis], distance);
            Some(this.place(tensor, &subscript))
        };
        self.b.loc = self.kernel.insts[group[0].id].loc;
        let pieces = self.pieces(&places, wanted, elem.bytes(), &filler);
        self.report_access("load", &group[0].access, &group[0].layout, &pieces, group.len());
        let piece_fills = |piece: &Piece| {
            let any = piece.members.iter().find_map(|member| member.1).unwrap_or(0);
            piece.members.iter().map(|member| fills[member.1.unwrap_or(any)]).collect()
        };
        let words = |piece: &Piece| {
            let count = (piece.members.len() * elem.bytes()).div_ceil(elem.bytes().max(4));
            (0..count).map(|_| self.b.fresh(Class::of_word(elem))).collect()
        };
        Fetch {
            tensor,
            fills: pieces.iter().map(piece_fills).collect(),
            words: pieces.iter().map(words).collect(),
            pieces,
        }
    }

    fn fetch_all(&mut self, fetches: &[Fetch]) {
        let pieces = || fetches.iter().flat_map(|fetch| &fetch.pieces);
        let guards: FxHashSet<Val> =
            pieces().map(|piece| piece.guard).filter(|&guard| guard != Val::TRUE).collect();
        let words: usize = fetches.iter().flat_map(|fetch| &fetch.words).map(Vec::len).sum();
        let pays = pieces().any(|piece| piece.partial.is_some())
            || guards.len() >= MIN_GUARDS_FOR_BRANCH
                && words <= MAX_WORDS_FOR_BRANCH
                && pieces().any(|piece| piece.members.len() > 1);
        if !pays || guards.contains(&Val::FALSE) || !self.outstanding.is_empty() {
            return self.fetch_guarded(fetches);
        }
        self.report.took(Path::LoadFullTile);
        let whole = pieces().fold(Val::TRUE, |all, piece| self.b.and(all, piece.guard));
        let condition = self.b.vote(Vote::All, whole);
        self.b.open(false);
        for fetch in fetches {
            for (piece, words) in fetch.pieces.iter().zip(&fetch.words) {
                let place = Place { guard: Val::TRUE, ..piece.members[0].0 };
                self.read_words(fetch.tensor, place, piece.members.len(), words);
            }
        }
        let then = self.b.close();
        self.b.open_cold();
        self.fetch_guarded(fetches);
        let otherwise = self.b.close();
        self.b.push(Node::If { condition, then, otherwise });
    }

    /// The elements at an edge go to registers of their own, so that no load waits for another.
    fn fetch_guarded(&mut self, fetches: &[Fetch]) {
        let mut edges = Vec::new();
        for fetch in fetches {
            let elem = self.kernel.signature.tensors[fetch.tensor].elem;
            for ((piece, fills), words) in fetch.pieces.iter().zip(&fetch.fills).zip(&fetch.words) {
                if piece.guard != Val::TRUE {
                    let fills = self.b.pack(elem, fills);
                    self.b.assign(words, &fills);
                }
                let place = Place { guard: piece.guard, ..piece.members[0].0 };
                self.read_words(fetch.tensor, place, fills.len(), words);
            }
            for edge in self.edges(&fetch.pieces, &|index| fetch.fills[index].clone()) {
                let fills = fetch.fills[edge.pieces[0].0].iter();
                let singles: Vec<Reg> =
                    fills.map(|&fill| self.single_variable(fetch.tensor, fill)).collect();
                edges.push((fetch, elem, edge, singles));
            }
        }
        self.cold_branch(edges.iter().map(|(_, _, edge, _)| edge.is_cut), |this| {
            for (fetch, _, edge, singles) in &edges {
                for (place, &single) in
                    this.edge_places(edge, &fetch.pieces).into_iter().zip(singles)
                {
                    this.read_words(fetch.tensor, place, 1, &[single]);
                }
            }
            for (fetch, elem, edge, singles) in &edges {
                let words = this.join_singles(*elem, singles);
                let opcode = Opcode::Mov(Class::of_word(*elem).bits());
                for &(index, is_cut) in &edge.pieces {
                    for (&target, &word) in fetch.words[index].iter().zip(&words) {
                        let word = this.b.operand(word);
                        this.b.emit(is_cut, Kind::Value, opcode, &[target], &[word]);
                    }
                }
            }
        });
    }

    fn finish_read(&mut self, read: &Read, loaded: &Loaded) -> Tile {
        self.b.loc = self.kernel.insts[read.id].loc;
        let (elem, shape) = (
            self.kernel.signature.tensors[read.access.tensor].elem,
            self.plan.access_shape(&read.access),
        );
        let held = |keys: &[(Place, Val)]| {
            let val =
                |key: &(Place, Val)| if key.0.guard == Val::FALSE { key.1 } else { loaded[key].0 };
            keys.iter().map(val).collect::<Vec<Val>>()
        };
        let mut vals = held(&read.keys);
        vals.truncate(read.layout.local_count(&shape));
        for run in &read.windows {
            let neighbours = self.shift_into_place(elem, run, &held(&run.window));
            run.registers.iter().zip(neighbours).for_each(|(&at, val)| vals[at] = val);
        }
        if let Some(peeled) = self.plan.peeling.of(&read.access) {
            let len = 1 << read.layout.vector_log2(&shape, peeled.axis).min(peeled.vector_log2);
            for run in runs(&read.layout, &shape, peeled.axis, len) {
                let Some(&(inside, _)) = read.head.get(&run[0]) else { continue };
                let singles: Vec<Reg> = run.iter().map(|at| read.head[at].1).collect();
                let others = self.b.pack(elem, &run.iter().map(|&at| vals[at]).collect::<Vec<_>>());
                let (class, mut words) = (Class::of_word(elem), Vec::new());
                for (own, other) in self.join_singles(elem, &singles).into_iter().zip(others) {
                    let word = self.b.select(class.bits_type(), inside, own, other);
                    words.push(self.b.reg(word, class));
                }
                run.iter()
                    .zip(self.b.unpack(elem, &words, len))
                    .for_each(|(&at, val)| vals[at] = val);
            }
        }
        let tile = Tile::new(elem, &shape, &read.layout, vals);
        if read.by_owners { self.share_from_owners(&tile) } else { tile }
    }
}
