//! The text of a manifest, which is TOML. `docs/guide/export.md` describes it.

use super::manifest::{Argument, Check, Grid, Manifest, Map, Split, Test, Value};
use std::hash::Hasher;

pub(super) const NEWEST_VERSION: usize = 2;

/// The oldest version that has all of a manifest's keys.
fn version(manifest: &Manifest) -> usize {
    let rounds = manifest.maps.iter().any(|map| map.rounds_to_tf32);
    if rounds || manifest.split.is_some() || manifest.cluster > 1 { 2 } else { 1 }
}

/// FNV-1a, as version 1 prescribes. A checkout's line ends do not count.
pub(super) fn checksum(text: &str) -> String {
    let mut state = fnv::FnvHasher::default();
    text.split('\r').for_each(|part| state.write(part.as_bytes()));
    format!("{:016x}", state.finish())
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.into(),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

pub(super) fn print(manifest: &Manifest) -> String {
    let body = body(manifest);
    format!("version = {}\nchecksum = \"{}\"\n{body}", version(manifest), checksum(&body))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

/// All that the checksum covers. Version 1 takes it over this very layout, in which a reader prints the
/// values again, so that a manifest may be reformatted. A serializer's layout would not give the
/// checksums that users have saved.
pub(super) fn body(manifest: &Manifest) -> String {
    let Manifest { arguments, threads, shared_bytes, persistent, .. } = manifest;
    let value = |value: Value| quoted(&value.text(arguments));
    let grid = match &manifest.grid {
        Grid::Given(expression) => quoted(expression),
        Grid::Tiles(axes) => list(
            axes.iter()
                .map(|&(extent, tile)| format!("{{ extent = {}, tile = {tile} }}", value(extent))),
        ),
    };
    let mut text = format!(
        "name = {}\nkernel = {}\nconfig = {}\ntarget = \"{}\"\nptx_checksum = {}\nentry = {}\n\
         threads = {threads}\nshared_bytes = {shared_bytes}\npersistent = {persistent}\n\
         grid = {grid}\nparams = {}\n",
        quoted(&manifest.name),
        quoted(&manifest.kernel),
        quoted(&manifest.config),
        manifest.target,
        quoted(&manifest.ptx_checksum),
        quoted(&manifest.entry),
        list(manifest.params.iter().copied().map(value)),
    );
    if manifest.cluster > 1 {
        text += &format!("cluster = {}\n", manifest.cluster);
    }
    if let Some(Split { parts, row_bytes }) = &manifest.split {
        text += &format!("split = {{ parts = {parts}, row_bytes = {row_bytes:?} }}\n");
    }
    let mut rows = |key: &str, rows: &mut dyn Iterator<Item = String>| {
        let rows = String::from_iter(rows.map(|row| format!("  {{ {row} }},\n")));
        text += &format!("\n{key} = [\n{rows}]\n");
    };
    let argument = |Argument { name, elem, axes, written }: &Argument| {
        let axes = axes.as_ref().map(|axes| list(axes.iter().map(|axis| quoted(axis))));
        let rest = axes.map(|axes| format!(", axes = {axes}, written = {written}"));
        format!("name = {}, type = \"{elem}\"{}", quoted(name), rest.unwrap_or_default())
    };
    let map = |Map { tensor, axes, box_sizes, swizzle_bytes, rounds_to_tf32 }: &Map| {
        let tf32 = if *rounds_to_tf32 { ", tf32 = true" } else { "" };
        let tensor = quoted(&arguments[*tensor].name);
        format!(
            "tensor = {tensor}, axes = {axes:?}, sides = {box_sizes:?}, swizzle_bytes = {swizzle_bytes}{tf32}"
        )
    };
    let check = |check: &Check| {
        let test = match check.test {
            Test::Within(least, most) => format!("within = [{least}, {most}]"),
            Test::MultipleOf(factor) => format!("multiple_of = {factor}"),
            Test::Equals(other) => format!("equals = {}", value(other)),
            Test::EqualsModulo16(other) => format!("equals_modulo_16 = {}", value(other)),
            Test::Steps(stride) => format!("steps = {stride}"),
        };
        format!("value = {}, {test}, because = {}", value(check.value), quoted(&check.because))
    };
    rows("argument", &mut arguments.iter().map(argument));
    rows("map", &mut manifest.maps.iter().map(map));
    rows("require", &mut manifest.requires.iter().map(check));
    rows("assume", &mut manifest.assumes.iter().map(check));
    text
}
