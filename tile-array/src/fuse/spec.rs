//! A kernel apart from its lengths and its numbers, and what a launch of it must give.

use super::lower::{Draft, Expr, Operands, Role, Tensor, Write};
use super::{Layout, tiles};
use crate::graph::Shape;
use tile::Device;
use tile::dynamic::{ElemType, Param, Signature};

/// A loop variable. The one at position `i` has the kernel's extent `i`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    pub role: Role,
    /// With 1, its position is a scalar.
    pub tile: usize,
    /// Whether one tile holds all of it.
    pub is_whole: bool,
}

/// Its parameters are its tensors, then its `i64` numbers, and then the user's numbers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Spec {
    pub name: String,
    pub signature: Signature,
    pub axes: Vec<Axis>,
    pub exprs: Vec<Expr>,
    pub writes: Vec<Write>,
    pub first_number: usize,
    pub first_scalar: usize,
    /// Whether the user's numbers are the elements of one tensor, so that a graph can take new ones.
    pub has_table: bool,
}

pub struct Binding {
    pub tensors: Vec<Layout>,
    pub numbers: Vec<i64>,
    /// The entry of each of the user's numbers.
    pub scalars: Vec<usize>,
    pub extents: Vec<usize>,
}

/// For each expression, how many reductions must end in turn before it has a value.
pub fn stages(exprs: &[Expr]) -> Vec<usize> {
    let mut stages = Vec::<usize>::new();
    for expr in exprs {
        stages.push(match expr {
            Expr::Map(_, _, operands) | Expr::Load(_, operands) => {
                operands.iter().map(|&it| stages[it]).max().unwrap_or(0)
            }
            Expr::Reduce(_, terms) => stages[*terms] + 1,
            _ => 0,
        });
    }
    stages
}

/// Makes one variable of neighbours along which every tensor is evenly spaced.
fn merge(draft: &mut Draft) {
    for inner in (1..draft.variables.len()).rev() {
        let (outer, extent) = (inner - 1, draft.variables[inner].extent);
        let is_even = |it: &Tensor| {
            !it.follows || it.layout.strides[outer] == it.layout.strides[inner] * extent as i64
        };
        let is_counted =
            |it: &Expr| matches!(*it, Expr::Position(var) if var == outer || var == inner);
        if draft.variables[outer].role != draft.variables[inner].role
            || !draft.tensors.iter().all(is_even)
            || draft.exprs.iter().any(is_counted)
        {
            continue;
        }
        draft.variables[inner].extent *= draft.variables[outer].extent;
        draft.variables.remove(outer);
        for Tensor { layout, .. } in draft.tensors.iter_mut().filter(|it| it.follows) {
            layout.shape[inner] *= layout.shape[outer];
            layout.shape.remove(outer);
            layout.strides.remove(outer);
        }
        for expr in &mut draft.exprs {
            if let Expr::Position(var) = expr {
                *var -= usize::from(*var > inner);
            }
        }
    }
}

/// Whether a matmul would have one variable for its rows, and one for its columns.
pub fn can_tile(draft: &Draft) -> bool {
    let mut merged = draft.clone();
    merge(&mut merged);
    [Role::Rows, Role::Columns]
        .iter()
        .all(|&role| merged.variables.iter().filter(|it| it.role == role).count() <= 1)
}

impl Spec {
    pub fn new(
        name: String,
        mut draft: Draft,
        device: &Device,
        has_table: bool,
    ) -> (Spec, Binding) {
        merge(&mut draft);
        let (axes, warps, stages) = tiles::choose(&draft, device);
        let Draft { variables, exprs, tensors, numbers, scalars, writes, .. } = draft;
        let mut extents = Vec::from_iter(variables.iter().map(|it| it.extent));
        // The grid has three axes, so the last takes the outermost variables together.
        let outermost = tiles::grid_order(&axes).into_iter().skip(2);
        extents.push(outermost.map(|var| extents[var]).product());
        let (mut params, mut layouts) = (Vec::new(), Vec::new());
        for (at, Tensor { mut layout, elem, follows, side }) in tensors.into_iter().enumerate() {
            let mut dims = Operands::from_iter(extents.len()..extents.len() + layout.shape.len());
            if follows {
                let needs = |var: usize| {
                    side.is_some_and(|side| [side, Role::Depth].contains(&variables[var].role))
                };
                dims = (0..variables.len())
                    .filter(|&var| layout.strides[var] != 0 || needs(var))
                    .collect();
                layout = layout.with_strides(
                    &Shape::from_iter(dims.iter().map(|&var| extents[var])),
                    dims.iter().map(|&var| layout.strides[var]),
                );
            } else {
                extents.extend(&layout.shape);
            }
            let is_written = writes.iter().any(|write| write.tensor == at);
            params.push(if is_written {
                Param::Output(elem, dims.into_vec())
            } else {
                Param::Input(elem, dims.into_vec())
            });
            layouts.push(layout);
        }
        let (first_number, first_scalar) = (params.len(), params.len() + numbers.len());
        params.extend(numbers.iter().map(|_| Param::Scalar(ElemType::I64)));
        let has_table = has_table && !scalars.is_empty();
        if has_table {
            params.push(Param::Input(ElemType::U64, vec![extents.len()]));
            extents.push(scalars.len());
        } else {
            // A kernel is specialised on its integers, so each number's bits come as a float.
            params.extend(scalars.iter().map(|_| Param::Scalar(ElemType::F64)));
        }
        let signature = Signature { dims: extents.len(), params, warps, stages };
        let spec =
            Spec { name, signature, axes, exprs, writes, first_number, first_scalar, has_table };
        (spec, Binding { tensors: layouts, numbers, scalars, extents })
    }
}
