//! A launch's arguments as a device sees them: addresses and numbers, in the order of a signature.
//!
//! Their *facts* are the specialisation key: the alignments, unit strides and integer ranges that a
//! variant is compiled for.

use crate::backend::lists::Lists;
use crate::tensor::layout::Layout;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use tile_codegen::{Facts, IntFacts, TensorFacts};
use tile_ir::debug::Log;
use tile_ir::{Constant, ElemType, Id};

/// It borrows nothing, so whoever runs it must hold a claim on the memory.
#[derive(Clone, Default)]
pub(crate) struct Operands {
    pub(crate) dims: SmallVec<[usize; 32]>,
    pub(crate) tensors: SmallVec<[Tensor; 16]>,
    pub(crate) scalars: SmallVec<[Constant; 32]>,
    /// If there are lists, their places above hold stand-ins, which have their facts and no memory.
    pub(crate) lists: Option<Arc<Lists>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    /// The address of its buffer.
    pub(crate) base: u64,
    pub(crate) layout: Layout,
    pub(crate) elem: ElemType,
    pub(crate) mutable: bool,
    /// How many of its last axes have their extents in the kernel's signature.
    pub(crate) fixed_axes: u8,
}

/// A tensor by its position in the signature, and if that is a list, in the list.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) tensor: usize,
    pub(crate) member: Option<usize>,
}

impl Slot {
    /// What the user would call it, given the name of its parameter.
    pub(crate) fn name(self, param: &str) -> String {
        self.member.map_or_else(|| param.into(), |at| format!("{param}[{at}]"))
    }
}

impl Tensor {
    /// The log of a kernel that prints or asserts, in a buffer of its own.
    pub(crate) fn log(log: &Log, base: u64) -> Tensor {
        let layout = Layout::flat(0, log.words());
        Tensor { base, layout, elem: ElemType::U64, mutable: true, fixed_axes: 0 }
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
        let (extents, strides) = (self.layout.shape(), self.layout.strides());
        let facts = TensorFacts::of(self.address(), self.elem.bytes(), extents, strides);
        facts.with_records(self.fixed_axes.into(), extents, strides)
    }
}

impl Operands {
    /// Every tensor that has memory, which for a list is each member.
    pub(crate) fn memory(&self) -> impl Iterator<Item = (Slot, &Tensor)> {
        self.tensors.iter().enumerate().flat_map(|(tensor, own)| {
            let members = self.lists.as_ref().and_then(|lists| lists.members(tensor));
            let all = members.unwrap_or(std::slice::from_ref(own)).iter().enumerate();
            all.map(move |(at, each)| (Slot { tensor, member: members.map(|_| at) }, each))
        })
    }

    /// Moves a tensor's memory by this many bytes, which may wrap.
    pub(crate) fn shift(&mut self, slot: Slot, bytes: u64) {
        let member = self.lists.as_mut().zip(slot.member);
        let member =
            member.and_then(|(lists, at)| Arc::make_mut(lists).member_mut(slot.tensor, at));
        let tensor = member.unwrap_or(&mut self.tensors[slot.tensor]);
        tensor.base = tensor.base.wrapping_add(bytes);
    }

    #[inline]
    fn dim_facts(&self) -> impl Iterator<Item = IntFacts> {
        let len = self.lists.as_ref().map(|lists| lists.facts.len.index());
        // No length in a list counts as a multiple of anything, so that one variant serves all lists.
        let facts = move |(at, &extent)| IntFacts::of_extent(extent | usize::from(Some(at) == len));
        self.dims.iter().enumerate().map(facts)
    }

    #[inline]
    fn tensor_facts(&self) -> impl Iterator<Item = TensorFacts> {
        TensorFacts::related(self.tensors.iter().enumerate().map(|(at, tensor)| {
            let mut facts = tensor.facts();
            // Each member is misaligned in its own way, so such a list is like no other tensor.
            if facts.phase != 0 && self.lists.as_ref().is_some_and(|it| it.members(at).is_some()) {
                facts.phase = u32::MAX - at as u32;
            }
            facts
        }))
    }

    pub(crate) fn facts(&self) -> Facts {
        let lists = self.lists.as_ref().map(|lists| lists.facts.clone());
        let mut facts = Facts { lists, ..Facts::default() };
        for dim in self.dim_facts() {
            facts.dims.push(dim);
        }
        for tensor in self.tensor_facts() {
            facts.tensors.push(tensor);
        }
        for &scalar in &self.scalars {
            facts.scalars.push(IntFacts::of_scalar(scalar));
        }
        facts
    }

    /// Hashes all of [`Operands::facts`] that can differ for one kernel, without allocating.
    #[inline]
    pub(crate) fn hash_facts(&self, state: &mut impl Hasher) {
        self.dim_facts().for_each(|facts| facts.hash(state));
        self.tensor_facts().for_each(|facts| facts.hash(state));
        self.scalars.iter().for_each(|&scalar| IntFacts::of_scalar(scalar).hash(state));
    }
}
