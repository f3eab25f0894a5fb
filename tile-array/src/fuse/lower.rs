//! Writes the roots of a group as expressions in its loop variables.

use super::index::{Affine, Index, Misfit, dense_strides, reshaped, weighted};
use super::{Entry, Layout, Roots};
use crate::graph::{Map, Op, Shape, number, wide};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tile::dynamic::{BinaryOp, CompareOp, Constant, ElemType};

/// An offset or a step up to this is part of a kernel's code, as those of a stencil must be to share loads.
const MAX_LITERAL: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Parallel,
    Reduced,
    /// The rows of a matmul. Its batch is `Parallel`.
    Rows,
    Columns,
    Depth,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variable {
    pub extent: usize,
    pub role: Role,
}

pub type Operands = SmallVec<[usize; 3]>;

/// Its operands are earlier expressions. Floats narrower than `f32` are held in that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Expr {
    Position(usize),
    Literal(Constant),
    /// One of the kernel's `i64` arguments.
    Number(usize),
    /// One of the user's numbers.
    Scalar(usize, ElemType),
    /// With the type of its result, then of each operand.
    Map(Map, SmallVec<[ElemType; 4]>, Operands),
    /// From a tensor. Its operands are its indices, unless that follows the variables.
    Load(usize, Operands),
    Reduce(BinaryOp, usize),
    /// Of two tensors.
    Dot(usize, usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub layout: Layout,
    pub elem: ElemType,
    /// Whether it has an axis for each variable, with a stride of 0 where it does not depend on that.
    pub follows: bool,
    /// For an operand of a dot, its axis beside the depth. It keeps both, even where it repeats along one.
    pub side: Option<Role>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Write {
    pub tensor: usize,
    pub value: usize,
    /// With these it adds atomically.
    pub indices: Option<Operands>,
}

/// One kernel, before its variables are merged and tiled.
#[derive(Clone, Default)]
pub struct Draft {
    /// In row-major order.
    pub variables: Vec<Variable>,
    pub exprs: Vec<Expr>,
    pub tensors: Vec<Tensor>,
    pub numbers: Vec<i64>,
    /// The entry of each.
    pub scalars: Vec<usize>,
    pub writes: Vec<Write>,
    /// The entries that it computes, for a report.
    pub computed: Vec<usize>,
}

pub enum Obstacle {
    /// A member is needed at other positions than its own.
    Apart,
    /// No index passes through this reshape, so its input must be stored.
    Store(usize),
    Split(usize, usize),
}

struct Lowering<'a> {
    roots: &'a Roots,
    members: &'a [usize],
    extents: Shape,
    draft: Draft,
    values: FxHashMap<(usize, Index), usize>,
    known: FxHashMap<Expr, usize>,
}

fn position<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|it| *it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The kernel that writes some of a group's members. It splits variables where a reshape needs that.
pub fn lower(
    roots: &Roots,
    variables: &[Variable],
    members: &[usize],
    written: &[usize],
) -> Result<Draft, Obstacle> {
    let mut variables = variables.to_vec();
    loop {
        let (extents, draft) = (
            variables.iter().map(|it| it.extent).collect(),
            Draft { variables: variables.clone(), ..Draft::default() },
        );
        let mut lowering = Lowering {
            roots,
            members,
            extents,
            draft,
            values: FxHashMap::default(),
            known: FxHashMap::default(),
        };
        // In order, so that no recursion is deeper than one root.
        match members
            .iter()
            .try_for_each(|&member| lowering.member(member, written.contains(&member)))
        {
            Err(Obstacle::Split(var, inner)) => {
                variables[var].extent /= inner;
                variables.insert(var + 1, Variable { extent: inner, ..variables[var] });
            }
            outcome => return outcome.map(|()| lowering.draft),
        }
    }
}

impl Lowering<'_> {
    fn expr(&mut self, expr: Expr) -> usize {
        let exprs = &mut self.draft.exprs;
        *self.known.entry(expr).or_insert_with_key(|expr| {
            exprs.push(expr.clone());
            exprs.len() - 1
        })
    }

    fn apply(&mut self, map: Map, [result, operand]: [ElemType; 2], operands: &[usize]) -> usize {
        let types = [result].into_iter().chain(operands.iter().map(|_| operand)).collect();
        self.expr(Expr::Map(map, types, operands.into()))
    }

    /// Each is an argument of its own, or lengths that happen to be equal would give another kernel.
    fn number(&mut self, value: i64) -> usize {
        self.draft.numbers.push(value);
        self.expr(Expr::Number(self.draft.numbers.len() - 1))
    }

    fn offset(&mut self, value: i64) -> usize {
        if value.abs() <= MAX_LITERAL {
            self.expr(Expr::Literal(Constant::int(ElemType::I64, value.into())))
        } else {
            self.number(value)
        }
    }

    fn affine(&mut self, index: &Affine) -> usize {
        let mut sum = self.offset(index.constant);
        for &(var, by) in &index.terms {
            let factors = [self.expr(Expr::Position(var)), self.offset(by)];
            let term = self.apply(Map::Binary(BinaryOp::Mul), [ElemType::I64; 2], &factors);
            sum = self.apply(Map::Binary(BinaryOp::Add), [ElemType::I64; 2], &[sum, term]);
        }
        sum
    }

    /// The row-major position among the variables that pass a test.
    fn flat(&self, passes: impl Fn(Role) -> bool) -> (Affine, usize) {
        let vars = Vec::from_iter(
            (0..self.extents.len()).filter(|&var| passes(self.draft.variables[var].role)),
        );
        let extents = Shape::from_iter(vars.iter().map(|&var| self.extents[var]));
        (
            weighted(
                &Index::from_iter(vars.into_iter().map(Affine::variable)),
                &dense_strides(&extents),
            ),
            extents.iter().product(),
        )
    }

    /// Where the element of a member of this size lies in that member.
    fn place(&self, len: usize) -> Affine {
        let (all, count) = self.flat(|role| role != Role::Depth);
        if len == count { all } else { self.flat(|role| role == Role::Parallel).0 }
    }

    fn shaped(&self, flat: Affine, shape: &[usize]) -> Result<Index, Obstacle> {
        reshaped(&[flat], &[shape.iter().product()], shape, &self.extents).map_err(|misfit| {
            match misfit {
                Misfit::Split(var, inner) => Obstacle::Split(var, inner),
                Misfit::Irregular => Obstacle::Apart,
            }
        })
    }

    fn tensor(&mut self, layout: Layout, follows: bool, side: Option<Role>) -> usize {
        let elem = self.roots.entries[layout.source].elem;
        position(&mut self.draft.tensors, Tensor { layout, elem, follows, side })
    }

    /// A tensor whose element for each value of the variables lies at `flat`.
    fn following(&mut self, layout: &Layout, flat: &Affine, side: Option<Role>) -> usize {
        let stride = |var| flat.terms.iter().find(|term| term.0 == var).map_or(0, |term| term.1);
        let moved = layout.with_strides(&self.extents, (0..self.extents.len()).map(stride));
        self.tensor(Layout { offset: layout.offset + flat.constant, ..moved }, true, side)
    }

    fn load(&mut self, layout: Layout, index: &[Affine]) -> usize {
        if index.iter().zip(&layout.shape).all(|(index, &len)| index.fits(len, &self.extents)) {
            let tensor = self.following(&layout, &weighted(index, &layout.strides), None);
            return self.expr(Expr::Load(tensor, Operands::new()));
        }
        let (tensor, indices) = self.indexed(layout, Operands::new(), index);
        self.expr(Expr::Load(tensor, indices))
    }

    /// A tensor that keeps its own bounds, and its indices: some that are computed, and then some affine ones.
    fn indexed(
        &mut self,
        mut layout: Layout,
        mut indices: Operands,
        rest: &[Affine],
    ) -> (usize, Operands) {
        for index in rest {
            if layout.shape[indices.len()] == 1 && *index == Affine::default() {
                layout.shape.remove(indices.len());
                layout.strides.remove(indices.len());
            } else {
                indices.push(self.affine(index));
            }
        }
        (self.tensor(layout, false, None), indices)
    }

    fn member(&mut self, member: usize, is_written: bool) -> Result<(), Obstacle> {
        let Entry { op, inputs, shape, .. } = &self.roots.entries[member];
        let layout = Layout::dense(member, shape);
        let write = if *op == Op::ScatterAdd {
            let values = &self.roots.entries[inputs[0]];
            let index = self.shaped(self.place(values.len()), &values.shape)?;
            let (picked, rest) = index.split_at(index.len() + inputs.len() - 1 - shape.len());
            let (value, computed) =
                (self.value(inputs[0], &index)?, self.operands(&inputs[1..], picked)?);
            let (tensor, indices) = self.indexed(layout, computed, rest);
            self.draft.computed.push(member);
            Write { tensor, value, indices: Some(indices) }
        } else {
            let place = self.place(shape.iter().product());
            let value = self.value(member, &self.shaped(place.clone(), shape)?)?;
            if !is_written {
                return Ok(());
            }
            Write { tensor: self.following(&layout, &place, None), value, indices: None }
        };
        self.draft.writes.push(write);
        Ok(())
    }

    /// The values of some entries that broadcast to the shape of an index.
    fn operands(&mut self, inputs: &[usize], index: &[Affine]) -> Result<Operands, Obstacle> {
        let mut operand = |&input: &usize| {
            let shape = &self.roots.entries[input].shape;
            let own = index[index.len() - shape.len()..].iter().zip(shape);
            self.value(
                input,
                &own.map(|(index, &len)| if len == 1 { Affine::default() } else { index.clone() })
                    .collect(),
            )
        };
        inputs.iter().map(&mut operand).collect()
    }

    /// Where an entry is stored, if another kernel has done that.
    fn stored(&self, at: usize) -> Option<Layout> {
        self.roots.layout(at).filter(|layout| !self.members.contains(&layout.source))
    }

    fn value(&mut self, at: usize, index: &Index) -> Result<usize, Obstacle> {
        if let Some(&value) = self.values.get(&(at, index.clone())) {
            return Ok(value);
        }
        let entry = &self.roots.entries[at];
        let value = match self.stored(at) {
            Some(layout) => self.load(layout, index),
            None if self.roots.is_root(at)
                && *index != self.shaped(self.place(entry.len()), &entry.shape)? =>
            {
                return Err(Obstacle::Apart);
            }
            None => {
                let value = self.compute(at, index)?;
                position(&mut self.draft.computed, at);
                value
            }
        };
        self.values.insert((at, index.clone()), value);
        Ok(value)
    }

    fn compute(&mut self, at: usize, index: &Index) -> Result<usize, Obstacle> {
        let roots = self.roots;
        let Entry { op, inputs, elem, shape } = &roots.entries[at];
        let input = || &roots.entries[inputs[0]];
        Ok(match op {
            Op::Scalar(_) => {
                let scalar = position(&mut self.draft.scalars, at);
                self.expr(Expr::Scalar(scalar, wide(*elem)))
            }
            &Op::Length(value) => self.number(value),
            &Op::Literal(value) => self.expr(Expr::Literal(value)),
            Op::Iota => self.affine(&index[0]),
            Op::Map(map) => {
                let types = [*elem]
                    .into_iter()
                    .chain(inputs.iter().map(|&it| roots.entries[it].elem))
                    .collect();
                let operands = self.operands(inputs, index)?;
                self.expr(Expr::Map(map.clone(), types, operands))
            }
            Op::Broadcast | Op::Copy => self.operands(inputs, index)?[0],
            Op::Permute(order) => {
                let mut moved = index.clone();
                order.iter().zip(index).for_each(|(&axis, index)| moved[axis] = index.clone());
                self.value(inputs[0], &moved)?
            }
            Op::Slice(strides) => {
                let moved = Index::from_iter(
                    index.iter().zip(strides).map(|(index, &stride)| index.through(stride)),
                );
                let mut value = self.value(inputs[0], &moved)?;
                // A load gives zeros outside its tensor by itself.
                let is_padded =
                    |&axis: &usize| !strides[axis].fits(shape[axis], input().shape[axis]);
                for axis in (0..shape.len()).filter(is_padded).collect::<Shape>() {
                    if self.stored(inputs[0]).is_none()
                        && !moved[axis].fits(input().shape[axis], &self.extents)
                    {
                        value = self.within(value, *elem, &moved[axis], input().shape[axis]);
                    }
                }
                value
            }
            Op::Reshape => self.reshape(at, index)?,
            &Op::Reduce(op) => self.reduction(at, op, index)?,
            Op::Matmul => {
                let (depth, last) = (Affine::variable(self.extents.len() - 1), index.len() - 1);
                let mut operand = |side: usize| {
                    let (layout, mut index) =
                        (self.stored(inputs[side]).ok_or(Obstacle::Apart)?, index.clone());
                    index[last - side] = depth.clone();
                    Ok(self.following(
                        &layout,
                        &weighted(&index, &layout.strides),
                        Some([Role::Rows, Role::Columns][side]),
                    ))
                };
                let dot = Expr::Dot(operand(0)?, operand(1)?);
                self.expr(dot)
            }
            Op::Gather => {
                let layout = self.stored(inputs[0]).ok_or(Obstacle::Apart)?;
                let (picked, rest) =
                    index.split_at(index.len() + inputs.len() - 1 - layout.shape.len());
                let computed = self.operands(&inputs[1..], picked)?;
                let (tensor, indices) = self.indexed(layout, computed, rest);
                self.expr(Expr::Load(tensor, indices))
            }
            _ => return Err(Obstacle::Apart),
        })
    }

    fn reshape(&mut self, at: usize, index: &Index) -> Result<usize, Obstacle> {
        let Entry { inputs, shape, .. } = &self.roots.entries[at];
        let (input, from) = (inputs[0], &self.roots.entries[inputs[0]].shape);
        if let Some(layout) = self.stored(input).and_then(|it| it.reshape(shape)) {
            return Ok(self.load(layout, index));
        }
        // Where only axes of extent 1 come and go, the index may even lie outside the shape.
        let mut long = index.iter().zip(shape).filter(|axis| *axis.1 > 1);
        let kept = from.iter().map(|&len| {
            if len == 1 {
                Some(Affine::default())
            } else {
                long.next().filter(|it| *it.1 == len).map(|it| it.0.clone())
            }
        });
        match kept
            .collect::<Option<Index>>()
            .map_or_else(|| reshaped(index, shape, from, &self.extents), Ok)
        {
            Ok(moved) => self.value(input, &moved),
            Err(Misfit::Split(var, inner)) => Err(Obstacle::Split(var, inner)),
            Err(Misfit::Irregular) if self.roots.is_root(input) => Err(Obstacle::Apart),
            Err(Misfit::Irregular) => {
                Err(Obstacle::Store(if self.roots.is_root(at) { input } else { at }))
            }
        }
    }

    /// A value where an index lies in an axis, and zero elsewhere.
    fn within(&mut self, value: usize, elem: ElemType, index: &Affine, extent: usize) -> usize {
        let (index, [start, end]) =
            (self.affine(index), [self.offset(0), self.number(extent as i64)]);
        let tests = [(CompareOp::Ge, start), (CompareOp::Lt, end)].map(|(op, bound)| {
            self.apply(Map::Compare(op), [ElemType::Bool, ElemType::I64], &[index, bound])
        });
        let mask = self.apply(Map::Binary(BinaryOp::And), [ElemType::Bool; 2], &tests);
        let zero = self.expr(Expr::Literal(number(elem, 0.0)));
        self.apply(Map::Select, [elem; 2], &[mask, value, zero])
    }

    fn reduction(&mut self, at: usize, op: BinaryOp, index: &Index) -> Result<usize, Obstacle> {
        let Entry { inputs, shape, elem, .. } = &self.roots.entries[at];
        let whole = &self.roots.entries[inputs[0]].shape;
        let folded = Shape::from_iter(
            whole.iter().zip(shape).map(|(&whole, &kept)| if whole == kept { 1 } else { whole }),
        );
        let term = |this: &mut Self, flat: Affine| {
            let mut index = index.clone();
            let within = this.shaped(flat, &folded)?.into_iter().enumerate();
            within.filter(|it| folded[it.0] > 1).for_each(|(axis, within)| index[axis] = within);
            this.value(inputs[0], &index)
        };
        if !self.roots.is_unrolled(at) {
            let terms = term(self, self.flat(|role| role == Role::Reduced).0)?;
            return Ok(self.expr(Expr::Reduce(op, terms)));
        }
        let mut total = term(self, Affine::default())?;
        for constant in 1..folded.iter().product::<usize>() as i64 {
            let next = term(self, Affine { constant, ..Affine::default() })?;
            total = self.apply(Map::Binary(op), [*elem; 2], &[total, next]);
        }
        Ok(total)
    }
}
