//! Tables for a terminal, and how their numbers are written. What is not known is a dash.

use comfy_table::{CellAlignment, Table, presets};
use std::ops::Range;
use std::time::Duration;

/// The columns in `numbers` are aligned to the right.
pub(crate) fn render(
    headings: &[&str],
    numbers: Range<usize>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.iter().copied()).add_rows(rows);
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numbers.contains(&position) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// With three significant digits or more, since a CPU's rates are a millionth of a GPU's.
pub(crate) fn number(value: Option<f64>) -> String {
    or_dash(value.map(|value| {
        let decimals = if value > 0.0 { (2.0 - value.log10().floor()).max(0.0) } else { 0.0 };
        format!("{value:.*}", decimals as usize)
    }))
}

pub(crate) fn micros(time: Option<Duration>) -> String {
    or_dash(time.map(|time| format!("{:.1}", time.as_secs_f64() * 1e6)))
}

pub(crate) fn percent(share: Option<f64>) -> String {
    or_dash(share.map(|share| format!("{:.1}%", share * 100.0)))
}
