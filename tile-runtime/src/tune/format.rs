//! The text of a tuning file, which is TOML. `docs/tuning.md` describes it.
//!
//! Keys that this release does not know are errors, so that saving a file never drops any.

use super::subject::Subject;
use crate::{Error, ErrorKind, Result};
use std::collections::BTreeMap;
use std::fmt;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const VERSION: usize = 1;
const KEYS: [&str; 7] = ["kernel", "card", "arguments", "constants", "layouts", "key", "config"];

/// A winner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) subject: Subject,
    pub(super) config: BTreeMap<String, Knob>,
}

/// The value of a field of a configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Knob {
    Size(usize),
    Flag(bool),
    Name(String),
}

type Item<'a> = Spanned<DeValue<'a>>;

/// A file's text, for saying where something is.
struct Source<'a>(&'a str);

pub(super) fn parse(text: &str) -> Result<Vec<Entry>> {
    let source = Source(text.strip_prefix('\u{feff}').unwrap_or(text));
    let root = DeTable::parse(source.0).map_err(|error| {
        source.error(error.span().map_or(0, |span| span.start), error.message())
    })?;
    let root = root.get_ref();
    let missing =
        || source.error(0, format_args!("a tuning file starts with `version = {VERSION}`"));
    let stated = root.get("version").ok_or_else(missing)?;
    let version = source.size(stated)?;
    if version != VERSION {
        let remedy = if version > VERSION { ": upgrade Tile" } else { "" };
        let message =
            format!("the file has version {version}, and this Tile reads {VERSION}{remedy}");
        return Err(source.error(stated.span().start, message));
    }
    source.only(root, &["version", "winner"])?;
    let Some(winners) = root.get("winner") else { return Ok(Vec::new()) };
    let winners = source.expect(winners, "`[[winner]]` tables", DeValue::as_array)?;
    winners.iter().map(|winner| source.entry(winner)).collect()
}

impl Source<'_> {
    fn error(&self, at: usize, message: impl fmt::Display) -> Error {
        let line = 1 + self.0.bytes().take(at).filter(|&byte| byte == b'\n').count();
        ErrorKind::File.error(format_args!("line {line}: {message}"))
    }

    fn expect<'v, 'i, T>(
        &self,
        item: &'v Item<'i>,
        wanted: &str,
        read: impl Fn(&'v DeValue<'i>) -> Option<T>,
    ) -> Result<T> {
        read(item.get_ref()).ok_or_else(|| {
            let found = self.0.get(item.span()).and_then(|text| text.lines().next()).unwrap_or("");
            self.error(item.span().start, format_args!("expected {wanted}, and found `{found}`"))
        })
    }

    fn size(&self, item: &Item) -> Result<usize> {
        self.expect(item, "a whole number", |value| {
            let number = value.as_integer()?;
            usize::from_str_radix(number.as_str(), number.radix()).ok()
        })
    }

    fn only(&self, table: &DeTable, known: &[&str]) -> Result<()> {
        let Some(key) = table.keys().find(|key| !known.contains(&&**key.get_ref())) else {
            return Ok(());
        };
        let message = format!("unknown key `{}`: expected {}", key.get_ref(), known.join(", "));
        Err(self.error(key.span().start, message))
    }

    fn entry(&self, winner: &Item) -> Result<Entry> {
        let table = self.expect(winner, "a `[[winner]]` table", DeValue::as_table)?;
        self.only(table, &KEYS)?;
        let required = |key: &str| {
            let missing =
                || self.error(winner.span().start, format_args!("this winner has no `{key}`"));
            table.get(key).ok_or_else(missing)
        };
        let text = |item: &Item| self.expect(item, "a string", DeValue::as_str).map(str::to_owned);
        let optional = |key: &str| table.get(key).map_or(Ok(String::new()), text);
        let key = self.expect(required("key")?, "a list of numbers", DeValue::as_array)?;
        let subject = Subject {
            kernel: text(required("kernel")?)?,
            card: text(required("card")?)?,
            arguments: text(required("arguments")?)?,
            constants: optional("constants")?,
            layouts: optional("layouts")?,
            key: key.iter().map(|item| self.size(item)).collect::<Result<_>>()?,
        };
        let mut config = BTreeMap::new();
        for (name, item) in self.expect(required("config")?, "a table", DeValue::as_table)? {
            let knob = match item.get_ref() {
                DeValue::Boolean(flag) => Knob::Flag(*flag),
                DeValue::String(name) => Knob::Name(name.to_string()),
                _ => Knob::Size(self.size(item)?),
            };
            config.insert(name.get_ref().to_string(), knob);
        }
        Ok(Entry { subject, config })
    }
}

/// Prints as a TOML string.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let escaped = self.0.chars().map(|c| match c {
            '"' | '\\' => format!("\\{c}"),
            _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
            _ => c.into(),
        });
        write!(f, "\"{}\"", String::from_iter(escaped))
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Knob::Size(size) => size.fmt(f),
            Knob::Flag(flag) => flag.fmt(f),
            Knob::Name(name) => Quoted(name).fmt(f),
        }
    }
}

pub(super) fn print(entries: &[Entry], f: &mut fmt::Formatter) -> fmt::Result {
    writeln!(f, "version = {VERSION}")?;
    for Entry { subject, config } in entries {
        let Subject { kernel, card, arguments, constants, layouts, key } = subject;
        writeln!(f, "\n[[winner]]")?;
        for (name, text) in KEYS.into_iter().zip([kernel, card, arguments, constants, layouts]) {
            if !text.is_empty() || !["constants", "layouts"].contains(&name) {
                writeln!(f, "{name} = {}", Quoted(text))?;
            }
        }
        let knobs = config.iter().map(|(name, knob)| {
            let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if is_bare && !name.is_empty() {
                format!("{name} = {knob}")
            } else {
                format!("{} = {knob}", Quoted(name))
            }
        });
        writeln!(f, "key = {key:?}\nconfig = {{ {} }}", Vec::from_iter(knobs).join(", "))?;
    }
    Ok(())
}
