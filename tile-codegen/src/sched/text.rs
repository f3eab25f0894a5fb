//! The text form of the scheduled IR, which `docs/internals/scheduling.md` describes.
//!
//! Declarations come first, one to a line. Each partition then has its kernel in the tile IR's text
//! form, where `#3` names a layout.

use super::{
    Cluster, Filler, Layouts, Order, Partition, Pipeline, Plane, RegisterSplit, Scheduled,
};
use crate::layout::{LANE_BITS, Layout};
use std::fmt::{self, Display, Formatter};
use tile_ir::{Id, Kernel, Labels};

#[cfg(test)]
mod parse;
#[cfg(test)]
pub use parse::parse;

impl Display for Scheduled {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(Order { plane, outermost }) = self.order {
            let plane = match plane {
                Plane::Plain => "plain".into(),
                Plane::Banded(height) => format!("banded {height}"),
                Plane::Paired => "paired".into(),
                Plane::Uneven => "uneven".into(),
                Plane::Small => "small".into(),
            };
            writeln!(f, "persistent {plane} outermost {outermost}")?;
        }
        if let Some(Cluster { axis, multicast }) = &self.cluster {
            writeln!(f, "cluster axis {axis} multicast {multicast:?}")?;
        }
        if let Some(RegisterSplit { entry, producer, consumer }) = self.registers {
            writeln!(f, "registers entry {entry} producer {producer} consumer {consumer}")?;
        }
        if self.store_panels > 0 {
            writeln!(f, "store_panels {}", self.store_panels)?;
        }
        for (number, pipeline) in self.pipelines.iter().enumerate() {
            write_pipeline(f, number, pipeline)?;
        }
        if let Some(producer) = &self.producer {
            write_partition(f, "producer", producer)?;
        }
        write_partition(f, "consumer", &self.consumer)
    }
}

fn write_pipeline(f: &mut Formatter, number: usize, pipeline: &Pipeline) -> fmt::Result {
    write!(f, "pipeline p{number} stages {} by ", pipeline.stages)?;
    match &pipeline.filler {
        Filler::Consumers => writeln!(f, "consumers")?,
        Filler::Producer => writeln!(f, "producer")?,
        Filler::Tma(map) => writeln!(
            f,
            "tma tensor {} axes {:?} box {:?} swizzle {}{}",
            map.tensor.index(),
            map.axes,
            map.sides,
            map.swizzle_bytes,
            if map.rounds_to_tf32 { " tf32" } else { "" }
        )?,
    }
    for (index, buffer) in pipeline.buffers.iter().enumerate() {
        writeln!(f, "  buffer p{number}.{index} {} row_axis {}", buffer.ty, buffer.row_axis)?;
    }
    Ok(())
}

fn write_partition(f: &mut Formatter, role: &str, partition: &Partition) -> fmt::Result {
    writeln!(f, "partition {role} threads {}", partition.threads)?;
    let (layouts, labels) = number_layouts(&partition.kernel, &partition.layouts);
    for (number, layout) in layouts.iter().enumerate() {
        let bases = layout.0.iter().map(|basis| match basis {
            Some(bit) => format!("{}.{}", bit.axis, bit.bit),
            None => "-".into(),
        });
        let bases: Vec<String> = bases.collect();
        let (lanes, warps) = bases.split_at(LANE_BITS);
        writeln!(f, "layout #{number} lanes [{}] warps [{}]", lanes.join(" "), warps.join(" "))?;
    }
    write!(f, "{}", partition.kernel.with_labels(&labels))
}

/// The different layouts in the order of their first use, and the number of each value's and access's.
fn number_layouts<'a>(kernel: &Kernel, layouts: &'a Layouts) -> (Vec<&'a Layout>, Labels) {
    let (mut distinct, mut labels) = (Vec::new(), Labels::default());
    let mut number = |layout: &'a Option<Layout>| {
        let layout = layout.as_ref()?;
        Some(distinct.iter().position(|&other| other == layout).unwrap_or_else(|| {
            distinct.push(layout);
            distinct.len() - 1
        }))
    };
    kernel.walk(Kernel::BODY, &mut |id, inst| {
        let params = inst.regions.iter().flat_map(|&region| &kernel.regions[region].params);
        for &value in inst.results.iter().chain(params) {
            labels.values[value] = number(&layouts.values[value]);
        }
        labels.insts[id] = number(&layouts.accesses[id]);
    });
    (distinct, labels)
}
