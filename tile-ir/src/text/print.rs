//! Prints the text form. Values are numbered in order of definition, so the text does not depend on
//! what the arenas hold beyond the body.

use super::{Labels, Names, is_word};
use crate::*;
use std::fmt::{self, Display, Formatter, Write};

/// Prints without paths or line numbers.
impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer::new(self, f, false, &Labels::default()).kernel()
    }
}

impl Kernel {
    /// The text form with source files and each instruction's line, from which [`parse`] loses nothing.
    pub fn with_locations(&self) -> impl Display {
        Located(self)
    }

    /// The text form with labels, which [`parse_labelled`] reads.
    pub fn with_labels<'a>(&'a self, labels: &'a Labels) -> impl Display + 'a {
        Labelled(self, labels)
    }
}

struct Labelled<'a>(&'a Kernel, &'a Labels);

impl Display for Labelled<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer::new(self.0, f, false, self.1).kernel()
    }
}

struct Located<'a>(&'a Kernel);

impl Display for Located<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer::new(self.0, f, true, &Labels::default()).kernel()
    }
}

/// Prints a literal that reads back to the same bits.
impl Display for Constant {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match (self.as_float(), self.as_int()) {
            (Some(x), _) if x.is_nan() && *self == Constant::float(self.elem, f64::NAN) => {
                f.write_str("nan")
            }
            (Some(x), _) if x.is_nan() => write!(f, "{:#x}", self.bits),
            (Some(x), _) if self.elem == ElemType::F64 => write!(f, "{x:?}"),
            (Some(x), _) => write!(f, "{:?}", x as f32),
            (_, Some(x)) if self.elem != ElemType::Bool => write!(f, "{x}"),
            _ => write!(f, "{}", self.bits != 0),
        }
    }
}

/// A user's name: bare if it is a word, else quoted.
struct Name<'a>(&'a str);

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if is_word(self.0) { f.write_str(self.0) } else { write!(f, "{:?}", self.0) }
    }
}

struct Printer<'a, 'f> {
    kernel: &'a Kernel,
    f: &'a mut Formatter<'f>,
    locations: bool,
    labels: &'a Labels,
    names: Names,
    numbers: Table<Value, Option<usize>>,
    defined: usize,
}

impl<'a, 'f> Printer<'a, 'f> {
    fn new(
        kernel: &'a Kernel,
        f: &'a mut Formatter<'f>,
        locations: bool,
        labels: &'a Labels,
    ) -> Self {
        let names = Names::new(&kernel.signature);
        Printer { kernel, f, locations, labels, names, numbers: Table::default(), defined: 0 }
    }

    fn kernel(&mut self) -> fmt::Result {
        let Kernel { signature, grid, limits, fast_math, files, .. } = self.kernel;
        writeln!(self.f, "kernel {}", Name(&signature.name))?;
        for (_, name) in signature.dims.iter() {
            writeln!(self.f, "dim {}", Name(name))?;
        }
        for (_, TensorParam { name, elem, axes, mutable }) in signature.tensors.iter() {
            let axis = |axis: &Extent| match *axis {
                Extent::Dim(dim) => reference(&self.names.dims, dim),
                Extent::Fixed(side) => side.to_string(),
            };
            let axes = axes.iter().map(axis).collect::<Vec<_>>().join(", ");
            let mutable = if *mutable { "mut " } else { "" };
            writeln!(self.f, "tensor {}: {mutable}{elem}[{axes}]", Name(name))?;
        }
        for (_, ScalarParam { name, elem }) in signature.scalars.iter() {
            writeln!(self.f, "scalar {}: {elem}", Name(name))?;
        }
        for (axis, sized) in grid.iter().enumerate() {
            if let Some(GridAxis { dim, tile }) = *sized {
                writeln!(self.f, "grid {axis}: {} by {tile}", reference(&self.names.dims, dim))?;
            }
        }
        for limit in limits {
            write!(self.f, "limit {}: {}", reference(&self.names.dims, limit.dim), limit.max)?;
            self.end_line(limit.loc)?;
        }
        if *fast_math {
            writeln!(self.f, "fast_math")?;
        }
        for (_, file) in files.iter().filter(|_| self.locations) {
            writeln!(self.f, "file {:?}", file.path)?;
            for (line, text) in &file.functions {
                writeln!(self.f, "source {line} {text:?}")?;
            }
        }
        self.region(Kernel::BODY, 0)?;
        writeln!(self.f)
    }

    fn end_line(&mut self, loc: Loc) -> fmt::Result {
        if self.locations && loc != Loc::NONE {
            write!(self.f, " @{}:{}", loc.file.index(), loc.line)?;
        }
        writeln!(self.f)
    }

    fn label(&mut self, label: Option<usize>) -> fmt::Result {
        label.map_or(Ok(()), |number| write!(self.f, " #{number}"))
    }

    fn list(&self, values: &[Value]) -> String {
        let name = |&value| self.numbers[value].map_or("%undefined".into(), |n| format!("%{n}"));
        values.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    fn define(&mut self, values: &[Value]) -> fmt::Result {
        for (index, &value) in values.iter().enumerate() {
            let comma = if index > 0 { ", " } else { "" };
            write!(self.f, "{comma}%{}: {}", self.defined, self.kernel.ty(value))?;
            self.label(self.labels.values[value])?;
            self.numbers[value] = Some(self.defined);
            self.defined += 1;
        }
        Ok(())
    }

    fn region(&mut self, id: RegionId, indent: usize) -> fmt::Result {
        let (kernel, inner) = (self.kernel, indent + 2);
        let region = &kernel.regions[id];
        self.f.write_char('{')?;
        if !region.params.is_empty() {
            self.f.write_str(" |")?;
            self.define(&region.params)?;
            self.f.write_char('|')?;
        }
        writeln!(self.f)?;
        for (id, inst) in region.insts.iter().map(|&id| (id, &kernel.insts[id])) {
            write!(self.f, "{:inner$}", "")?;
            if !inst.results.is_empty() {
                self.define(&inst.results)?;
                self.f.write_str(" = ")?;
            }
            self.operation(inst)?;
            for &region in &inst.regions {
                self.f.write_char(' ')?;
                self.region(region, inner)?;
            }
            self.label(self.labels.insts[id])?;
            self.end_line(inst.loc)?;
        }
        if !region.yields.is_empty() {
            writeln!(self.f, "{:inner$}yield {}", "", self.list(&region.yields))?;
        }
        write!(self.f, "{:indent$}}}", "")
    }

    fn operation(&mut self, inst: &Inst) -> fmt::Result {
        let flag = |set: bool, word: &'static str| if set { word } else { "" };
        let attributes = match &inst.op {
            Op::Const(constant) => format!(" {} {constant}", constant.elem),
            Op::Param(id) => format!(" {}", reference(&self.names.scalars, *id)),
            Op::Extent(id) => format!(" {}", reference(&self.names.dims, *id)),
            Op::ProgramId(n) | Op::NumPrograms(n) | Op::Arange(n) => format!(" {n}"),
            Op::Math { fast, .. } => flag(*fast, " fast").into(),
            Op::Cast(to) | Op::Bitcast(to) => format!(" {to}"),
            Op::InlinePtx { text } | Op::Assert { message: text } => format!(" {text:?}"),
            Op::Broadcast(sides) | Op::Reshape(sides) | Op::Permute(sides) => format!(" {sides:?}"),
            Op::Slice { axis, start, len } => format!(" axis {axis} start {start} len {len}"),
            Op::Concat { axis } | Op::Gather { axis } => format!(" axis {axis}"),
            Op::Overhang { op, axis } => format!(" {} axis {axis}", op.name()),
            Op::Scatter { axis, add } => format!(" axis {axis}{}", flag(*add, " add")),
            Op::Reduce { axis, commutative } => {
                format!(" axis {axis}{}", flag(*commutative, " commutative"))
            }
            Op::Scan { axis, reverse } => format!(" axis {axis}{}", flag(*reverse, " reverse")),
            Op::Prefetch { len, .. } => format!(" len {len}"),
            Op::Dot(precision) => format!(" {}", precision.name()),
            Op::Atomic { op, ordering, .. } => format!(" {} {}", op.name(), ordering.name()),
            Op::Print { pieces } => pieces.iter().map(|piece| format!(" {piece:?}")).collect(),
            Op::AsyncCopy { to, .. } => format!(" {to}"),
            Op::Scheduled(ScheduledOp::Pipeline(_, pipeline)) => format!(" p{pipeline}"),
            Op::Scheduled(ScheduledOp::View { buffer, is_previous, ty }) => {
                format!(" {buffer}{} {ty}", flag(*is_previous, " previous"))
            }
            Op::Scheduled(ScheduledOp::ToShared { axis }) => format!(" axis {axis}"),
            Op::Scheduled(ScheduledOp::MmaWait(outstanding)) => format!(" {outstanding}"),
            _ => String::new(),
        };
        write!(self.f, "{}{attributes}", inst.op.name())?;
        match self.kernel.access(inst) {
            Some(Access { tensor, indices, mask, values }) => {
                let tensor = reference(&self.names.tensors, tensor);
                write!(self.f, " {tensor}[{}] if {}", self.list(indices), self.list(&[mask]))?;
                values.iter().try_for_each(|&value| write!(self.f, ", {}", self.list(&[value])))
            }
            None if inst.args.is_empty() => Ok(()),
            None => write!(self.f, " {}", self.list(&inst.args)),
        }
    }
}

/// A parameter by its name, or by `#position` where the name does not single it out.
fn reference(names: &[String], id: impl Id) -> String {
    match names.get(id.index()) {
        Some(name) if names.iter().filter(|other| *other == name).count() == 1 => {
            Name(name).to_string()
        }
        _ => format!("#{}", id.index()),
    }
}
