//! Statements that move a tile's elements.

use super::Generator;
use tile_ir::*;

impl Generator {
    pub(super) fn rearrange(&mut self) {
        let x = self.tile();
        let (elem, shape) = (self.elem_of(x), self.shape_of(x));
        let (axis, count) = (self.rng.usize(..shape.len()), shape.iter().product::<usize>());
        let side = shape[axis];
        // The same shape with another side on that axis.
        let mut other = shape.clone();
        other[axis] = if self.one_in(2) {
            side
        } else {
            self.side().min((self.max_elements * side / count).max(1))
        };
        let (op, args) = match self.rng.u8(..14) {
            11..13 => {
                let most = self.pick(&[2, 8, 40]);
                let (bins, line) = (self.rng.usize(1..=most), Shape::from_elem(count, 1));
                let first = self.exactly(ElemType::I32, &Shape::from_elem(bins, 1));
                let index = self.gathered(&line, bins as i64);
                let index = self.b.broadcast(index, &line);
                if self.one_in(2) {
                    (Op::Tickets, vec![first, index])
                } else {
                    let values = self.exactly(ElemType::I32, &line);
                    (Op::Scatter { axis: 0, add: true }, vec![first, index, values])
                }
            }
            0 => {
                let mut narrow = shape.clone();
                if shape.len() < 4 {
                    narrow.insert(self.rng.usize(..=shape.len()), 1);
                }
                let x = self.b.reshape(x, &narrow);
                (Op::Broadcast(self.widened(x)), vec![x])
            }
            1..3 => (Op::Reshape(self.factors(count)), vec![x]),
            3..6 if shape.len() > 1 => {
                let mut order: Shape = (0..shape.len()).collect();
                while order.is_sorted() {
                    self.rng.shuffle(&mut order);
                }
                (Op::Permute(order), vec![x])
            }
            3..8 => {
                let any = self.rng.usize(1..=side);
                let len =
                    self.pick(&[1, side.div_ceil(2), side.div_ceil(2), side.div_ceil(4), any]);
                let start = if self.one_in(3) {
                    self.rng.usize(..=side - len)
                } else {
                    self.rng.usize(..side / len) * len
                };
                (Op::Slice { axis, start, len }, vec![x])
            }
            8 if count <= self.max_elements => {
                let mut args = vec![x, self.exactly(elem, &other)];
                self.rng.shuffle(&mut args);
                (Op::Concat { axis }, args)
            }
            9 if self.one_in(2) => {
                // A butterfly, as in a sorting network.
                let (positions, bit) =
                    (self.b.positions(&shape, axis), self.rng.u32(..=side.ilog2()));
                let flipped = self.pick(&[1 << bit, (1 << bit) - 1]);
                (Op::Gather { axis }, vec![x, self.with(BinaryOp::Xor, positions, flipped)])
            }
            8..11 => {
                let index = self.any_index(&other, axis);
                let mut sides = self.shape_of(index);
                sides.resize(other.len(), 1);
                sides[axis] = other[axis];
                (Op::Gather { axis }, vec![x, self.b.broadcast(index, &sides)])
            }
            _ if self.one_in(2) => {
                let (index, start) = (self.shuffled(&other, axis), self.start(side));
                let index = self.b.binary(BinaryOp::Add, index, start);
                (
                    Op::Scatter { axis, add: false },
                    vec![x, self.b.broadcast(index, &other), self.exactly(elem, &other)],
                )
            }
            _ => {
                let (elem, index) =
                    (self.elem(|elem| elem.bytes() >= 4), self.gathered(&other, side as i64));
                let (base, values) = match elem.is_float() {
                    true => (self.small(x, elem), self.small_tile(elem, &other)),
                    false => (self.b.cast(x, elem), self.exactly(elem, &other)),
                };
                (
                    Op::Scatter { axis, add: true },
                    vec![base, self.b.broadcast(index, &other), values],
                )
            }
        };
        self.emit(op, &args, &[]);
    }

    /// A shape of up to four axes with this many elements.
    fn factors(&mut self, mut count: usize) -> Shape {
        let mut shape = Shape::new();
        for _ in 0..self.pick(&[0, 1, 1, 1, 2, 3]) {
            let divisors: Vec<usize> =
                (1..=count).filter(|&side| count.is_multiple_of(side)).collect();
            shape.push(self.pick(&divisors));
            count /= shape[shape.len() - 1];
        }
        shape.push(count);
        shape
    }
}
