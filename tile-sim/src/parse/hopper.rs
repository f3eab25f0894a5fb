//! Decodes mbarriers, TMA, `wgmma` clusters and the small instructions around them.

use rustc_hash::FxHashSet;

use super::body::Body;
use super::lexer::Token;
use super::memory::space;
use super::opcode::Opcode;
use crate::alu::mma::register_type;
use crate::alu::wgmma::Wgmma;
use crate::program::hopper::{AsyncFence, Factor, Hopper, Product, TensorBox, Warpgroup};
use crate::program::{Address, Collective, Instruction, Op, Slot, Space};
use crate::types::Type;

const RANKS: [(&str, usize); 5] = [("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];

fn require(opcode: &mut Opcode<'_>, modifiers: &[&str]) -> Result<(), String> {
    if modifiers.iter().all(|name| opcode.flag(name)) { Ok(()) } else { Err(opcode.unsupported()) }
}

/// Finishes an opcode that came with Hopper.
fn finish(opcode: &mut Opcode<'_>) -> Result<(), String> {
    opcode.needs(90, (8, 0));
    opcode.finish()
}

impl<'a> Body<'a, '_> {
    pub fn mbarrier(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let form = opcode.one_of(&["init", "inval", "arrive", "try_wait", "expect_tx"]);
        let form = form.ok_or_else(|| opcode.unsupported())?;
        let in_cluster = opcode.flag("shared::cluster");
        if in_cluster && form == "arrive" && self.kernel.cluster.is_some() {
            require(opcode, &["b64"])?;
            finish(opcode)?;
            self.tokens.expect(Token::Word("_"))?;
            return Ok(
                Hopper::ArriveInCluster { barrier: self.comma()?.address(Space::Shared)? }.into()
            );
        } else if in_cluster || space(opcode)? != Space::Shared {
            return Err(format!("{}: it must name `.shared::cta`", opcode.unsupported()));
        }
        require(opcode, &["b64"])?;
        let expects = form == "arrive" && opcode.flag("expect_tx");
        match form {
            "init" | "inval" => {}
            "arrive" => drop((opcode.flag("release"), opcode.flag("cta"))),
            "expect_tx" => drop((opcode.flag("relaxed"), opcode.flag("cta"))),
            _ => {
                require(opcode, &["parity"])?;
                opcode.flag("acquire");
                opcode.flag("cta");
            }
        }
        opcode.needs(90, if expects || form == "expect_tx" { (8, 0) } else { (7, 8) });
        opcode.finish()?;
        if form == "try_wait" {
            let dst = self.destination(Type::PRED, false)?;
            let barrier = self.comma()?.address(Space::Shared)?;
            let parity = self.next_word()?;
            // The time for which it may wait is a hint.
            self.optional_word()?;
            return Ok(Hopper::TryWait { dst, barrier, parity }.into());
        }
        if form == "arrive" {
            if !self.tokens.eat(Token::Word("_")) {
                return Err("unsupported state operand of `mbarrier.arrive`: use `_`".to_owned());
            }
            self.comma()?;
        }
        let (barrier, one) = (self.address(Space::Shared)?, self.constant(1));
        Ok(Op::from(match form {
            "init" => Hopper::InitBarrier { barrier, count: self.next_word()? },
            "inval" => Hopper::InvalidateBarrier { barrier },
            "expect_tx" => Hopper::Arrive { barrier, count: None, bytes: self.next_word()? },
            _ if expects => Hopper::Arrive { barrier, count: Some(one), bytes: self.next_word()? },
            _ => {
                let count = self.optional_word()?.or(Some(one));
                Hopper::Arrive { barrier, count, bytes: Slot::ZERO }
            }
        }))
    }

    /// `cp.async.mbarrier.arrive`, whose `.mbarrier` has been taken.
    pub fn copy_arrival(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        require(opcode, &["async", "arrive", "b64"])?;
        let increments = !opcode.flag("noinc");
        if opcode.flag("shared::cluster") || space(opcode)? != Space::Shared {
            return Err(format!("{}: it must name `.shared::cta`", opcode.unsupported()));
        }
        opcode.needs(80, (7, 0));
        opcode.finish()?;
        Ok(Hopper::ArriveAfterCopies { barrier: self.address(Space::Shared)?, increments }.into())
    }

    /// An arrival and its wait count as one barrier, so nothing may stand between them.
    pub fn cluster_barrier(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let form = opcode.one_of(&["arrive", "wait"]).ok_or_else(|| opcode.unsupported())?;
        if form == "arrive" {
            opcode.flag("relaxed");
        }
        opcode.flag("aligned");
        finish(opcode)?;
        if form == "arrive" {
            return Ok(Op::Nothing);
        }
        let previous =
            self.kernel.code.last().filter(|it| it.guard.is_none()).and_then(|it| it.opcode);
        match previous.map(|index| &self.kernel.opcodes[index as usize]) {
            Some(name) if name.starts_with("barrier.cluster.arrive") => {
                Ok(Op::Barrier { vote: None })
            }
            _ => {
                Err("`barrier.cluster.wait` is modelled only straight after its arrival".to_owned())
            }
        }
    }

    pub fn map_address(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        require(opcode, &["shared::cluster", "u32"])?;
        finish(opcode)?;
        let dst = self.destination(Type::U32, false)?;
        Ok(Hopper::MapAddress { dst, address: self.next_word()?, rank: self.next_word()? }.into())
    }

    fn next_word(&mut self) -> Result<Slot, String> {
        self.comma()?.source(Type::U32, false)
    }

    pub fn optional_word(&mut self) -> Result<Option<Slot>, String> {
        self.tokens.eat_symbol(',').then(|| self.source(Type::U32, false)).transpose()
    }

    /// `cp.async.bulk`, whose `.bulk` has been taken.
    pub fn bulk_copy(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        require(opcode, &["async"])?;
        if opcode.flag("commit_group") {
            return finish(opcode).map(|()| Hopper::CommitStores.into());
        }
        if opcode.flag("wait_group") {
            let only_reads = opcode.flag("read");
            finish(opcode)?;
            let pending = self.tokens.count()?.into();
            return Ok(Hopper::WaitStores { pending, only_reads }.into());
        }
        require(opcode, &["tensor"])?;
        let rank = opcode.choose(&RANKS).ok_or_else(|| opcode.unsupported())?;
        opcode.flag("tile");
        let has_hint = opcode.flag("L2::cache_hint");
        let spaces = ["global", "shared::cta", "shared::cluster"];
        let op = match (opcode.one_of(&spaces), opcode.one_of(&spaces)) {
            (Some("global"), Some("shared::cta")) => {
                require(opcode, &["bulk_group"])?;
                finish(opcode)?;
                let to = self.tensor_box(rank)?;
                Hopper::StoreTensor { to, from: self.comma()?.address(Space::Shared)?, adds: false }
            }
            (Some(shared @ ("shared::cta" | "shared::cluster")), Some("global")) => {
                require(opcode, &["mbarrier::complete_tx::bytes"])?;
                if shared == "shared::cta" {
                    opcode.needs(90, (8, 6));
                }
                let may_multicast = shared == "shared::cluster" && self.kernel.cluster.is_some();
                let multicasts = may_multicast && opcode.flag("multicast::cluster");
                finish(opcode)?;
                let (to, from) = (self.address(Space::Shared)?, self.comma()?.tensor_box(rank)?);
                let barrier = self.comma()?.address(Space::Shared)?;
                let ranks = multicasts
                    .then(|| self.comma()?.source(Type::untyped(16), false))
                    .transpose()?;
                Hopper::LoadTensor { to, from, barrier, ranks }
            }
            _ => return Err(opcode.unsupported()),
        };
        if has_hint {
            self.comma()?.source(Type::untyped(64), false)?;
        }
        Ok(op.into())
    }

    /// `cp.reduce.async.bulk.tensor`, of which only the addition is modelled.
    pub fn bulk_add(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        require(
            opcode,
            &["async", "bulk", "tensor", "global", "shared::cta", "add", "bulk_group"],
        )?;
        let rank = opcode.choose(&RANKS).ok_or_else(|| opcode.unsupported())?;
        opcode.flag("tile");
        finish(opcode)?;
        let (to, from) = (self.tensor_box(rank)?, self.comma()?.address(Space::Shared)?);
        Ok(Hopper::StoreTensor { to, from, adds: true }.into())
    }

    fn tensor_box(&mut self, rank: usize) -> Result<TensorBox, String> {
        let map: Address = self.open_address(Space::Global)?;
        let origin = self.comma()?.vector(rank, |body| body.source(Type::U32, false))?;
        self.tokens.expect_symbol(']')?;
        Ok(TensorBox { map, origin })
    }

    pub fn prefetch(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        if opcode.flag("global") {
            require(opcode, &["L2"])?;
            opcode.finish()?;
            return Ok(Op::Prefetch { address: self.address(Space::Global)? });
        }
        require(opcode, &["tensormap"])?;
        finish(opcode)?;
        Ok(Hopper::PrefetchMap { map: self.address(Space::Global)? }.into())
    }

    /// The fences that are not for ordinary memory, if this is one.
    pub fn special_fence(&mut self, opcode: &mut Opcode<'a>) -> Result<Option<Op>, String> {
        use AsyncFence::{MbarrierInit, Proxy};
        let kinds: &[AsyncFence] = match opcode.one_of(&["proxy", "mbarrier_init"]) {
            None => return Ok(None),
            Some("proxy") => {
                require(opcode, &["async"])?;
                match opcode.one_of(&["global", "shared::cta", "shared::cluster"]) {
                    Some("global") => &[Proxy(Space::Global)],
                    Some(_) => &[Proxy(Space::Shared), MbarrierInit],
                    None => &[Proxy(Space::Global), Proxy(Space::Shared), MbarrierInit],
                }
            }
            Some(_) => require(opcode, &["release", "cluster"]).map(|()| &[MbarrierInit])?,
        };
        finish(opcode).map(|()| Some(Hopper::Fence(kinds).into()))
    }

    pub fn elect(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        require(opcode, &["sync"])?;
        finish(opcode)?;
        let leader = self.destination(Type::B32, false)?;
        self.tokens.expect_symbol('|')?;
        let chosen = self.destination(Type::PRED, false)?;
        self.comma()?.with_members(Collective::Elect { leader, chosen })
    }

    pub fn profiler_event(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        opcode.finish()?;
        match self.tokens.count()? {
            0..16 => Ok(Op::Nothing),
            event => Err(format!("there is no profiler event {event}")),
        }
    }

    /// `wgmma` and `setmaxnreg`.
    pub fn warpgroup(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let forms: &[&str] = match opcode.name() {
            "wgmma" => &["fence", "commit_group", "wait_group", "mma_async"],
            _ => &["inc", "dec"],
        };
        let form = opcode.one_of(forms).ok_or_else(|| opcode.unsupported())?;
        require(opcode, &["sync", "aligned"])?;
        let mut product = None;
        match form {
            "mma_async" => {
                product = Some(Wgmma::decode(opcode).ok_or_else(|| opcode.unsupported())?)
            }
            "inc" | "dec" => require(opcode, &["u32"])?,
            _ => {}
        }
        opcode.require_exclusive(90)?;
        finish(opcode)?;
        let op = match (form, product) {
            (_, Some(form)) => Warpgroup::Multiply(self.product(form)?),
            ("fence", _) => Warpgroup::Fence,
            ("commit_group", _) => Warpgroup::Commit,
            ("wait_group", _) => Warpgroup::Wait { pending: self.tokens.count()?.into() },
            _ => match self.tokens.count()? {
                count @ 24..=256 if count.is_multiple_of(8) => {
                    Warpgroup::SetRegisters { count, increase: form == "inc" }
                }
                count => return Err(format!("{count} is not a multiple of 8 in 24..=256")),
            },
        };
        Ok(Hopper::Warpgroup(op).into())
    }

    fn product(&mut self, form: Wgmma) -> Result<Product, String> {
        let (ty, descriptor) = (register_type(form.accumulator), Type::untyped(64));
        let d = self.vector(form.accumulator_registers(), |body| body.destination(ty, false))?;
        let a = if self.comma()?.tokens.peek() == Token::Symbol('{') {
            Factor::Registers(self.vector(4, |body| body.source(register_type(form.a), false))?)
        } else {
            Factor::Descriptor(self.source(descriptor, false)?)
        };
        let b = self.comma()?.source(descriptor, false)?;
        let accumulate = self.comma()?.source(Type::PRED, false)?;
        let (mut negate, mut transposed) = (false, [false; 2]);
        if !form.a.is_integer() {
            for _ in 0..2 {
                negate ^= self.comma()?.tokens.eat_symbol('-');
                self.tokens.expect(Token::Number("1"))?;
            }
        }
        if form.a.bits == 16 {
            for flag in &mut transposed[usize::from(matches!(a, Factor::Registers(_)))..] {
                *flag = match self.comma()?.tokens.count()? {
                    value @ 0..2 => value == 1,
                    value => return Err(format!("a transpose operand is 0 or 1, not {value}")),
                };
            }
        }
        // The executor follows a product's own registers by other rules.
        self.touches.clear();
        Ok(Product { form, d, a, b, accumulate, negate, transposed })
    }
}

/// Keeps only the touches of registers that a `wgmma` uses, and returns whether there is one.
pub(super) fn narrow_touches(code: &mut [Instruction]) -> bool {
    let mut watched = FxHashSet::default();
    for product in code.iter().filter_map(|instruction| instruction.op.product()) {
        watched.extend(product.d.iter().map(|dst| dst.slot.index()));
        if let Factor::Registers(slots) = &product.a {
            watched.extend(slots.iter().map(|slot| slot.index()));
        }
    }
    for instruction in code {
        instruction.touches.retain(|touch| watched.contains(&touch.slot.index()));
    }
    !watched.is_empty()
}
