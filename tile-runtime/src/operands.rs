//! A launch's arguments as a device sees them: addresses and numbers, in the order of a signature.

use crate::layout::Layout;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use tile_codegen::{Facts, IntFacts, TensorFacts};
use tile_ir::debug::Log;
use tile_ir::{Constant, ElemType};

/// It borrows nothing, so whoever runs it must hold a claim on the memory.
#[derive(Clone, Default)]
pub(crate) struct Operands {
    pub(crate) dims: SmallVec<[usize; 32]>,
    pub(crate) tensors: SmallVec<[Tensor; 16]>,
    pub(crate) scalars: SmallVec<[Constant; 32]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    /// The address of its buffer.
    pub(crate) base: u64,
    pub(crate) layout: Layout,
    pub(crate) elem: ElemType,
    pub(crate) mutable: bool,
}

impl Tensor {
    /// The log of a kernel that prints or asserts, in a buffer of its own.
    pub(crate) fn log(log: &Log, base: u64) -> Tensor {
        Tensor { base, layout: Layout::flat(0, log.words()), elem: ElemType::U64, mutable: true }
    }

    /// The address of an element of the buffer.
    #[inline]
    pub(crate) fn address_of(&self, element: usize) -> u64 {
        self.base.wrapping_add((element * self.elem.bytes()) as u64)
    }

    /// The address of its element 0.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address_of(self.layout.offset)
    }

    #[inline]
    pub(crate) fn facts(&self) -> TensorFacts {
        let layout = &self.layout;
        TensorFacts::of(self.address(), self.elem.bytes(), layout.shape(), layout.strides())
    }
}

impl Operands {
    pub(crate) fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        for &extent in &self.dims {
            facts.dims.push(IntFacts::of_extent(extent));
        }
        for tensor in TensorFacts::related(self.tensors.iter().map(Tensor::facts)) {
            facts.tensors.push(tensor);
        }
        for &scalar in &self.scalars {
            facts.scalars.push(IntFacts::of_scalar(scalar));
        }
        facts
    }

    /// Hashes all that [`Operands::facts`] holds, without allocating.
    #[inline]
    pub(crate) fn hash_facts(&self, state: &mut impl Hasher) {
        self.dims.iter().for_each(|&extent| IntFacts::of_extent(extent).hash(state));
        TensorFacts::related(self.tensors.iter().map(Tensor::facts))
            .for_each(|facts| facts.hash(state));
        self.scalars.iter().for_each(|&scalar| IntFacts::of_scalar(scalar).hash(state));
    }
}
