//! The state of a run: its steps, the check of its gradients, and samples of its model.

use crate::kernels::{adamw, draw_batch, draw_character, end_step};
use crate::network::Network;
use crate::parameters::{Layout, Slot};
use tile::Result;
use tile::prelude::*;
use tile_kernels::array::fill_normal;

pub struct Plan {
    /// The positions of a sequence, and the sequences of a batch.
    pub shape: [usize; 2],
    pub steps: usize,
    pub rate: f32,
    pub seed: u64,
}

pub struct Trainer<'a> {
    dev: &'a Device,
    layout: &'a Layout,
    plan: Plan,
    network: Network<'a>,
    text: Array<i32, 1>,
    pub weights: Array<f32, 1>,
    pub gradients: Array<f32, 1>,
    moments: Array<f32, 2>,
    step: Array<i32, 1>,
    /// Each step's mean loss.
    pub history: Array<f32, 1>,
}

impl<'a> Trainer<'a> {
    pub fn new(dev: &'a Device, layout: &'a Layout, text: &[i32], plan: Plan) -> Result<Self> {
        let mut weights = dev.zeros([layout.len])?;
        for (slot, stream) in layout.slots().zip(1..) {
            let (mean, spread) = match slot.shape[0] {
                1 => (1.0, 0.0),
                _ if slot.range == layout.table.range => (0.0, 0.5),
                inputs => (0.0, 0.5 / (inputs as f64).sqrt()),
            };
            fill_normal(
                dev,
                plan.seed ^ stream << 32,
                mean,
                spread,
                &mut slot.of_mut(&mut weights)?,
            )?;
        }
        Ok(Trainer {
            dev,
            layout,
            network: Network::new(dev, layout, plan.shape)?,
            text: dev.upload(text, [text.len()])?,
            weights,
            gradients: dev.zeros([layout.len])?,
            moments: dev.zeros([2, layout.len])?,
            step: dev.zeros([1])?,
            history: dev.zeros([plan.steps])?,
            plan,
        })
    }

    /// Draws this step's batch, and finds its gradients.
    pub fn differentiate(&mut self) -> Result<()> {
        let Network { inputs, labels, .. } = &mut self.network;
        draw_batch(&self.text, &self.step, inputs, labels, self.plan.seed).launch(self.dev)?;
        self.network.forward(&self.weights)?;
        self.network.backward(&self.weights, &mut self.gradients)
    }

    pub fn step(&mut self) -> Result<()> {
        self.differentiate()?;
        let Trainer { dev, layout, plan, weights, gradients, moments, step, history, .. } = self;
        adamw(weights, gradients, moments, step, plan.steps as f32, plan.rate, layout.gains)
            .launch(dev)?;
        end_step(&self.network.losses, history, step).launch(dev)
    }

    /// How far a tensor's gradient is from a central difference of the loss in a random direction, as
    /// a share of the gradient's length. Call `differentiate` first.
    pub fn gradient_error(&mut self, slot: &Slot, seed: u64) -> Result<f64> {
        // A step of this length stands well above the rounding of the loss, and well below its curves.
        const STEP: f64 = 0.02;
        // A gradient that is shorter than this drowns in that rounding.
        const FAINT: f64 = 1e-3;
        let (len, mut shifts) = (slot.range.len(), self.dev.zeros(slot.shape)?);
        let spread = STEP / (len as f64).sqrt();
        fill_normal::<f32, 2>(self.dev, seed, 0.0, spread, &mut shifts)?;
        let (shifts, middle) = (shifts.to_vec()?, slot.of(&self.weights)?.to_vec()?);
        let mut rise = 0.0;
        for sign in [1.0, -1.0] {
            let moved = Vec::from_iter(middle.iter().zip(&shifts).map(|(x, by)| x + sign * by));
            slot.of_mut(&mut self.weights)?.copy_from(&moved)?;
            self.network.forward(&self.weights)?;
            let losses = self.network.losses.to_vec()?;
            rise += losses.iter().map(|&loss| f64::from(sign * loss)).sum::<f64>()
                / losses.len() as f64;
        }
        slot.of_mut(&mut self.weights)?.copy_from(&middle)?;

        let gradient = slot.of(&self.gradients)?.to_vec()?;
        let along = |other: &[f32]| {
            gradient.iter().zip(other).map(|(&a, &b)| f64::from(a * b)).sum::<f64>()
        };
        let length = along(&gradient).sqrt().max(FAINT);
        Ok((rise / 2.0 - along(&shifts)).abs() / (spread * length))
    }

    /// `count` tokens, drawn one by one after `first`.
    pub fn sample(&self, first: i32, count: usize, temperature: f32) -> Result<Vec<i32>> {
        let (dev, context) = (self.dev, self.plan.shape[0]);
        let mut network = Network::new(dev, self.layout, [context, 1])?;
        let mut text = dev.upload(&vec![first; count + context], [count + context])?;
        for at in 1..=count {
            let start = at.saturating_sub(context);
            network.inputs.copy_from(&text.slice(start..start + context).to_vec()?)?;
            network.forward(&self.weights)?;
            draw_character(
                &network.logits,
                at - start - 1,
                &mut text,
                at,
                temperature,
                !self.plan.seed,
            )
            .launch(dev)?;
        }
        text.slice(1..=count).to_vec()
    }
}
