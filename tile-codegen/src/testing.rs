//! What the tests of passes and of refusals share: a launch for a kernel that is given as text.

use crate::{Facts, IntFacts, Options, Target, TensorFacts};
use tile_ir::{Extent, Signature};

/// Every extent that the kernel does not fix.
const EXTENT: usize = 1024;

/// The facts of a launch with aligned tensors in row-major order.
pub fn dense_facts(signature: &Signature) -> Facts {
    let mut facts = Facts::default();
    for _ in signature.dims.iter() {
        facts.dims.push(IntFacts::of_extent(EXTENT));
    }
    for _ in signature.scalars.iter() {
        facts.scalars.push(IntFacts::default());
    }
    for (_, tensor) in signature.tensors.iter() {
        let extent = |axis: &Extent| if let Extent::Fixed(len) = *axis { len } else { EXTENT };
        let extents = Vec::from_iter(tensor.axes.iter().map(extent));
        let stride = |axis: usize| extents[axis + 1..].iter().product::<usize>() as i64;
        let strides = Vec::from_iter((0..extents.len()).map(stride));
        facts.tensors.push(TensorFacts::of(0, tensor.elem.bytes(), &extents, &strides));
    }
    facts
}

/// Reads a first line such as `// sm_90 warps 8 stages 3`.
pub fn header(text: &str) -> (Target, Options) {
    let words = Vec::from_iter(text.split_whitespace().take(6));
    let ["//", name, "warps", warps, "stages", stages] = words[..] else {
        panic!("the first line names no target, warps and stages: {words:?}");
    };
    let target = Target::ALL.iter().find(|target| target.to_string() == name).unwrap();
    let (warps, stages) = (warps.parse().unwrap(), stages.parse().unwrap());
    (*target, Options { warps, stages, ..Options::default() })
}
