//! Where a tile's elements lie in shared memory.
//!
//! The power-of-two part of a shape is one linear *atom*: each coordinate bit has an image, and an
//! element's byte offset is the XOR of its bits' images. Odd factors repeat the atom at integer strides,
//! and so do the panels of a matrix whose height has an odd factor.

use super::{Bit, LANE_BITS, Layout, moved};
use smallvec::SmallVec;
use tile_ir::Shape;

/// Shared memory serves 32 banks of 4 bytes at once.
pub const BANK_ROW_BYTES: usize = 128;
const BANK_BYTES: usize = 4;
/// The widest access of one thread, and a row of an `ldmatrix` matrix.
pub const VECTOR_BYTES: usize = 16;
/// The hardware swizzles by address, and its widest pattern repeats after eight rows of banks.
pub const SWIZZLE_ALIGN_BYTES: usize = 8 * BANK_ROW_BYTES;

/// The width of the panels into which a row of this many elements is cut.
pub fn panel_bytes(row_len: usize, elem_bytes: usize) -> usize {
    (elem_bytes << row_len.trailing_zeros()).min(BANK_ROW_BYTES)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedLayout {
    /// Per axis, the image of each bit.
    images: Vec<SmallVec<[usize; 8]>>,
    /// Per axis, the distance between repeats of the atom.
    strides_bytes: Shape,
    pub bytes: usize,
    /// Wider accesses than this may meet in a bank.
    pub vector_bytes: usize,
}

impl SharedLayout {
    /// Bits without an image are left out of the atom, so positions that differ in them coincide.
    fn new(
        shape: &[usize],
        elem_bytes: usize,
        images: &[(Bit, usize)],
        vector_bytes: usize,
    ) -> SharedLayout {
        let image =
            |bit| images.iter().find(|(other, _)| *other == bit).map_or(0, |(_, image)| *image);
        let mut bytes = elem_bytes << images.len();
        let mut strides_bytes = Shape::from(shape);
        for (stride, side) in strides_bytes.iter_mut().zip(shape).rev() {
            *stride = bytes;
            bytes *= side >> side.trailing_zeros();
        }
        let images =
            (0..shape.len()).map(|axis| Bit::of_axis(shape, axis).map(image).collect()).collect();
        SharedLayout { images, strides_bytes, bytes, vector_bytes }
    }

    /// Rows along `inner`, cut into panels of up to 128 bytes, with the swizzle that tensor cores
    /// and TMA use. Eight rows of one 16-byte column lie in different banks.
    pub fn panels(shape: &[usize], elem_bytes: usize, inner: usize) -> SharedLayout {
        let panel_len = panel_bytes(shape[inner], elem_bytes) / elem_bytes;
        if shape.len() == 2 && !shape[1 - inner].is_power_of_two() && shape[inner] > panel_len {
            // `wgmma` and TMA need all the rows of a panel at one pitch.
            let mut layout =
                SharedLayout::panels(&moved(shape, inner, panel_len), elem_bytes, inner);
            layout.strides_bytes[inner] = layout.bytes;
            layout.bytes *= shape[inner] / panel_len;
            return layout;
        }
        let row: Vec<Bit> = Bit::of_axis(shape, inner).collect();
        let (within, across) =
            row.split_at(row.len().min((BANK_ROW_BYTES / elem_bytes).ilog2() as usize));
        let swizzled = (elem_bytes << within.len()).saturating_sub(VECTOR_BYTES);
        let rows = Bit::all(shape).into_iter().filter(|bit| bit.axis != inner);
        let order = within.iter().copied().chain(rows).chain(across.iter().copied());
        let image = |offset: usize| offset ^ (offset >> 3 & swizzled);
        let images: Vec<_> =
            order.enumerate().map(|(place, bit)| (bit, image(elem_bytes << place))).collect();
        SharedLayout::new(shape, elem_bytes, &images, VECTOR_BYTES)
    }

    /// A layout that `writer` fills and `reader` empties without bank conflicts, in at most
    /// `budget_bytes` if it can. Also gives the bits that it leaves out to get there: both sides
    /// hold those in registers, and exchange one combination of them per round.
    pub fn exchange(
        shape: &[usize],
        elem_bytes: usize,
        [writer, reader]: [&Layout; 2],
        budget_bytes: usize,
    ) -> (SharedLayout, Vec<Bit>) {
        let mut rest = Bit::all(shape);
        let mut common: Vec<Bit> = rest
            .iter()
            .copied()
            .filter(|&bit| writer.is_local(bit) && reader.is_local(bit))
            .collect();
        common.sort_by_key(|bit| bit.bit);
        let mut spare =
            common.split_off(common.len().min((VECTOR_BYTES / elem_bytes).ilog2() as usize));
        let total_bytes = shape.iter().product::<usize>() * elem_bytes;
        let excess = total_bytes.div_ceil(budget_bytes).next_power_of_two().ilog2() as usize;
        let rounds = spare.split_off(spare.len().saturating_sub(excess));
        rest.retain(|bit| !common.contains(bit) && !rounds.contains(bit));

        // What shares a bank word cannot conflict, so fill the word with any bits.
        let mut low = common;
        while elem_bytes << low.len() < BANK_BYTES && !rest.is_empty() {
            low.push(rest.remove(0));
        }
        let vector_bytes = elem_bytes << low.len();
        let bank_bits = ((BANK_ROW_BYTES / vector_bytes).ilog2() as usize).min(LANE_BITS);
        let served =
            |layout: &Layout, bit: &Bit| layout.position(*bit).is_some_and(|lane| lane < bank_bits);
        let class = |wanted| {
            rest.iter()
                .copied()
                .filter(move |bit| [served(writer, bit), served(reader, bit)] == wanted)
        };

        // A bit above the banks must change no lane that is served with it. The XOR of one lane bit
        // that only the writer has and one that only the reader has does as well as that.
        let unused = class([false, false]).map(|bit| (bit, None));
        let pairs = class([false, true]).zip(class([true, false]).map(Some));
        let mut high: Vec<(Bit, Option<Bit>)> = unused.chain(pairs).collect();
        high.truncate(rest.len().saturating_sub(bank_bits));
        low.extend(rest.iter().filter(|&&bit| high.iter().all(|(other, _)| *other != bit)));

        let image = |bit| {
            low.iter().position(|&other| Some(other) == bit).map_or(0, |place| elem_bytes << place)
        };
        let mut images: Vec<_> = low.iter().map(|&bit| (bit, image(Some(bit)))).collect();
        for (bit, partner) in high {
            images.push((bit, (elem_bytes << images.len()) ^ image(partner)));
        }
        (SharedLayout::new(shape, elem_bytes, &images, vector_bytes), rounds)
    }

    /// For the result of `Permute(order)`.
    pub fn permuted(&self, order: &[usize]) -> SharedLayout {
        let images = order.iter().map(|&axis| self.images[axis].clone()).collect();
        SharedLayout {
            images,
            strides_bytes: order.iter().map(|&axis| self.strides_bytes[axis]).collect(),
            ..*self
        }
    }

    /// What a bit within the atom flips in an offset. It is 0 for the others.
    pub fn image(&self, bit: Bit) -> usize {
        self.images[bit.axis].get(bit.bit as usize).copied().unwrap_or(0)
    }

    /// What a bit above the atom adds to an offset. It is 0 for the others.
    pub fn step_bytes(&self, bit: Bit) -> usize {
        let above = (bit.bit as usize).checked_sub(self.images[bit.axis].len());
        above.map_or(0, |above| self.strides_bytes[bit.axis] << above)
    }

    /// A position's offset within its atom, and the atom's offset.
    pub fn offset(&self, coord: &[usize]) -> (usize, usize) {
        let (mut within, mut atom) = (0, 0);
        for ((images, stride), position) in self.images.iter().zip(&self.strides_bytes).zip(coord) {
            within ^= images
                .iter()
                .enumerate()
                .filter(|(bit, _)| position >> bit & 1 == 1)
                .fold(0, |xor, (_, image)| xor ^ image);
            atom += (position >> images.len()) * stride;
        }
        (within, atom)
    }

    /// The bits whose images are one element, two, four and so on, and that no other image touches:
    /// elements that differ only in a prefix of them are adjacent and in order, in at most 16 bytes.
    pub fn run(&self, shape: &[usize], elem_bytes: usize) -> Vec<Bit> {
        let images = || self.images.iter().flatten();
        let bits = Bit::all(shape);
        let alone = |offset: usize| {
            let bit = bits.iter().copied().find(|&bit| self.image(bit) == offset)?;
            (images().filter(|&&image| image & offset != 0).count() == 1).then_some(bit)
        };
        (elem_bytes.ilog2()..VECTOR_BYTES.ilog2()).map_while(|place| alone(1 << place)).collect()
    }
}
