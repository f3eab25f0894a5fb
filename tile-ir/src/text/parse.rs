//! Parses the text form into a verified kernel.

use super::tokens::{Parsed, Tokens};
use super::{Labels, Names};
use crate::*;
use rustc_hash::FxHashMap;

/// Reads a kernel from its text form and verifies it. An error is an [`Error::User`] whose place is
/// `line N`.
pub fn parse(text: &str) -> Result<Kernel> {
    parse_labelled(text).map(|(kernel, _)| kernel)
}

/// As [`parse`], with the labels that the text has.
pub fn parse_labelled(text: &str) -> Result<(Kernel, Labels)> {
    let mut parser = Parser {
        t: Tokens::new(text),
        b: Builder::new(Kernel::new(Signature::default())),
        names: Names::new(&Signature::default()),
        values: FxHashMap::default(),
        lines: Table::default(),
        labels: Labels::default(),
    };
    let at = |line: usize, message| Error::User { place: Some(format!("line {line}")), message };
    parser.kernel().map_err(|message| at(parser.t.line, message))?;
    verify::check(&parser.b.kernel).map_err(|fault| {
        let line = fault.inst.map_or(1, |inst| parser.lines[inst]);
        match fault.error {
            Error::Internal { message, .. } | Error::User { message, .. } => at(line, message),
            limit => at(line, limit.to_string()),
        }
    })?;
    Ok((parser.b.kernel, parser.labels))
}

struct Parser<'a> {
    t: Tokens<'a>,
    b: Builder,
    names: Names,
    /// The values in scope.
    values: FxHashMap<&'a str, Value>,
    lines: Table<InstId, usize>,
    labels: Labels,
}

/// A value's name, and its type and label if those are written.
type Binding<'a> = (&'a str, Option<Type>, Option<usize>);

fn value_name<'a>(t: &mut Tokens<'a>) -> Parsed<&'a str> {
    t.take("a value", |token| (token.len() > 1 && token.starts_with('%')).then_some(token))
}

fn binding<'a>(t: &mut Tokens<'a>) -> Parsed<Binding<'a>> {
    Ok((value_name(t)?, if t.eat(":") { Some(t.ty()?) } else { None }, label(t)?))
}

fn label(t: &mut Tokens) -> Parsed<Option<usize>> {
    let is_there = t.peek().starts_with('#');
    is_there.then(|| t.take("a label", |token| token[1..].parse().ok())).transpose()
}

fn pipeline(t: &mut Tokens) -> Parsed<usize> {
    t.take("a pipeline, such as `p0`", |token| token.strip_prefix('p')?.parse().ok())
}

fn stage_buffer(t: &mut Tokens) -> Parsed<StageBuffer> {
    t.take("a stage's buffer, such as `p0.1`", |token| {
        let (pipeline, index) = token.strip_prefix('p')?.split_once('.')?;
        Some(StageBuffer { pipeline: pipeline.parse().ok()?, index: index.parse().ok()? })
    })
}

fn scheduled(t: &mut Tokens, word: &str) -> Parsed<ScheduledOp> {
    use ScheduledOp::*;
    if let Some(&step) = PipelineStep::ALL.iter().find(|step| step.name() == word) {
        return Ok(Pipeline(step, pipeline(t)?));
    }
    Ok(match word {
        "view" => View { buffer: stage_buffer(t)?, is_previous: t.eat("previous"), ty: t.ty()? },
        "to_shared" => ToShared { axis: t.labelled("axis")? },
        "mma_wait" => MmaWait(t.number()?),
        _ => [FromShared, Barrier, WarpBarrier, ProxyFence, TakeTurn, PassTurn]
            .into_iter()
            .find(|op| op.name() == word)
            .ok_or(format!("no operation is named `{word}`"))?,
    })
}

impl<'a> Parser<'a> {
    fn kernel(&mut self) -> Parsed<()> {
        self.t.skip_lines();
        self.t.expect("kernel")?;
        self.b.kernel.signature.name = self.t.name()?;
        self.t.skip_lines();
        while !self.t.eat("{") {
            self.declaration()?;
            self.t.skip_lines();
        }
        self.instructions()?;
        self.t.expect("}")?;
        self.t.skip_lines();
        self.t.take("the end of the text", |token| token.is_empty().then_some(()))
    }

    fn declaration(&mut self) -> Parsed<()> {
        let Parser { t, b: Builder { kernel, .. }, names, .. } = self;
        if t.eat("dim") {
            let name = t.name()?;
            names.dims.push(name.clone());
            kernel.signature.dims.push(name);
        } else if t.eat("tensor") {
            let name = t.name()?;
            t.expect(":")?;
            let (mutable, elem) = (t.eat("mut"), t.elem()?);
            t.expect("[")?;
            let axes =
                t.list("]", |t| match t.peek().starts_with(|c: char| c.is_ascii_digit()) {
                    true => t.number().map(Extent::Fixed),
                    false => t.reference("dim", &names.dims).map(Extent::Dim),
                })?;
            if axes.len() > MAX_RANK {
                return Err(format!("a tensor has at most {MAX_RANK} axes"));
            }
            names.tensors.push(name.clone());
            kernel.signature.tensors.push(TensorParam { name, elem, axes, mutable });
        } else if t.eat("scalar") {
            let name = t.name()?;
            t.expect(":")?;
            names.scalars.push(name.clone());
            kernel.signature.scalars.push(ScalarParam { name, elem: t.elem()? });
        } else if t.eat("grid") {
            let axis: usize = t.take("0, 1 or 2", |token| token.parse().ok().filter(|&n| n < 3))?;
            t.expect(":")?;
            let dim = t.reference("dim", &names.dims)?;
            t.expect("by")?;
            let tile = t.take("a side", |token| token.parse().ok().filter(|&side| side > 0))?;
            kernel.grid[axis] = Some(GridAxis { dim, tile });
        } else if t.eat("limit") {
            let dim = t.reference("dim", &names.dims)?;
            kernel.limits.push(ExtentLimit { dim, max: t.labelled(":")?, loc: location(t)? });
        } else if t.eat("fast_math") {
            kernel.fast_math = true;
        } else if t.eat("file") {
            kernel.files.push(SourceFile { path: t.string()?, functions: Vec::new() });
        } else if t.eat("source") {
            let last = kernel.files.len().checked_sub(1).ok_or("`source` must follow a `file`")?;
            kernel.files[FileId::new(last)].functions.push((t.number()?, t.string()?));
        } else {
            return t.take("a declaration or `{`", |_| None);
        }
        Ok(())
    }

    /// Reads up to `yield` or `}`, and gives the names that it defined.
    fn instructions(&mut self) -> Parsed<Vec<&'a str>> {
        let mut defined = Vec::new();
        self.t.skip_lines();
        while !matches!(self.t.peek(), "}" | "yield") {
            defined.extend(self.instruction()?);
            self.t.skip_lines();
        }
        Ok(defined)
    }

    fn instruction(&mut self) -> Parsed<Vec<&'a str>> {
        let line = self.t.line;
        let bindings =
            if self.t.peek().starts_with('%') { self.t.list("=", binding)? } else { Vec::new() };
        let op = self.operation()?;
        let mut args = Values::new();
        if let Some(tensor) = op.tensor() {
            self.t.expect("[")?;
            args = self.operands()?;
            self.t.expect("]")?;
            let TensorParam { name, axes, .. } = &self.b.kernel.signature.tensors[tensor];
            if args.len() != axes.len() {
                return Err(format!("{name:?} takes {} indices, not {}", axes.len(), args.len()));
            }
            self.t.expect("if")?;
        }
        args.extend(self.operands()?);
        let mut regions = Vec::new();
        while self.t.eat("{") {
            regions.push(self.region()?);
        }
        self.labels.insts[InstId::new(self.b.kernel.insts.len())] = label(&mut self.t)?;
        self.b.loc = location(&mut self.t)?;
        if !matches!(self.t.peek(), "\n" | "}") && !self.t.eat(";") {
            return self.t.take("the end of the line", |_| None);
        }
        self.lines[InstId::new(self.b.kernel.insts.len())] = line;
        let results = self.b.try_push(op, &args, &regions);
        results
            .and_then(|results| self.bind(bindings, &results))
            .inspect_err(|_| self.t.line = line)
    }

    fn bind(&mut self, bindings: Vec<Binding<'a>>, values: &[Value]) -> Parsed<Vec<&'a str>> {
        if bindings.len() != values.len() {
            return Err(format!("{} names for {} results", bindings.len(), values.len()));
        }
        let bind = |((name, written, label), &value): (Binding<'a>, &Value)| {
            self.labels.values[value] = label;
            let ty = self.b.kernel.ty(value);
            if let Some(written) = written.filter(|written| written != ty) {
                return Err(format!("{name} is {ty}, not {written}"));
            }
            match self.values.insert(name, value) {
                Some(_) => Err(format!("{name} is defined twice")),
                None => Ok(name),
            }
        };
        bindings.into_iter().zip(values).map(bind).collect()
    }

    fn operands(&mut self) -> Parsed<Values> {
        let mut values = Values::new();
        let mut more = self.t.peek().starts_with('%');
        while more {
            let name = value_name(&mut self.t)?;
            values
                .push(*self.values.get(name).ok_or_else(|| format!("{name} is not defined here"))?);
            more = self.t.eat(",");
        }
        Ok(values)
    }

    fn region(&mut self) -> Parsed<RegionId> {
        if self.b.open_regions().len() > MAX_DEPTH {
            return Err(format!("regions nest more than {MAX_DEPTH} deep"));
        }
        let bindings = if self.t.eat("|") { self.t.list("|", binding)? } else { Vec::new() };
        let typed =
            |(name, ty, _): &Binding| ty.clone().ok_or_else(|| format!("{name} needs a type"));
        let params = self.b.open(&bindings.iter().map(typed).collect::<Parsed<Vec<_>>>()?);
        let mut defined = self.bind(bindings, &params)?;
        defined.extend(self.instructions()?);
        let yields = if self.t.eat("yield") { self.operands()? } else { Values::new() };
        self.t.skip_lines();
        self.t.expect("}")?;
        for name in defined {
            self.values.remove(name);
        }
        Ok(self.b.close(&yields))
    }

    fn operation(&mut self) -> Parsed<Op> {
        let Parser { t, names, .. } = self;
        let word = t.take("an operation", |token| super::is_word(token).then_some(token))?;
        let tensor = |t: &mut Tokens| t.reference("tensor", &names.tensors);
        Ok(match word {
            "const" => Op::Const(t.constant()?),
            "param" => Op::Param(t.reference("scalar", &names.scalars)?),
            "extent" => Op::Extent(t.reference("dim", &names.dims)?),
            "program_id" => Op::ProgramId(t.number()?),
            "num_programs" => Op::NumPrograms(t.number()?),
            "arange" => Op::Arange(t.number()?),
            "cast" => Op::Cast(t.elem()?),
            "bitcast" => Op::Bitcast(t.elem()?),
            "inline_ptx" => Op::InlinePtx { text: t.string()? },
            "broadcast" => Op::Broadcast(t.shape()?),
            "reshape" => Op::Reshape(t.shape()?),
            "permute" => Op::Permute(t.shape()?),
            "slice" => Op::Slice {
                axis: t.labelled("axis")?,
                start: t.labelled("start")?,
                len: t.labelled("len")?,
            },
            "concat" => Op::Concat { axis: t.labelled("axis")? },
            "gather" => Op::Gather { axis: t.labelled("axis")? },
            "overhang" => Op::Overhang {
                op: t.variant("what to do", OverhangOp::ALL, OverhangOp::name)?,
                axis: t.labelled("axis")?,
            },
            "scatter" => Op::Scatter { axis: t.labelled("axis")?, add: t.eat("add") },
            "reduce" => Op::Reduce { axis: t.labelled("axis")?, commutative: t.eat("commutative") },
            "scan" => Op::Scan { axis: t.labelled("axis")?, reverse: t.eat("reverse") },
            "dot" => Op::Dot(t.variant("a precision", Precision::ALL, Precision::name)?),
            "load" => Op::Load(tensor(t)?),
            "store" => Op::Store(tensor(t)?),
            "tma_store" => Op::TmaStore(tensor(t)?),
            "tma_add" => Op::TmaAdd(tensor(t)?),
            "async_copy" => Op::AsyncCopy { to: stage_buffer(t)?, tensor: tensor(t)? },
            "prefetch" => Op::Prefetch { len: t.labelled("len")?, tensor: tensor(t)? },
            "atomic" => Op::Atomic {
                op: t.variant("an atomic operation", AtomicOp::ALL, AtomicOp::name)?,
                ordering: t.variant("an ordering", Ordering::ALL, Ordering::name)?,
                tensor: tensor(t)?,
            },
            "print" => {
                let mut pieces = Vec::new();
                while t.peek() == "\"" {
                    pieces.push(t.string()?);
                }
                Op::Print { pieces }
            }
            "assert" => Op::Assert { message: t.string()? },
            _ => match plain_operations().find(|op| op.name() == word) {
                Some(Op::Math { op, .. }) => Op::Math { op, fast: t.eat("fast") },
                Some(op) => op,
                None => Op::Scheduled(scheduled(t, word)?),
            },
        })
    }
}

/// The operations that their name alone describes.
fn plain_operations() -> impl Iterator<Item = Op> {
    (UnaryOp::ALL.iter().map(|&op| Op::Unary(op)))
        .chain(GradientOp::ALL.iter().map(|&op| Op::Gradient(op)))
        .chain(BinaryOp::ALL.iter().map(|&op| Op::Binary(op)))
        .chain(CompareOp::ALL.iter().map(|&op| Op::Compare(op)))
        .chain(MathOp::ALL.iter().map(|&op| Op::Math { op, fast: false }))
        .chain(ApproxOp::ALL.iter().map(|&op| Op::Approx(op)))
        .chain([Op::Fma, Op::Select, Op::Tickets, Op::Dequantize, Op::Map, Op::ForEach])
        .chain([Op::If, Op::For, Op::While, Op::Exit])
}

fn location(t: &mut Tokens) -> Parsed<Loc> {
    if !t.eat("@") {
        return Ok(Loc::NONE);
    }
    let file = FileId::new(t.number::<u32>()? as usize);
    t.expect(":")?;
    Ok(Loc { file, line: t.number()? })
}
