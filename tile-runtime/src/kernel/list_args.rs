//! Checks a call's lists of tensors, and gathers their members for `backend/lists.rs`.

use crate::backend::lists::Lists;
use crate::backend::operands::{Operands, Tensor};
use crate::device::DeviceId;
use crate::error::fail;
use crate::kernel::bind::{Bound, check_tensor};
use crate::kernel::definition::{Axis, Class, Param};
use crate::tensor::argument::{List, Value};
use crate::tensor::layout::Layout;
use crate::{Arg, Result};
use tile_codegen::{ListFacts, SMALL_INT};
use tile_ir::Id;

/// The widest access. A list is aligned if each member starts at a multiple of it.
const VECTOR_BYTES: u64 = 16;

/// Checks each member of a list, also against the call's first list, and gives the greatest length.
pub(crate) fn check<'a>(
    params: &[Param],
    args: &[Arg<'a>],
    param: &Param,
    list: &Arg<'a>,
    device: Option<DeviceId>,
) -> Result<usize> {
    let (name, members) = (param.name, list.as_list(args).unwrap_or_default());
    let first =
        params.iter().zip(args).find_map(|(param, arg)| Some((param.name, arg.as_list(args)?)));
    let (first_name, first) = first.unwrap_or((name, members));
    if members.len() != first.len() {
        let (count, wanted) = (members.len(), first.len());
        fail!(
            Argument,
            "`{name}` has {count} tensors and `{first_name}` has {wanted}: lists go in step"
        );
    }
    if members.len() > SMALL_INT as usize {
        fail!(Argument, "`{name}` has more than 2^30 tensors: split the lists");
    }
    let mut longest = 0;
    for (at, (member, other)) in members.iter().zip(first).enumerate() {
        let Value::Tensor { buffer, layout, .. } = member.0 else {
            fail!(Internal, "`{name}[{at}]` is no tensor");
        };
        check_tensor(&format_args!("{name}[{at}]"), buffer, layout, device)?;
        if !layout.is_dense() {
            fail!(
                Argument,
                "`{name}[{at}]` is in a list, so it must be contiguous, but it has {layout}"
            );
        }
        let (len, wanted) = (layout.len(), other.as_layout().map_or(0, Layout::len));
        if len != wanted {
            fail!(
                Argument,
                "`{name}[{at}]` has {len} elements and `{first_name}[{at}]` has {wanted}: lists go in step"
            );
        }
        longest = longest.max(len);
    }
    Ok(longest)
}

fn members_of(list: List, args: &[Arg]) -> impl Iterator<Item = Tensor> {
    args[list.start..list.end].iter().filter_map(|member| member.tensor(true))
}

/// A tensor with no memory, and with as many elements as a whole list. Its facts hold for each member.
pub(crate) fn stand_in(list: List, args: &[Arg]) -> Tensor {
    let (mut len, mut is_aligned) = (0usize, true);
    for member in members_of(list, args).filter(|member| !member.layout.is_empty()) {
        len = len.saturating_add(member.layout.len());
        is_aligned &= member.address().is_multiple_of(VECTOR_BYTES);
    }
    let layout = Layout::flat(usize::from(!is_aligned), len.max(1));
    Tensor { base: 0, layout, elem: list.elem, mutable: list.mutable, fixed_axes: 0 }
}

/// The lists of a call that has some. The last scalar of the operands is their index.
pub(crate) fn gather(bound: &Bound, operands: &Operands) -> Result<Lists> {
    let definition = bound.definition();
    let is_tensor = |(_, arg): &(_, &Arg)| matches!(arg.0, Value::Tensor { .. } | Value::List(_));
    let (mut tensors, mut members, mut generic) = (Vec::new(), Vec::new(), None);
    for (at, (param, arg)) in definition.params.iter().zip(bound.args).filter(is_tensor).enumerate()
    {
        if let (Value::List(list), Some(&[Axis::Generic(index)])) = (arg.0, param.axes) {
            tensors.push(Id::new(at));
            members.push(members_of(list, bound.args).collect());
            generic = Some(index);
        }
    }
    let Some(generic) = generic else { fail!(Internal, "no `Dim` is the length of the lists") };
    let earlier = definition.generics[..generic].iter().filter(|it| it.class == Class::Dim);
    let (len, index) = (Id::new(earlier.count()), Id::new(operands.scalars.len() - 1));
    let facts = ListFacts { len, index, tensors };
    Ok(Lists::new(facts, members))
}
