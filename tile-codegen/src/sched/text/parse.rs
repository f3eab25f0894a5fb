//! Reads the text form of the scheduled IR, for the tests of single passes.

use crate::layout::{Bit, Layout};
use crate::output::TensorMap;
use crate::sched::*;
use std::iter::Peekable;
use tile_ir::{ElemType, Id, TensorId, parse_labelled};

type Parsed<T> = Result<T, String>;

pub fn parse(text: &str) -> Parsed<Scheduled> {
    let mut scheduled = Scheduled::new(Kernel::new(Default::default()), 0);
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with("//");
    let mut lines = text.lines().filter(is_content).peekable();
    while let Some(line) = lines.next() {
        declaration(&mut scheduled, &mut Words::of(line), &mut lines)
            .map_err(|message| format!("in `{line}`: {message}"))?;
    }
    if scheduled.consumer.threads == 0 {
        return Err("there is no consumer partition".into());
    }
    Ok(scheduled)
}

fn declaration<'a>(
    scheduled: &mut Scheduled,
    words: &mut Words,
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> Parsed<()> {
    match words.next()? {
        "persistent" => {
            let plane = match words.next()? {
                "plain" => Plane::Plain,
                "banded" => Plane::Banded(words.number()?),
                "paired" => Plane::Paired,
                "uneven" => Plane::Uneven,
                "small" => Plane::Small,
                other => return Err(format!("no order is named `{other}`")),
            };
            scheduled.order = Some(Order { plane, outermost: words.labelled("outermost")? });
        }
        "cluster" => {
            let axis = words.labelled("axis")?;
            let multicast = words.expect("multicast").map(|()| words.numbers())?;
            scheduled.cluster = Some(Cluster { axis, multicast });
        }
        "registers" => {
            scheduled.registers = Some(RegisterSplit {
                entry: words.labelled("entry")?,
                producer: words.labelled("producer")?,
                consumer: words.labelled("consumer")?,
            })
        }
        "store_panels" => scheduled.store_panels = words.number()?,
        "pipeline" => {
            words.expect(&format!("p{}", scheduled.pipelines.len()))?;
            let (stages, filler) = (words.labelled("stages")?, filler(words)?);
            scheduled.pipelines.push(Pipeline { stages, filler, buffers: Vec::new() });
        }
        "buffer" => {
            let number = scheduled.pipelines.len().checked_sub(1).ok_or("it has no pipeline")?;
            let buffers = &mut scheduled.pipelines[number].buffers;
            words.expect(&format!("p{number}.{}", buffers.len()))?;
            let name = words.next()?;
            let elem = ElemType::ALL.into_iter().find(|elem| elem.name() == name);
            let ty = Type::new(elem.ok_or("expected an element type")?, &words.numbers());
            buffers.push(Buffer { ty, row_axis: words.labelled("row_axis")? });
        }
        "partition" => {
            let role = words.next()?;
            let partition = partition(words.labelled("threads")?, lines)?;
            match role {
                "producer" => scheduled.producer = Some(partition),
                "consumer" => scheduled.consumer = partition,
                other => return Err(format!("no partition is named `{other}`")),
            }
        }
        other => return Err(format!("no declaration starts with `{other}`")),
    }
    Ok(())
}

fn filler(words: &mut Words) -> Parsed<Filler> {
    words.expect("by")?;
    Ok(match words.next()? {
        "consumers" => Filler::Consumers,
        "producer" => Filler::Producer,
        "tma" => Filler::Tma(TensorMap {
            tensor: TensorId::new(words.labelled("tensor")?),
            axes: words.expect("axes").map(|()| words.numbers())?,
            sides: words.expect("box").map(|()| words.numbers())?,
            swizzle_bytes: words.labelled("swizzle")?,
            rounds_to_tf32: words.expect("tf32").is_ok(),
        }),
        other => return Err(format!("nothing named `{other}` fills pipelines")),
    })
}

fn partition<'a>(
    threads: usize,
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> Parsed<Partition> {
    let mut declared = Vec::new();
    while let Some(line) = lines.next_if(|line| line.starts_with("layout ")) {
        let mut words = Words::of(line);
        words.expect("layout")?;
        words.expect(&format!("#{}", declared.len()))?;
        let bases = words.0.filter(|word| !["lanes", "warps"].contains(word)).map(basis);
        declared.push(Layout(bases.collect::<Parsed<_>>()?));
    }
    let text = std::iter::from_fn(|| lines.next_if(|line| !line.starts_with("partition ")));
    let text = text.collect::<Vec<_>>().join("\n");
    let (kernel, labels) = parse_labelled(&text).map_err(|error| error.to_string())?;
    let layout = |label: Option<usize>| {
        let find = |number: usize| declared.get(number).ok_or(format!("no layout is #{number}"));
        label.map(|number| find(number).cloned()).transpose()
    };
    let mut layouts = Layouts::default();
    for (value, _) in kernel.values.iter() {
        layouts.values[value] = layout(labels.values[value])?;
    }
    for (id, _) in kernel.insts.iter() {
        layouts.accesses[id] = layout(labels.insts[id])?;
    }
    Ok(Partition { kernel, threads, layouts })
}

fn basis(word: &str) -> Parsed<Option<Bit>> {
    let bit = word.split_once('.').and_then(|(axis, bit)| axis.parse().ok().zip(bit.parse().ok()));
    match bit {
        Some((axis, bit)) => Ok(Some(Bit::new(axis, bit))),
        None if word == "-" => Ok(None),
        None => Err(format!("`{word}` is no basis")),
    }
}

/// The words of one declaration. Brackets and commas only part them.
struct Words<'a>(Peekable<std::vec::IntoIter<&'a str>>);

impl<'a> Words<'a> {
    fn of(line: &'a str) -> Self {
        let words = line.split([' ', ',', '[', ']']).filter(|word| !word.is_empty());
        Words(words.collect::<Vec<_>>().into_iter().peekable())
    }

    fn next(&mut self) -> Parsed<&'a str> {
        self.0.next().ok_or("the line ends early".into())
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        let word = self.next()?;
        if word == wanted { Ok(()) } else { Err(format!("expected `{wanted}`, found `{word}`")) }
    }

    fn number(&mut self) -> Parsed<usize> {
        let word = self.next()?;
        word.parse().map_err(|_| format!("expected a number, found `{word}`"))
    }

    fn labelled(&mut self, label: &str) -> Parsed<usize> {
        self.expect(label).and_then(|()| self.number())
    }

    fn numbers(&mut self) -> Vec<usize> {
        let is_number = |word: &&str| word.parse::<usize>().is_ok();
        std::iter::from_fn(|| self.0.next_if(is_number)?.parse().ok()).collect()
    }
}
