//! Minimises a smooth function on the host, by L-BFGS with a backtracking search.

use nalgebra::DVector;
use std::collections::VecDeque;
use tile::Result;

type Vector = DVector<f64>;

/// The steps that it remembers.
const MEMORY: usize = 20;
const MAX_HALVINGS: usize = 50;

/// The direction of descent, from earlier steps and the changes of the slope over them.
fn direction(slope: &Vector, history: &VecDeque<(Vector, Vector)>) -> Vector {
    let (mut direction, mut shares) = (-slope, Vec::new());
    for (step, change) in history.iter().rev() {
        shares.push(step.dot(&direction) / step.dot(change));
        direction -= change * shares[shares.len() - 1];
    }
    direction *=
        history.back().map_or(1.0, |(step, change)| step.dot(change) / change.norm_squared());
    for ((step, change), share) in history.iter().zip(shares.iter().rev()) {
        direction += step * (share - change.dot(&direction) / step.dot(change));
    }
    direction
}

/// `f` gives a value and a slope. It starts at zeros, and gives the point where no slope exceeds the tolerance or where
/// rounding hides any further gain, with the steps to there. It gives none if they are too few.
pub fn minimise(
    len: usize,
    tolerance: f64,
    max_steps: usize,
    f: impl Fn(&Vector) -> Result<(f64, Vector)>,
) -> Result<Option<(Vector, usize)>> {
    let (mut point, mut history) = (Vector::zeros(len), VecDeque::new());
    let (mut value, mut slope) = f(&point)?;
    for steps in 0..=max_steps {
        let (mut step, mut found) = (direction(&slope, &history), None);
        for _ in 0..if slope.amax() > tolerance { MAX_HALVINGS } else { 0 } {
            found = Some(f(&(&point + &step))?).filter(|it| it.0 < value + 1e-4 * slope.dot(&step));
            if found.is_some() {
                break;
            }
            step /= 2.0;
        }
        let Some((next_value, next_slope)) = found else { return Ok(Some((point, steps))) };
        let change = &next_slope - &slope;
        (point, value, slope) = (point + &step, next_value, next_slope);
        if step.dot(&change) > 0.0 {
            history.push_back((step, change));
        }
        if history.len() > MEMORY {
            history.pop_front();
        }
    }
    Ok(None)
}
