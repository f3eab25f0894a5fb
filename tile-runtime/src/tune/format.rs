//! The text of a tuning file, which is TOML. `docs/guide/tuning.md` describes it.
//!
//! Keys that this release does not know are errors, so that saving a file never drops any.

use super::subject::Subject;
use crate::Result;
use crate::files::toml_text::{Source, is_unusual_space};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

/// Version 2 added `module` and `types`.
const VERSIONS: RangeInclusive<usize> = 1..=2;

/// A winner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) subject: Subject,
    pub(super) config: BTreeMap<String, Knob>,
}

/// The value of a field of a configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number, `true`, `false` or a schedule's name")]
pub(super) enum Knob {
    Size(usize),
    Flag(bool),
    Name(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(default)]
    winner: Vec<Winner>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `[[winner]]` table")]
struct Winner {
    kernel: String,
    #[serde(default)]
    module: String,
    card: String,
    arguments: String,
    #[serde(default)]
    types: String,
    #[serde(default)]
    constants: String,
    #[serde(default)]
    layouts: String,
    key: Vec<usize>,
    config: BTreeMap<String, Knob>,
}

impl From<Winner> for Entry {
    fn from(winner: Winner) -> Entry {
        let Winner { kernel, module, card, arguments, types, constants, layouts, key, config } =
            winner;
        // An entry would otherwise match no launch, for a reason that nobody can see.
        let [card, arguments, types, constants, layouts] =
            [card, arguments, types, constants, layouts]
                .map(|text| text.replace(is_unusual_space, " "));
        let subject = Subject { kernel, module, card, arguments, types, constants, layouts, key };
        Entry { subject, config }
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Entry>> {
    let (_, file) = Source::open::<File>(text, "a tuning file", VERSIONS)?;
    Ok(file.winner.into_iter().map(Entry::from).collect())
}

/// A value as TOML, with a table on one line.
fn inline(value: &impl Serialize) -> Result<String, fmt::Error> {
    let mut text = String::new();
    value.serialize(toml::ser::ValueSerializer::new(&mut text)).map_err(|_| fmt::Error)?;
    Ok(text)
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&inline(self)?)
    }
}

pub(super) fn print(entries: &[Entry], f: &mut fmt::Formatter) -> fmt::Result {
    // A file that needs nothing newer stays one that earlier releases can read.
    let is_old = |entry: &Entry| entry.subject.module.is_empty() && entry.subject.types.is_empty();
    let version = if entries.iter().all(is_old) { 1 } else { *VERSIONS.end() };
    writeln!(f, "version = {version}")?;
    for Entry { subject, config } in entries {
        let Subject { kernel, module, card, arguments, types, constants, layouts, key } = subject;
        writeln!(f, "\n[[winner]]")?;
        for (name, text) in [
            ("kernel", kernel),
            ("module", module),
            ("card", card),
            ("arguments", arguments),
            ("types", types),
            ("constants", constants),
            ("layouts", layouts),
        ] {
            if !text.is_empty() || ["kernel", "card", "arguments"].contains(&name) {
                writeln!(f, "{name} = {}", inline(text)?)?;
            }
        }
        writeln!(f, "key = {}\nconfig = {}", inline(key)?, inline(config)?)?;
    }
    Ok(())
}
