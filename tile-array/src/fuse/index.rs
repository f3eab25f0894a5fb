//! Indices as affine functions of a kernel's loop variables, and stored elements seen through views.

use crate::graph::{Shape, Stride};
use smallvec::SmallVec;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    pub constant: i64,
    /// Each variable, in rising order, with its factor.
    pub terms: SmallVec<[(usize, i64); 2]>,
}

/// One for each axis.
pub type Index = SmallVec<[Affine; 4]>;

impl Affine {
    pub fn variable(var: usize) -> Affine {
        Affine { constant: 0, terms: [(var, 1)].into_iter().collect() }
    }

    pub fn add(&mut self, other: &Affine, times: i64) {
        self.constant += other.constant * times;
        for &(var, by) in other.terms.iter().filter(|_| times != 0) {
            match self.terms.binary_search_by_key(&var, |term| term.0) {
                Ok(at) => self.terms[at].1 += by * times,
                Err(at) => self.terms.insert(at, (var, by * times)),
            }
        }
    }

    pub fn through(&self, Stride { start, step }: Stride) -> Affine {
        let mut moved = Affine { constant: start, ..Affine::default() };
        moved.add(self, step);
        moved
    }

    /// Whether it lies in an axis for all values of the variables.
    pub fn fits(&self, extent: usize, extents: &[usize]) -> bool {
        let reach = self.terms.iter().map(|&(var, by)| by * (extents[var] as i64 - 1));
        let (least, most) = reach.fold((self.constant, self.constant), |(least, most), it| {
            (least + it.min(0), most + it.max(0))
        });
        least >= 0 && most < extent as i64
    }
}

pub fn dense_strides(shape: &[usize]) -> SmallVec<[i64; 4]> {
    (1..=shape.len()).map(|after| shape[after..].iter().product::<usize>() as i64).collect()
}

pub fn weighted(index: &[Affine], strides: &[i64]) -> Affine {
    let mut sum = Affine::default();
    index.iter().zip(strides).for_each(|(index, &stride)| sum.add(index, stride));
    sum
}

/// Why an index does not pass through a reshape.
pub enum Misfit {
    /// It would, if this variable were two, of which the inner has this extent.
    Split(usize, usize),
    Irregular,
}

/// The same element's index in another shape.
pub fn reshaped(
    index: &[Affine],
    from: &[usize],
    to: &[usize],
    extents: &[usize],
) -> Result<Index, Misfit> {
    let (flat, strides) = (weighted(index, &dense_strides(from)), dense_strides(to));
    let (mut found, mut rest) = (Index::from_elem(Affine::default(), to.len()), flat.constant);
    for (axis, &stride) in strides.iter().enumerate().filter(|&(axis, _)| to[axis] > 1) {
        (found[axis].constant, rest) = (rest.div_euclid(stride), rest.rem_euclid(stride));
    }
    for &(var, by) in &flat.terms {
        let axis = (0..to.len())
            .find(|&axis| to[axis] > 1 && by % strides[axis] == 0)
            .ok_or(Misfit::Irregular)?;
        let (step, len) = (by / strides[axis], to[axis]);
        let inner = len / (step.unsigned_abs() as usize).max(1);
        if inner > 1
            && inner * step.unsigned_abs() as usize == len
            && extents[var] > inner
            && extents[var].is_multiple_of(inner)
        {
            return Err(Misfit::Split(var, inner));
        }
        found[axis].add(&Affine::variable(var), step);
    }
    let fits = found.iter().zip(to).all(|(index, &extent)| index.fits(extent, extents));
    if fits { Ok(found) } else { Err(Misfit::Irregular) }
}

/// Some elements of an entry that is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub source: usize,
    pub offset: i64,
    pub shape: Shape,
    pub strides: SmallVec<[i64; 4]>,
}

impl Layout {
    pub fn dense(source: usize, shape: &[usize]) -> Layout {
        Layout { source, offset: 0, shape: shape.into(), strides: dense_strides(shape) }
    }

    pub fn is_dense(&self) -> bool {
        let dense = dense_strides(&self.shape);
        (0..self.shape.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense[axis])
    }

    pub fn with_strides(&self, shape: &[usize], strides: impl IntoIterator<Item = i64>) -> Layout {
        Layout { shape: shape.into(), strides: strides.into_iter().collect(), ..*self }
    }

    /// None, if an axis of the new shape would not be evenly spaced.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let index =
            Index::from_iter(shape.iter().enumerate().map(|(axis, &len)| {
                if len > 1 { Affine::variable(axis) } else { Affine::default() }
            }));
        let mut runs = Vec::<(usize, i64)>::new();
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|axis| *axis.0 > 1) {
            match runs.last_mut() {
                Some(run) if run.1 == stride * len as i64 => *run = (run.0 * len, stride),
                _ => runs.push((len, stride)),
            }
        }
        let (lens, strides): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let flat = weighted(&reshaped(&index, shape, &lens, shape).ok()?, &strides);
        let stride = |axis| flat.terms.iter().find(|term| term.0 == axis).map_or(0, |term| term.1);
        Some(self.with_strides(shape, (0..shape.len()).map(stride)))
    }
}
