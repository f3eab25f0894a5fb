//! Lennard-Jones atoms in a periodic cube, in reduced units. Vectors have a row for each direction.

use tile::prelude::*;

/// The distance at which the force and the potential are shifted to zero.
pub const CUTOFF: f32 = 2.5;

/// The first half of velocity Verlet: half a kick, then a move. It also finds each atom's cell, of
/// `cells` along each side.
#[tile::jit(B = 512)]
pub fn kick_and_move<N: Dim, const B: usize>(
    position: &mut Tensor<f32, shape![3, N]>,
    velocity: &mut Tensor<f32, shape![3, N]>,
    force: &Tensor<f32, shape![3, N]>,
    cell: &mut Tensor<u32, (N,)>,
    dt: f32,
    side: f32,
    cells: u32,
) {
    let (n, mut index) = (N::program_tile::<B>(0), zeros::<u32, (B,)>());
    for axis in unroll(0..3) {
        let v = velocity.load((axis, n)) + 0.5 * dt * force.load((axis, n));
        let x = position.load((axis, n)) + dt * v;
        let x = x - side * (x / side).floor();
        velocity.store((axis, n), v);
        position.store((axis, n), x);
        index = index * cells + (x / side * cells as f32).cast::<u32>().min(cells - 1);
    }
    cell.store(n, index);
}

/// The second half of velocity Verlet. It also gives each atom's kinetic energy.
#[tile::jit(B = 512)]
pub fn kick<N: Dim, const B: usize>(
    velocity: &mut Tensor<f32, shape![3, N]>,
    force: &Tensor<f32, shape![3, N]>,
    kinetic: &mut Tensor<f32, (N,)>,
    dt: f32,
) {
    let n = N::program_tile::<B>(0);
    let v = velocity.load((.., n)) + 0.5 * dt * force.load((.., n));
    velocity.store((.., n), v);
    kinetic.store(n, 0.5 * (v * v).sum::<0>().squeeze::<0>());
}

/// The force on each atom, and its half of the potential energy of its pairs.
///
/// Cell `c` holds the atoms `order[starts[c]..starts[c + 1]]`. A program takes one cell, and walks the
/// atoms of the 27 around it as one list. There are at least three cells along a side, and each is at
/// least as wide as the cutoff.
#[tile::jit(grid = cells * cells * cells, BI = 16, BJ = 128)]
pub fn forces<N: Dim, const BI: usize, const BJ: usize>(
    position: &Tensor<f32, shape![3, N]>,
    order: &[i64],
    starts: &[i64],
    force: &mut Tensor<f32, shape![3, N]>,
    potential: &mut Tensor<f32, (N,)>,
    side: f32,
    cells: usize,
) {
    let (own, around) = (program_id(0), arange::<32>());
    let home = [own / cells / cells, own / cells % cells, own % cells];
    let mut near = around.zeros_like();
    for (at, step) in home.into_iter().zip([around / 9, around / 3 % 3, around % 3]) {
        near = near * cells + (at + step + cells - 1) % cells;
    }
    let first = starts.load(near).cast::<i32>();
    let count = (around < 27).select(starts.load(near + 1).cast::<i32>() - first, 0);
    let ends = count.cumsum::<0>();
    let (begins, total) = (ends - count, count.sum::<0>());
    let centre = home.map(|at| (at as f32 + 0.5) * side / cells as f32);

    let edge = CUTOFF.powi(-6);
    let (edge_energy, edge_force) =
        (4.0 * edge * (edge - 1.0), edge * (48.0 * edge - 24.0) / CUTOFF);
    let stop = starts.load(own + 1);
    for start in (starts.load(own)..stop).step_by(BI) {
        let slot = start + arange::<BI>();
        let i = order.load(slot).cast::<i32>();
        let here = [0, 1, 2].map(|axis| position.load((axis, i)).col());
        let (mut sums, mut energy) = ([zeros::<f32, (BI, One)>(); 3], zeros::<f32, (BI, One)>());
        for start in (0..total).step_by(BJ) {
            let place = (start + arange::<BJ>()).cast::<i32>();
            let is_in = (place.row() >= begins.col()) & (place.row() < ends.col());
            let skip = is_in.select((first - begins).col(), 0).sum::<0>().squeeze::<0>();
            let j = order.load(place + skip).cast::<i32>();
            let d = [0, 1, 2].map(|axis| {
                // Of an atom's periodic images, the one that is nearest to this cell.
                let x = position.load((axis, j));
                here[axis] - (x - side * ((x - centre[axis]) / side).round_ties_even()).row()
            });
            let square = d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
            let is_pair = (square < CUTOFF * CUTOFF) & (i.col() != j.row()) & (place < total).row();
            let (r, inverse) = (square.sqrt(), 1.0 / square);
            let sixth = inverse * inverse * inverse;
            let push =
                is_pair.select((sixth * (48.0 * sixth - 24.0) - edge_force * r) * inverse, 0.0);
            let pair = 4.0 * sixth * (sixth - 1.0) + edge_force * (r - CUTOFF) - edge_energy;
            energy += is_pair.select(pair, 0.0).sum::<1>();
            for axis in unroll(0..3) {
                sums[axis] += (push * d[axis]).sum::<1>();
            }
        }
        for axis in unroll(0..3) {
            force.store((axis, i.when(slot < stop)), sums[axis].squeeze::<1>());
        }
        potential.store(i.when(slot < stop), 0.5 * energy.squeeze::<1>());
    }
}
