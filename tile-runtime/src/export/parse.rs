//! Reads a manifest: serde gives its rows, whose names and numbers are then checked.

use super::format::{NEWEST_VERSION, body, checksum};
use super::manifest::{Argument, Check, Grid, Manifest, Map, Split, Test, Value};
use crate::files::toml_text::Source;
use crate::{Result, Target};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::ops::RangeInclusive;
use tile_ir::split::MAX_PARTS;
use tile_ir::{ElemType, MAX_RANK};
use toml::Spanned;

const POSITIVE: RangeInclusive<i64> = 1..=i32::MAX as i64;
const NATURAL: RangeInclusive<i64> = 0..=i32::MAX as i64;

type Text = Spanned<String>;
type Number = Spanned<i64>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    checksum: Text,
    name: String,
    kernel: String,
    config: String,
    target: Text,
    ptx_checksum: String,
    entry: String,
    threads: Number,
    shared_bytes: Number,
    persistent: Number,
    cluster: Option<Number>,
    grid: Spanned<GridRow>,
    params: Vec<Text>,
    split: Option<SplitRow>,
    argument: Vec<Spanned<ArgumentRow>>,
    map: Vec<MapRow>,
    require: Vec<CheckRow>,
    assume: Vec<CheckRow>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an expression, or three of `{ extent, tile }`")]
enum GridRow {
    Given(String),
    Tiles(Vec<GridAxis>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GridAxis {
    extent: String,
    tile: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SplitRow {
    parts: Number,
    row_bytes: Vec<Number>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArgumentRow {
    name: String,
    r#type: Text,
    axes: Option<Spanned<Vec<String>>>,
    written: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MapRow {
    tensor: Text,
    axes: Spanned<Vec<Number>>,
    sides: Spanned<Vec<Number>>,
    swizzle_bytes: Number,
    #[serde(default)]
    tf32: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckRow {
    value: Text,
    within: Option<Spanned<Vec<i64>>>,
    multiple_of: Option<Number>,
    equals: Option<Text>,
    equals_modulo_16: Option<Text>,
    steps: Option<Number>,
    because: String,
}

pub(super) fn parse(text: &str) -> Result<Manifest> {
    let (source, file) = Source::open::<File>(text, "a manifest", 1..=NEWEST_VERSION)?;
    let mut reader = Reader { source: &source, arguments: Vec::new() };
    reader.arguments = each(&file.argument, |row| reader.argument(row))?;
    let target = source.expect(&file.target, "a target such as \"sm_90\"", |name| {
        Target::ALL.iter().copied().find(|target| *name == target.to_string())
    })?;
    let split = file.split.as_ref().map(|row| reader.split(row)).transpose()?;
    let manifest = Manifest {
        name: file.name,
        kernel: file.kernel,
        config: file.config,
        target,
        ptx_checksum: file.ptx_checksum,
        entry: file.entry,
        threads: reader.number(&file.threads, 1..=1024)?,
        shared_bytes: reader.number(&file.shared_bytes, NATURAL)?,
        persistent: reader.number(&file.persistent, NATURAL)?,
        cluster: file.cluster.as_ref().map_or(Ok(1), |blocks| reader.number(blocks, 2..=8))?,
        grid: reader.grid(&file.grid)?,
        params: each(&file.params, |text| reader.value_with(text, split.as_ref()))?,
        split,
        maps: each(&file.map, |row| reader.map(row))?,
        requires: each(&file.require, |row| reader.check(row))?,
        assumes: each(&file.assume, |row| reader.check(row))?,
        arguments: reader.arguments,
    };
    if *file.checksum.get_ref() != checksum(&body(&manifest)) {
        let message =
            "the checksum does not fit the rest, which has changed: export the kernel again";
        return Err(source.error(file.checksum.span().start, message));
    }
    Ok(manifest)
}

fn each<T, U>(items: &[T], read: impl Fn(&T) -> Result<U>) -> Result<Vec<U>> {
    items.iter().map(read).collect()
}

struct Reader<'a> {
    source: &'a Source<'a>,
    arguments: Vec<Argument>,
}

impl Reader<'_> {
    fn list<'v, T>(
        &self,
        list: &'v Spanned<Vec<T>>,
        lengths: RangeInclusive<usize>,
    ) -> Result<&'v [T]> {
        let wanted = format!("a list of {} to {} items", lengths.start(), lengths.end());
        self.source.expect(list, &wanted, |list| lengths.contains(&list.len()).then_some(&list[..]))
    }

    /// The range lies within `u32`.
    fn number(&self, number: &Number, range: RangeInclusive<i64>) -> Result<u32> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.source.expect(number, &wanted, |&it| range.contains(&it).then_some(it as u32))
    }

    fn value(&self, text: &Text) -> Result<Value> {
        self.value_with(text, None)
    }

    fn value_with(&self, text: &Text, split: Option<&Split>) -> Result<Value> {
        let parse = |text: &String| Value::parse(text, &self.arguments, split);
        self.source.expect(text, "a value of the arguments or the grid", parse)
    }

    fn split(&self, row: &SplitRow) -> Result<Split> {
        Ok(Split {
            parts: self.number(&row.parts, 2..=MAX_PARTS as _)?,
            row_bytes: each(&row.row_bytes, |bytes| self.number(bytes, POSITIVE))?,
        })
    }

    fn argument(&self, row: &Spanned<ArgumentRow>) -> Result<Argument> {
        let ArgumentRow { name, r#type, axes, written } = row.get_ref();
        let elem = self.source.expect(r#type, "a type such as \"f32\"", |name| {
            ElemType::ALL.iter().copied().find(|elem| *name == elem.to_string())
        })?;
        let (axes, written) = match (axes, written) {
            (None, _) => (None, false),
            (Some(axes), &Some(written)) => {
                (Some(self.list(axes, 0..=MAX_RANK)?.to_vec()), written)
            }
            (Some(_), None) => {
                return Err(self.source.error(row.span().start, "`written` is missing"));
            }
        };
        Ok(Argument { name: name.clone(), elem, axes, written })
    }

    fn grid(&self, grid: &Spanned<GridRow>) -> Result<Grid> {
        let axes = match grid.get_ref() {
            GridRow::Given(expression) => return Ok(Grid::Given(expression.clone())),
            GridRow::Tiles(axes) => axes,
        };
        self.source.expect(grid, "three axes", |_| (axes.len() == 3).then_some(()))?;
        // serde keeps no positions within an untagged enum, so an error points at the whole grid.
        let axis = |GridAxis { extent, tile }: &GridAxis| {
            let extent = self.value(&Spanned::new(grid.span(), extent.clone()))?;
            Ok((extent, self.number(&Spanned::new(grid.span(), *tile), POSITIVE)?))
        };
        each(axes, axis).map(Grid::Tiles)
    }

    fn map(&self, row: &MapRow) -> Result<Map> {
        let tensor = self.source.expect(&row.tensor, "a tensor's name", |name| {
            self.arguments.iter().position(|it| it.rank() > 0 && it.name == *name)
        })?;
        let last = self.arguments[tensor].rank() as i64 - 1;
        let axes = self.list(&row.axes, 2..=5)?;
        let sizes = self.list(&row.sides, axes.len()..=axes.len())?;
        Ok(Map {
            tensor,
            axes: each(axes, |axis| Ok(self.number(axis, 0..=last)? as usize))?,
            box_sizes: each(sizes, |size| self.number(size, 1..=256))?,
            swizzle_bytes: self.number(&row.swizzle_bytes, 32..=128)?,
            rounds_to_tf32: row.tf32,
        })
    }

    fn check(&self, row: &CheckRow) -> Result<Check> {
        let value = self.value(&row.value)?;
        let test = match (
            &row.within,
            &row.multiple_of,
            &row.equals,
            &row.equals_modulo_16,
            &row.steps,
        ) {
            (Some(ends), None, None, None, None) => {
                let ends = self.list(ends, 2..=2)?;
                Test::Within(ends[0], ends[1])
            }
            (None, Some(factor), None, None, None) => {
                Test::MultipleOf(self.number(factor, POSITIVE)?)
            }
            (None, None, Some(other), None, None) => Test::Equals(self.value(other)?),
            (None, None, None, Some(other), None) => Test::EqualsModulo16(self.value(other)?),
            (None, None, None, None, Some(stride)) if matches!(value, Value::Stride(..)) => {
                Test::Steps(self.number(stride, 0..=1)?.into())
            }
            _ => {
                let message = "expected one test that suits the value: within, multiple_of, equals, \
                               equals_modulo_16, steps";
                return Err(self.source.error(row.value.span().start, message));
            }
        };
        Ok(Check { value, test, because: row.because.clone() })
    }
}
