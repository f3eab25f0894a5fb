//! Refuses a CSV file that would be read as something other than it means. Nothing here guesses another reading.

use super::{CsvOptions, Outcome};
use crate::column::{Kind, NANOS_OF_DAY, kind};
use arrow_array::{Array, StringArray};
use arrow_schema::{ArrowError, DataType, Schema};
use regex::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

/// A column of numbers or dates may hold so many other spellings, such as `NA`, and still be taken for one.
const MAX_MARKERS: usize = 3;

fn pattern(text: &str) -> Regex {
    Regex::new(&format!(r"(?i)^\s*(?:{text})\s*$")).expect("the pattern is valid")
}

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[-+−(]?\p{Sc}?\s?[-+−]?[.,]?\d(?:[\d.,'’\s]*\d)?[.,]?(?:e[-+]?\d+)?\s?[%\p{Sc}]?[-)]?",
    )
});

static DATE: LazyLock<Regex> = LazyLock::new(|| {
    let month = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?";
    let day = r"\d{1,2}(?:st|nd|rd|th|\.)?";
    pattern(&format!(
        r"(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|{day}[-\s]{month}[-\s,]+\d{{2,4}}|{month}\s{day},?\s\d{{4}})(?:[T\s,]+\d{{1,2}}:.*)?"
    ))
});

pub fn is_number(cell: &str) -> bool {
    NUMBER.is_match(cell) && !DATE.is_match(cell)
}

/// A number with a point and without separators of thousands. One that the options do not fit keeps a comma.
pub fn plain_number(cell: &str, options: &CsvOptions) -> String {
    let point = if options.decimal_comma { ',' } else { '.' };
    let (whole, fraction) = cell.split_once(point).map_or((cell, None), |(a, b)| (a, Some(b)));
    let groups = Vec::from_iter(whole.split(|it| Some(it) == options.thousands));
    let whole = groups.concat();
    if groups[1..].iter().any(|it| it.len() != 3) || whole.contains(['.', ',']) {
        return cell.replace('.', ",");
    }
    fraction.map_or(whole.clone(), |fraction| format!("{whole}.{fraction}"))
}

pub fn check_spaces(name: &str, cells: &StringArray, options: &CsvOptions) -> Outcome<()> {
    match cells.iter().flatten().find(|it| options.trim.is_none() && it.trim() != *it) {
        Some(cell) => Err(format!(
            "the column `{name}` has `{cell}`, with spaces around it: set `trim` to say whether cells keep theirs"
        )),
        None => Ok(()),
    }
}

/// Whether a type would drop a part of a cell.
pub fn is_cut(cell: &str, dtype: &DataType) -> bool {
    let fraction = || cell.split_once('.')?.1.split(|it: char| !it.is_ascii_digit()).next();
    let digits = || fraction().map_or(0, |it| it.trim_end_matches('0').len());
    match kind(dtype) {
        Kind::Instant(NANOS_OF_DAY) => cell.contains(':'),
        Kind::Instant(_) if has_offset(cell) && matches!(dtype, DataType::Timestamp(_, None)) => {
            true
        }
        Kind::Instant(nanos) => digits() > 9 - nanos.ilog10() as usize,
        Kind::Exact(scale) => digits() > scale.into(),
        _ => false,
    }
}

pub fn explained(error: ArrowError) -> String {
    let text = error.to_string();
    if text.to_lowercase().replace('-', "").contains("utf8") {
        format!("it is not UTF-8 text: set `encoding`, as to `windows-1252` ({text})")
    } else if text.contains("number of fields") || text.contains("unequal lengths") {
        format!(
            "its rows differ in length ({text}): set `skip_rows` if a title stands above the header, or `separator` if \
             that is not a comma; else that line is no row, or it or a quote is cut off"
        )
    } else {
        text
    }
}

/// The names in a header.
pub fn names(header: &Schema, options: &CsvOptions) -> Outcome<Vec<String>> {
    let names = Vec::from_iter(header.fields().iter().map(|it| it.name().as_str()));
    let other = |name: &&str| name.chars().find(|it| [';', '\t', '|'].contains(it));
    if names.is_empty() {
        return Err("it is empty".into());
    } else if names.iter().any(|name| name.contains('\0')) {
        return Err("it is not UTF-8 text: set `encoding`, as to `utf-16le`".into());
    } else if let Some(other) = names.iter().find_map(other).filter(|_| options.separator.is_none())
    {
        return Err(format!(
            "its header has {other:?} in it: set `separator` to that, or to a comma"
        ));
    } else if options.has_header.is_none() && names.len() > 1 && names[1..].concat().is_empty() {
        return Err(format!(
            "its first row has only `{}`: set `skip_rows` if that is a title, or else `has_header`",
            names[0]
        ));
    } else if options.trim.is_none()
        && let Some(name) = names.iter().find(|it| it.trim() != **it)
    {
        return Err(format!(
            "the name `{name}` has spaces around it: set `trim` to say whether cells keep theirs"
        ));
    }
    let names = Vec::from_iter(
        names.iter().map(|it| if options.trim == Some(true) { it.trim() } else { it }),
    );
    match options.dtypes.iter().find(|it| !names.contains(&it.0.as_str())) {
        Some((name, _)) => Err(format!("`dtypes` names `{name}`, which is not among {names:?}")),
        None => Ok(names.into_iter().map(String::from).collect()),
    }
}

/// A column's name, or none if it has neither a name nor a value, as after a last separator. The first may have none,
/// as an index has.
pub fn name_of_column(
    at: usize,
    name: &str,
    cells: &StringArray,
    is_whole: bool,
    options: &CsvOptions,
) -> Outcome<Option<String>> {
    let is_value = is_number(name) || DATE.is_match(name);
    let is_like_cells =
        is_value && cells.iter().flatten().all(|it| is_number(it) || DATE.is_match(it));
    match options.has_header {
        None if is_like_cells => Err(format!(
            "its header has `{name}`, which looks like a value: set `has_header` to say whether the first row has names"
        )),
        _ if !name.is_empty() => Ok(Some(name.into())),
        _ if cells.null_count() == cells.len() && is_whole => Ok(None),
        None if at > 0 && cells.null_count() < cells.len() => Err(format!(
            "column {} has no name: set `skip_rows` if a title stands above the header, or else `has_header`",
            at + 1
        )),
        _ => Ok(Some(format!("column_{}", at + 1))),
    }
}

/// The type that Arrow has inferred, unless that would lose something or leaves numbers or dates as text.
pub fn checked_type(name: &str, cells: &StringArray, dtype: &DataType) -> Outcome<DataType> {
    let cells = || cells.iter().flatten();
    let is_padded =
        |cell: &str| cell.len() > 1 && cell.starts_with('0') && cell.as_bytes()[1].is_ascii_digit();
    match dtype {
        DataType::Int64 if cells().any(is_padded) => return Ok(DataType::Utf8),
        // Arrow converts such times to UTC.
        DataType::Timestamp(unit, None) if cells().all(has_offset) => {
            return Ok(DataType::Timestamp(*unit, Some("+00:00".into())));
        }
        DataType::Utf8 => {}
        _ => return Ok(dtype.clone()),
    }
    let is_truth =
        |cell: &str| ["true", "false"].iter().any(|it| cell.trim().eq_ignore_ascii_case(it));
    let (values, others): (Vec<_>, Vec<_>) =
        cells().partition(|it| NUMBER.is_match(it) || DATE.is_match(it) || is_truth(it));
    let markers = HashSet::<&str>::from_iter(others.iter().copied());
    let is_rare = markers.len() <= MAX_MARKERS && markers.len() <= values.len();
    let is_foreign = |cell: &&&str| {
        cell.parse::<f64>().is_err()
            && cell.parse::<chrono::NaiveDate>().is_err()
            && !is_truth(cell)
    };
    let remedy = match (values.iter().find(is_foreign), others.first()) {
        _ if values.is_empty() || !is_rare => return Ok(DataType::Utf8),
        (Some(cell), _) if cell.trim() != *cell => {
            format!("`{cell}`, with spaces around it: set `trim`")
        }
        (Some(cell), _) if DATE.is_match(cell) => {
            format!("`{cell}`, which looks like a date: set `date_format`")
        }
        (Some(cell), _) => format!(
            "`{cell}`, which looks like a number: set `decimal_comma` or `thousands`, remove its unit"
        ),
        (None, Some(cell)) => {
            format!("`{cell}` among values such as `{}`: add it to `null_values`", values[0])
        }
        (None, None) => format!(
            "values such as `{}`, which fit no one type: set `trim` or `date_format`",
            values[0]
        ),
    };
    Err(format!("the column `{name}` has {remedy}, or give the column's type in `dtypes`"))
}

fn has_offset(time: &str) -> bool {
    time.split_once(':').is_some_and(|(_, rest)| rest.contains(['Z', 'z', '+', '-']))
}
