//! The distinct strings of a column. They stay on the host, and the device holds each row's code.

use arrow_array::{Array, LargeStringArray};
use rayon::slice::ParallelSliceMut;
use std::sync::{Arc, LazyLock};

/// The strings are sorted by their bytes, so codes compare as they do.
#[derive(Clone)]
pub struct Dictionary(pub Arc<LargeStringArray>);

impl Default for Dictionary {
    fn default() -> Dictionary {
        static EMPTY: LazyLock<Dictionary> = LazyLock::new(|| Dictionary::new([]).0);
        EMPTY.clone()
    }
}

impl Dictionary {
    /// Takes strings in any order and with repeats, and also gives the code of each.
    pub fn new<'a>(strings: impl IntoIterator<Item = &'a str>) -> (Dictionary, Vec<i32>) {
        let mut sorted = Vec::from_iter(strings.into_iter().zip(0usize..));
        sorted.par_sort_unstable();
        let (mut codes, runs) = (vec![0; sorted.len()], || sorted.chunk_by(|a, b| a.0 == b.0));
        for (run, code) in runs().zip(0..) {
            run.iter().for_each(|&(_, at)| codes[at] = code);
        }
        let distinct = Vec::from_iter(runs().map(|run| run[0].0));
        (Dictionary(Arc::new(distinct.into())), codes)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|code| self.0.value(code))
    }

    pub fn is_same(&self, other: &Dictionary) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Twice the number of lesser strings, plus 1 if it has this one.
    pub fn rank(&self, string: &str) -> i64 {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.0.value(middle) < string { low = middle + 1 } else { high = middle }
        }
        2 * low as i64 + i64::from(low < self.len() && self.0.value(low) == string)
    }
}
