//! Runs one program at a time: control flow and element-wise operations.

use super::check::Checker;
use super::lanes::{Lanes, Walk};
use super::launch::Launch;
use super::plan::Plan;
use crate::*;
use std::mem::take;

/// Why a program ends early.
pub(super) enum Stop {
    Exit,
    Finding(Box<Error>),
}

pub(super) type Flow = Result<(), Stop>;

/// The values of one running program. Inside a scalar region that runs on many elements at once, a
/// scalar has one lane for each, or one for all.
pub(super) struct Frame<'a> {
    pub plan: &'a Plan,
    pub kernel: &'a Kernel,
    pub launch: &'a Launch<'a>,
    pub program: u64,
    pub checker: Option<Checker>,
    slots: Vec<Lanes>,
    spare: Vec<Lanes>,
}

impl<'a> Frame<'a> {
    pub fn new(plan: &'a Plan, launch: &'a Launch<'a>, checker: Option<Checker>) -> Self {
        let slots = (0..plan.slot_count).map(|_| Lanes::default()).collect();
        Frame { plan, kernel: &plan.kernel, launch, program: 0, checker, slots, spare: Vec::new() }
    }

    pub fn run(&mut self, program: u64) -> Result<()> {
        self.program = program;
        if let Some(checker) = &mut self.checker {
            checker.start(program);
        }
        match self.region(Kernel::BODY) {
            Ok(()) | Err(Stop::Exit) => Ok(()),
            Err(Stop::Finding(error)) => Err(*error),
        }
    }

    #[inline(always)]
    pub fn get(&self, value: Value) -> &Lanes {
        &self.slots[self.plan.slots[value]]
    }

    /// Gives a value its elements.
    pub fn write<R>(&mut self, value: Value, write: impl FnOnce(&mut Self, &mut Lanes) -> R) -> R {
        let slot = self.plan.slots[value];
        let mut lanes = take(&mut self.slots[slot]);
        let result = write(self, &mut lanes);
        self.slots[slot] = lanes;
        result
    }

    /// A buffer to work in, which goes back through `recycle`.
    pub fn scratch(&mut self) -> Lanes {
        self.spare.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, buffers: impl IntoIterator<Item = Lanes>) {
        self.spare.extend(buffers);
    }

    /// A value repeated to fill a shape: itself if it does, else a copy in `spare`.
    pub fn spread<'s>(&'s self, value: Value, shape: &[usize], spare: &'s mut Lanes) -> &'s Lanes {
        let lanes = self.get(value);
        if lanes.len == shape.iter().product() {
            return lanes;
        }
        spare.collect(lanes, Walk::of(self.kernel.shape(value)), shape);
        spare
    }

    pub fn set_scalar(&mut self, value: Value, bits: u64) {
        let elem = self.kernel.elem(value);
        self.slots[self.plan.slots[value]].fill(
            elem.bytes(),
            1,
            Constant::from_bits(elem, bits).bits,
        );
    }

    pub fn region(&mut self, region: RegionId) -> Flow {
        let kernel = self.kernel;
        for &id in &kernel.regions[region].insts {
            let inst = &kernel.insts[id];
            self.instruction(id, inst)?;
            if self.checker.as_ref().is_some_and(|checker| checker.checks.nans) {
                self.check_nans(inst)?;
            }
        }
        Ok(())
    }

    fn instruction(&mut self, id: InstId, inst: &'a Inst) -> Flow {
        let Inst { op, args, results, regions, .. } = inst;
        let launch = self.launch;
        match *op {
            Op::Const(constant) => self.set_scalar(results[0], constant.bits),
            Op::Param(id) => self.set_scalar(results[0], launch.scalars[id.index()]),
            Op::Extent(id) => self.set_scalar(results[0], launch.extents[id.index()] as u64),
            Op::ProgramId(axis) => self.set_scalar(results[0], launch.position(self.program)[axis]),
            Op::NumPrograms(axis) => self.set_scalar(results[0], launch.grid[axis]),
            Op::Map | Op::ForEach | Op::InlinePtx { .. } => self.map(inst)?,
            Op::Reduce { axis, .. } => self.reduce(inst, axis)?,
            Op::Scan { axis, reverse } => self.scan(inst, axis, reverse)?,
            Op::Dot(precision) => self.dot(inst, precision),
            Op::Dequantize => self.dequantize(inst),
            Op::Load(_) | Op::Store(_) | Op::Atomic { .. } => self.access(id, inst)?,
            Op::Prefetch { .. } => {}
            Op::If => {
                let region = regions[usize::from(self.get(args[0]).get(0) == 0)];
                self.region(region)?;
                self.pass(&self.kernel.regions[region].yields, results);
            }
            Op::For => self.run_for(inst)?,
            Op::While => self.run_while(inst)?,
            Op::Exit => return Err(Stop::Exit),
            _ if op.is_elementwise() => self.elementwise(id, inst),
            _ => self.write(results[0], |frame, out| frame.rearrange(id, inst, out)),
        }
        Ok(())
    }

    /// Copies values into others that share no slot with them.
    fn pass(&mut self, from: &[Value], to: &[Value]) {
        for (&from, &to) in from.iter().zip(to) {
            self.write(to, |frame, out| out.assign(frame.get(from)));
        }
    }

    /// Runs a loop's region once. Between runs, the results hold the carried values.
    fn iterate(&mut self, inst: &Inst) -> Flow {
        let Region { params, yields, .. } = &self.kernel.regions[inst.regions[0]];
        let carried = inst.results.len();
        for (&result, &param) in inst.results.iter().zip(&params[params.len() - carried..]) {
            self.slots.swap(self.plan.slots[result], self.plan.slots[param]);
        }
        self.region(inst.regions[0])?;
        self.pass(&yields[yields.len() - carried..], &inst.results);
        Ok(())
    }

    fn run_for(&mut self, inst: &Inst) -> Flow {
        let [start, end, step] = [0, 1, 2].map(|at| self.get(inst.args[at]).get(0) as i64);
        self.pass(&inst.args[3..], &inst.results);
        let mut counter = start;
        while step > 0 && counter < end {
            self.set_scalar(self.kernel.regions[inst.regions[0]].params[0], counter as u64);
            self.iterate(inst)?;
            counter = counter.saturating_add(step);
        }
        Ok(())
    }

    fn run_while(&mut self, inst: &Inst) -> Flow {
        self.pass(&inst.args, &inst.results);
        for iterations in 1u64.. {
            self.iterate(inst)?;
            if self.get(self.kernel.regions[inst.regions[0]].yields[0]).get(0) == 0 {
                break;
            }
            // It may be waiting for a program whose thread has no core.
            if iterations % 1024 == 0 {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    fn elementwise(&mut self, id: InstId, inst: &Inst) {
        let Some(function) = &self.plan.functions[id] else { return };
        let ty = self.kernel.ty(inst.results[0]);
        let lens = inst.args.iter().map(|&arg| self.get(arg).len);
        let (least, most) =
            lens.fold((usize::MAX, 1), |(least, most), len| (least.min(len), most.max(len)));
        let shape = if ty.is_scalar() { &[most] } else { &ty.shape[..] };
        let len = shape.iter().product();
        self.write(inst.results[0], |frame, out| {
            out.resize(ty.elem.bytes(), len);
            let mut words: [&[u64]; 3] = [&[]; 3];
            if least == len {
                words
                    .iter_mut()
                    .zip(&inst.args)
                    .for_each(|(words, &arg)| *words = &frame.get(arg).words);
                return function.apply(&mut out.words, &words[..inst.args.len()], len);
            }
            let mut spare = [(); 3].map(|()| frame.scratch());
            for ((words, &arg), spare) in words.iter_mut().zip(&inst.args).zip(&mut spare) {
                *words = &frame.spread(arg, shape, spare).words;
            }
            function.apply(&mut out.words, &words[..inst.args.len()], len);
            frame.recycle(spare.into_iter().rev());
        });
    }
}
