//! Strided views: which bytes of a region belong to a tensor.

/// The bytes of a strided tensor within a [`Region`](crate::Region).
#[derive(Clone, Debug)]
pub struct View {
    /// Offset of the lowest byte. It is wide so that no shape or stride can overflow it.
    start: i128,
    /// Length of each dense run of bytes; zero for an empty view.
    run_bytes: i128,
    /// The axes that repeat the run, by falling stride.
    axes: Vec<Axis>,
}

#[derive(Clone, Copy, Debug)]
struct Axis {
    extent: i128,
    stride_bytes: i128,
    /// Distance from the first byte of one slice along this axis to just past its last.
    slice_bytes: i128,
}

impl View {
    /// A view whose element `[0, 0, ..]` lies `offset_bytes` into the region.
    ///
    /// `axes` gives each axis as its extent and its stride in elements. Strides may be negative or
    /// zero, and in any order.
    pub fn new(
        offset_bytes: u64,
        element_bytes: u32,
        axes: impl IntoIterator<Item = (u64, i64)>,
    ) -> View {
        let mut view =
            View { start: offset_bytes.into(), run_bytes: element_bytes.into(), axes: Vec::new() };
        let mut sorted = Vec::new();
        for (extent, stride) in axes {
            let extent = i128::from(extent);
            let stride_bytes = i128::from(stride) * i128::from(element_bytes);
            if extent == 0 {
                view.run_bytes = 0;
            } else if extent > 1 && stride_bytes != 0 {
                view.start =
                    view.start.saturating_add((extent - 1).saturating_mul(stride_bytes).min(0));
                sorted.push((stride_bytes.abs(), extent));
            }
        }
        if view.run_bytes == 0 {
            return view;
        }
        sorted.sort_unstable();
        let mut span = view.run_bytes;
        for (stride_bytes, extent) in sorted {
            let slice_bytes = span;
            span = span.saturating_add((extent - 1).saturating_mul(stride_bytes));
            if view.axes.is_empty() && stride_bytes <= view.run_bytes {
                view.run_bytes = span;
            } else {
                view.axes.insert(0, Axis { extent, stride_bytes, slice_bytes });
            }
        }
        view
    }

    /// Whether all of the `len` bytes at `offset` in the region belong to elements.
    pub(crate) fn covers(&self, offset: u64, len: usize) -> bool {
        let mut at = i128::from(offset).saturating_sub(self.start);
        let end = at.saturating_add(len as i128);
        while at < end {
            match self.rest_of_run(&self.axes, at) {
                Some(bytes) => at += bytes,
                None => return false,
            }
        }
        true
    }

    /// The bytes from `at` to the end of a run that holds it. Slices along an axis may interleave,
    /// so more than one can be a candidate.
    fn rest_of_run(&self, axes: &[Axis], at: i128) -> Option<i128> {
        if at < 0 {
            return None;
        }
        let Some((axis, inner)) = axes.split_first() else {
            return (at < self.run_bytes).then(|| self.run_bytes - at);
        };
        let last = (at / axis.stride_bytes).min(axis.extent - 1);
        (0..=last)
            .rev()
            .map(|index| at - index * axis.stride_bytes)
            .take_while(|&within| within < axis.slice_bytes)
            .find_map(|within| self.rest_of_run(inner, within))
    }
}

#[cfg(test)]
mod tests {
    use super::View;

    #[test]
    fn membership_matches_enumeration() {
        let axes = || (0..4u64).flat_map(|extent| (-7..8i64).map(move |stride| (extent, stride)));
        for (rows, columns) in axes().flat_map(|rows| axes().map(move |columns| (rows, columns))) {
            let view = View::new(100, 2, [rows, columns]);
            let mut member = [false; 204];
            for row in 0..rows.0 as i64 {
                for column in 0..columns.0 as i64 {
                    let at = (100 + 2 * (row * rows.1 + column * columns.1)) as usize;
                    member[at..at + 2].fill(true);
                }
            }
            for (at, len) in (0..200).flat_map(|at| [(at, 1), (at, 4)]) {
                let expected = member[at..at + len].iter().all(|&is_member| is_member);
                assert_eq!(view.covers(at as u64, len), expected, "{rows:?} {columns:?} {at}");
            }
        }
    }

    #[test]
    fn extreme_axes_do_not_overflow() {
        let view = View::new(0, u32::MAX, [(u64::MAX, i64::MAX), (u64::MAX, i64::MAX)]);
        assert!(view.covers(0, 16));
        assert!(!view.covers(1 << 40, 16));
    }
}
