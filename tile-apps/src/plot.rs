//! Plots of lines and dots, as SVG.

use anyhow::Result;
use plotters::prelude::*;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

const COLORS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];

/// One chart.
#[derive(Default)]
pub struct Plot<'a> {
    /// What stands above it.
    pub title: &'a str,
    /// The names of the horizontal and the vertical axis.
    pub axes: [&'a str; 2],
    /// Each line's name and points, which are finite.
    pub lines: Vec<(&'a str, Vec<(f64, f64)>)>,
    /// Points that no line joins.
    pub dots: Vec<(f64, f64)>,
}

impl Plot<'_> {
    /// A line's points, from their two coordinates.
    pub fn points(x: &[f32], y: &[f32]) -> Vec<(f64, f64)> {
        x.iter().zip(y).map(|(&x, &y)| (x.into(), y.into())).collect()
    }

    /// Writes charts one above another.
    pub fn save(plots: &[Plot], path: &Path) -> Result<()> {
        let mut svg = String::new();
        {
            let size = (800, 400 * plots.len() as u32);
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            for (plot, area) in plots.iter().zip(page.split_evenly((plots.len(), 1))) {
                plot.draw(&area)?;
            }
            page.present()?;
        }
        crate::replace(path, |file| Ok(file.write_all(svg.as_bytes())?))
    }

    /// What the points cover along one axis, with this share of room at each end.
    fn range(&self, axis: fn(&(f64, f64)) -> f64, room: f64) -> Range<f64> {
        let values =
            || self.lines.iter().flat_map(|(_, points)| points).chain(&self.dots).map(axis);
        let [low, high] = [f64::min, f64::max].map(|pick| values().reduce(pick).unwrap_or(0.0));
        let margin = if high > low { room * (high - low) } else { 1.0 };
        low - margin..high + margin
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Result<()> {
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, ("sans-serif", 22))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(76)
            .build_cartesian_2d(self.range(|at| at.0, 0.0), self.range(|at| at.1, 0.08))?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).label_style(("sans-serif", 16));
        mesh.x_label_formatter(&|x| format!("{x}"));
        mesh.x_desc(self.axes[0]).y_desc(self.axes[1]).draw()?;
        let shade = COLORS[1].mix(0.5).filled();
        chart.draw_series(self.dots.iter().map(|&dot| Circle::new(dot, 3, shade)))?;
        for ((name, points), color) in self.lines.iter().zip(COLORS.iter().cycle()) {
            let style = color.stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            line.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        if self.lines.len() > 1 {
            let mut legend = chart.configure_series_labels();
            legend.label_font(("sans-serif", 16)).background_style(WHITE.mix(0.8)).draw()?;
        }
        Ok(())
    }
}
