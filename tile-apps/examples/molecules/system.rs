//! The atoms on the device, and one step of their motion.

use crate::kernels::{CUTOFF, forces, kick, kick_and_move};
use tile::Result;
use tile::prelude::*;
use tile_kernels::algorithm::{argsort, lower_bound};
use tile_kernels::array::{fill_normal, reduce_axis};
use tile_kernels::{Map, Sum};

pub struct System<'a> {
    dev: &'a Device,
    /// The side of the cube, and the cells along it.
    pub side: f32,
    cells: usize,
    pub position: Array<f32, 2>,
    velocity: Array<f32, 2>,
    pub force: Array<f32, 2>,
    /// Each atom's kinetic energy, then its potential energy.
    energy: Array<f32, 2>,
    lists: CellLists,
}

/// The atoms in the order of their cells. They come from a stable sort, so a run can be repeated.
struct CellLists {
    /// Each atom's cell, and the same sorted.
    cell: Array<u32, 1>,
    sorted: Array<u32, 1>,
    order: Array<i64, 1>,
    /// The number of each cell and of one more, and where its atoms start in `order`.
    numbers: Array<u32, 1>,
    starts: Array<i64, 1>,
}

impl CellLists {
    fn new(dev: &Device, atoms: usize, cells: usize) -> Result<CellLists> {
        Ok(CellLists {
            cell: dev.zeros([atoms])?,
            sorted: dev.zeros([atoms])?,
            order: dev.zeros([atoms])?,
            numbers: dev.upload(&Vec::from_iter(0..=cells as u32), [cells + 1])?,
            starts: dev.zeros([cells + 1])?,
        })
    }

    fn rebuild(&mut self, dev: &Device) -> Result<()> {
        argsort(dev, &self.cell, Order::Ascending, &mut self.sorted, &mut self.order)?;
        lower_bound(dev, &self.sorted, &self.numbers, &mut self.starts)
    }
}

impl<'a> System<'a> {
    /// A face-centred cubic crystal of `lattice`³ unit cells, with random velocities and no momentum.
    pub fn new(
        dev: &'a Device,
        lattice: usize,
        side: f32,
        temperature: f32,
        seed: u64,
    ) -> Result<Self> {
        let (atoms, cells) = (4 * lattice.pow(3), (side / CUTOFF) as usize);
        let coordinate = |at: usize| {
            let (axis, site, unit) = (at / atoms, at % 4, at % atoms / 4);
            let offset = if site == 3 || site == axis { 0.25 } else { 0.75 };
            ((unit / lattice.pow(axis as u32) % lattice) as f32 + offset) * side / lattice as f32
        };
        let mut velocity = dev.zeros([3, atoms])?;
        fill_normal::<f32, 2>(dev, seed, 0.0, temperature.sqrt().into(), &mut velocity)?;
        let mut speeds = velocity.to_vec()?;
        for row in speeds.chunks_mut(atoms) {
            let mean = row.iter().map(|&v| f64::from(v)).sum::<f64>() / atoms as f64;
            row.iter_mut().for_each(|v| *v -= mean as f32);
        }
        velocity.copy_from(&speeds)?;
        let mut system = System {
            dev,
            side,
            cells,
            position: dev.upload(&Vec::from_iter((0..3 * atoms).map(coordinate)), [3, atoms])?,
            velocity,
            force: dev.zeros([3, atoms])?,
            energy: dev.zeros([2, atoms])?,
            lists: CellLists::new(dev, atoms, cells.pow(3))?,
        };
        // No time passes, but the forces and the energies are found.
        system.step(0.0)?;
        Ok(system)
    }

    /// One step of velocity Verlet.
    pub fn step(&mut self, dt: f32) -> Result<()> {
        let System { dev, side, cells, position, velocity, force, energy, lists } = self;
        kick_and_move(position, velocity, force, &mut lists.cell, dt, *side, *cells as u32)
            .launch(dev)?;
        lists.rebuild(dev)?;
        let mut potential = energy.index_axis_mut(0, 1);
        forces(position, &lists.order, &lists.starts, force, &mut potential, *side, *cells)
            .launch(dev)?;
        kick(velocity, force, &mut energy.index_axis_mut(0, 0), dt).launch(dev)
    }

    /// The kinetic and the potential energy of an average atom.
    pub fn energies(&self) -> Result<[f64; 2]> {
        let mut sums = self.dev.zeros([2])?;
        reduce_axis(self.dev, self.energy.cast::<f64>(), 1, Sum, &mut sums)?;
        let sums = sums.to_vec()?;
        Ok([0, 1].map(|at| sums[at] / self.energy.shape()[1] as f64))
    }
}
