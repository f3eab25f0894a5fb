//! Turns each `exit` into structured control flow.
//!
//! A warp-specialised kernel cannot simply exit: its block has other programs to run, and the other
//! partition would wait for ever. So what follows an `exit` goes under a branch, and a loop that holds
//! one becomes a `while`:
//!
//! ```text
//! if %idle { exit }               %goes_on = if %idle { yield false } { yield true }
//! ..                   becomes    if %goes_on { .. }
//! ```

use crate::analysis::nesting::is_or_holds;
use tile_ir::{
    BinaryOp, CompareOp, ElemType, Inst, InstId, Kernel, MAX_DEPTH, Op, RegionId, Result, Rewriter,
    Type, Value, Values,
};

/// Each exit nests what follows it one region deeper, and later passes nest a little more.
const MAX_EXITS: usize = MAX_DEPTH / 4;

/// The kernel without exits, unless it has too many.
pub fn remove(kernel: &Kernel) -> Result<Option<Kernel>> {
    let mut depth = 0;
    kernel.walk(Kernel::BODY, &mut |_, inst| depth += usize::from(may_exit(kernel, inst)));
    if depth > 2 * MAX_EXITS {
        return Ok(None);
    }
    let mut pass = Pass { old: kernel, r: Rewriter::new(kernel) };
    pass.rest(&kernel.regions[Kernel::BODY].insts, &[]);
    // Only nesting can keep it from being well formed.
    Ok(tile_ir::simplify(&pass.r.b.finish("remove exits")?).ok())
}

fn may_exit(kernel: &Kernel, inst: &Inst) -> bool {
    is_or_holds(kernel, inst, |inner| inner.op == Op::Exit)
}

struct Pass<'a> {
    old: &'a Kernel,
    r: Rewriter<'a>,
}

impl Pass<'_> {
    /// Copies the rest of a region. Gives whether the program goes on, and then the region's yields.
    fn rest(&mut self, insts: &[InstId], yields: &[Value]) -> Values {
        for (position, &id) in insts.iter().enumerate() {
            let inst = &self.old.insts[id];
            let args = self.r.get_all(&inst.args);
            if !may_exit(self.old, inst) {
                let results = self.r.copy(inst, &args, &mut |_, _, _| None);
                self.r.bind(&inst.results, &results);
                continue;
            }
            let outcome = match inst.op {
                Op::If => self.branch(inst, args[0]),
                Op::For => self.counted_loop(inst, &args),
                Op::While => self.open_loop(inst, &args),
                _ => return self.ended(yields),
            };
            self.r.bind(&inst.results, &outcome[1..]);
            self.r.b.open(&[]);
            let goes_on = self.rest(&insts[position + 1..], yields);
            let then = self.r.b.close(&goes_on);
            self.r.b.open(&[]);
            let ended = self.ended(yields);
            let otherwise = self.r.b.close(&ended);
            return self.r.b.push(Op::If, &outcome[..1], &[then, otherwise]);
        }
        [self.truth(true)].into_iter().chain(self.r.get_all(yields)).collect()
    }

    fn region(&mut self, region: RegionId, params: &[Value]) -> Values {
        let region = &self.old.regions[region];
        self.r.bind(&region.params, params);
        self.rest(&region.insts, &region.yields)
    }

    /// What a region gives once the program has ended.
    fn ended(&mut self, yields: &[Value]) -> Values {
        let mut outcome = Values::from_elem(self.truth(false), 1);
        outcome.extend(yields.iter().map(|&value| self.r.b.zeros(self.old.ty(value))));
        outcome
    }

    fn truth(&mut self, holds: bool) -> Value {
        self.r.b.int(ElemType::Bool, holds.into())
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.r.b.kernel.ty(value).clone()).collect()
    }

    fn branch(&mut self, inst: &Inst, condition: Value) -> Values {
        let arms = [0, 1].map(|arm| {
            self.r.b.open(&[]);
            let outcome = self.region(inst.regions[arm], &[]);
            self.r.b.close(&outcome)
        });
        self.r.b.push(Op::If, &[condition], &arms)
    }

    fn open_loop(&mut self, inst: &Inst, args: &[Value]) -> Values {
        let initial = [&[self.truth(true)], args].concat();
        let params = self.r.b.open(&self.types(&initial));
        let outcome = self.region(inst.regions[0], &params[1..]);
        let again = self.r.b.binary(BinaryOp::And, outcome[0], outcome[1]);
        let body = self.r.b.close(&[&[again, outcome[0]], &outcome[2..]].concat());
        self.r.b.push(Op::While, &initial, &[body])
    }

    fn counted_loop(&mut self, inst: &Inst, args: &[Value]) -> Values {
        let (&[start, end, step], carried) = args.split_first_chunk().expect("a loop has bounds");
        let (runs, goes_on) = (self.r.b.loop_runs([start, end, step]), self.truth(true));
        let initial = [&[start, goes_on], carried].concat();

        self.r.b.open(&[]);
        let params = self.r.b.open(&self.types(&initial));
        let outcome = self.region(inst.regions[0], &[&params[..1], &params[2..]].concat());
        let b = &mut self.r.b;
        // The distance to the end is positive, and fits `u64` even where the next counter would wrap.
        let distance = b.binary(BinaryOp::Sub, end, params[0]);
        let [distance, stride] = [distance, step].map(|x| b.cast(x, ElemType::U64));
        let has_more = b.compare(CompareOp::Gt, distance, stride);
        let again = b.binary(BinaryOp::And, outcome[0], has_more);
        let next = b.binary(BinaryOp::Add, params[0], step);
        let body = b.close(&[&[again, next], &outcome[..]].concat());
        let results = b.push(Op::While, &initial, &[body]);
        let then = b.close(&results[1..]);
        let otherwise = b.region(&[], |_, _| initial[1..].into());
        b.push(Op::If, &[runs], &[then, otherwise])
    }
}
