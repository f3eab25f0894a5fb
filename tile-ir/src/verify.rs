//! Checks that a kernel is well formed. Every other pass may assume these rules:
//!
//! 1. Every id exists, and the body has no parameters and yields nothing.
//! 2. The body reaches each region and instruction at most once, and each value's `def` names the
//!    one place that defines it.
//! 3. A value is used only after its definition, in that region or one inside it.
//! 4. Results have the types that [`result_types`] gives, and a constant has no bits beyond its type.
//! 5. A scalar region, with all that it holds, defines and uses only scalars, and has no memory
//!    access or other effect.
//! 6. No tile has more than [`MAX_TILE_ELEMENTS`], no tensor more than [`MAX_RANK`] axes, and regions
//!    nest at most [`MAX_DEPTH`] deep. A user's kernel can break this rule, so its errors are
//!    `Error::Limit` or `Error::User`; the others are `Error::Internal`.
//! 7. The grid and the limits name extents that exist, and a grid axis has a tile of at least 1.

use crate::*;

/// How deep regions may nest. Passes recurse this far.
pub const MAX_DEPTH: usize = 64;

/// Checks the rules in this module's header.
pub fn verify(kernel: &Kernel) -> Result<()> {
    check(kernel).map_err(|fault| fault.error)
}

/// A broken rule, and the instruction that breaks it.
pub(crate) struct Fault {
    pub inst: Option<InstId>,
    pub error: Error,
}

pub(crate) fn check(kernel: &Kernel) -> Result<(), Fault> {
    let (visible, entered, seen) = Default::default();
    let mut verifier =
        Verifier { kernel, visible, entered, seen, current: None, in_for_each: false };
    verifier.kernel().map_err(|error| Fault { inst: verifier.current, error })
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    visible: Table<Value, bool>,
    entered: Table<RegionId, bool>,
    seen: Table<InstId, bool>,
    current: Option<InstId>,
    /// Whether the innermost scalar region is that of a `ForEach`.
    in_for_each: bool,
}

impl Verifier<'_> {
    fn bug(&self, rule: &str) -> Error {
        let message = match self.current.and_then(|id| self.kernel.insts.get(id)) {
            Some(inst) => match self.kernel.place(inst.loc) {
                Some(place) => format!("{:?} at {place}: {rule}", inst.op),
                None => format!("{:?}: {rule}", inst.op),
            },
            None => rule.into(),
        };
        Error::Internal { pass: "verify", message }
    }

    fn require(&self, holds: bool, rule: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.bug(rule)) }
    }

    fn kernel(&mut self) -> Result<()> {
        let Kernel { signature, grid, limits, regions, .. } = self.kernel;
        let mut dims: Vec<DimId> = limits.iter().map(|limit| limit.dim).collect();
        for axis in grid.iter().flatten() {
            self.require(axis.tile > 0, "a grid axis has a tile of 0")?;
            dims.push(axis.dim);
        }
        for (_, TensorParam { name, axes, .. }) in signature.tensors.iter() {
            if axes.len() > MAX_RANK {
                let message = format!("`{name}` has {} axes; the most is {MAX_RANK}", axes.len());
                return Err(self.kernel.error(Loc::NONE, message));
            }
            dims.extend(axes.iter().filter_map(|axis| match axis {
                Extent::Dim(dim) => Some(*dim),
                Extent::Fixed(_) => None,
            }));
        }
        self.require(dims.iter().all(|&dim| signature.dims.get(dim).is_some()), "no such extent")?;
        let bare = |body: &Region| body.params.is_empty() && body.yields.is_empty();
        self.require(
            regions.get(Kernel::BODY).is_some_and(bare),
            "the body takes or yields values",
        )?;
        self.region(Kernel::BODY, 0, false)
    }

    fn region(&mut self, id: RegionId, depth: usize, scalar: bool) -> Result<()> {
        let (kernel, owner) = (self.kernel, self.current);
        let region = kernel.regions.get(id).ok_or_else(|| self.bug("no such region"))?;
        let again = std::mem::replace(&mut self.entered[id], true);
        self.require(!again, "a region has two owners")?;
        self.define(&region.params, |index| Def::Param(id, index), scalar)?;
        for &inst in &region.insts {
            self.inst(inst, depth, scalar)?;
        }
        self.current = owner;
        self.uses(&region.yields, scalar)?;
        let results = region.insts.iter().flat_map(|&inst| &kernel.insts[inst].results);
        results.chain(&region.params).for_each(|&value| self.visible[value] = false);
        Ok(())
    }

    fn inst(&mut self, id: InstId, depth: usize, scalar: bool) -> Result<()> {
        let kernel = self.kernel;
        self.current = Some(id);
        let inst = kernel.insts.get(id).ok_or_else(|| self.bug("no such instruction"))?;
        let again = std::mem::replace(&mut self.seen[id], true);
        self.require(!again, "an instruction appears twice")?;
        self.uses(&inst.args, scalar)?;
        let touches = inst.op.has_effect() || inst.op.tensor().is_some();
        let may_touch = !scalar || self.in_for_each && inst.op.is_access();
        self.require(may_touch || !touches, "a scalar region holds a memory access or an effect")?;
        if let Op::Const(constant) = inst.op {
            let clean = constant == Constant::from_bits(constant.elem, constant.bits);
            self.require(clean, "a constant has bits beyond its type")?;
        }
        if depth == MAX_DEPTH && !inst.regions.is_empty() {
            let message = format!(
                "loops, branches and closures nest more than {MAX_DEPTH} deep here: flatten them"
            );
            return Err(kernel.error(inst.loc, message));
        }
        let was_in_for_each = self.in_for_each;
        if inst.op.has_scalar_region() {
            self.in_for_each = inst.op == Op::ForEach;
        }
        for &region in &inst.regions {
            self.region(region, depth + 1, scalar || inst.op.has_scalar_region())?;
        }
        self.in_for_each = was_in_for_each;
        let types = result_types(kernel, &inst.op, &inst.args, &inst.regions)
            .map_err(|rule| self.bug(&rule))?;
        self.define(&inst.results, |index| Def::Result(id, index), scalar)?;
        let typed = types.iter().eq(inst.results.iter().map(|&value| kernel.ty(value)));
        self.require(typed, "the results do not have the types that the operation gives")?;
        // A store has no result, yet it too works on a tile.
        let access =
            inst.op.tensor().map(|_| Type::new(ElemType::Bool, &kernel.common_shape(&inst.args)));
        match types.iter().chain(&access).find(|ty| ty.count() > MAX_TILE_ELEMENTS) {
            None => Ok(()),
            Some(ty) => Err(Error::Limit {
                resource: "elements in one tile".into(),
                needed: ty.count() as u64,
                available: MAX_TILE_ELEMENTS as u64,
                remedy: match kernel.place(inst.loc) {
                    Some(place) => {
                        format!("make the {:?} tile at {place} smaller, and loop", ty.shape)
                    }
                    None => format!("make the {:?} tile smaller, and loop", ty.shape),
                },
            }),
        }
    }

    fn define(&mut self, values: &[Value], def: impl Fn(usize) -> Def, scalar: bool) -> Result<()> {
        for (index, &value) in values.iter().enumerate() {
            let right = self.kernel.values.get(value).is_some_and(|data| data.def == def(index));
            self.require(right, "a value is not defined where it says")?;
            self.visible[value] = true;
        }
        self.uses(values, scalar)
    }

    fn uses(&self, values: &[Value], scalar: bool) -> Result<()> {
        values.iter().try_for_each(|&value| {
            self.require(self.visible[value], "a value is used where it is not defined")?;
            self.require(!scalar || self.kernel.ty(value).is_scalar(), "a scalar region has a tile")
        })
    }
}
