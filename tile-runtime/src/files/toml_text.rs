//! Reads Tile's versioned TOML files. An error gives its line.

use crate::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::fmt;
use std::ops::RangeInclusive;
use toml::Spanned;

/// A file's text, for saying where something is.
pub(crate) struct Source<'a>(&'a str);

/// It is read first, since a newer file may differ in all else.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<usize>>,
}

/// Whether it only looks like a space, as the no-break spaces do in text copied from a web page.
pub(crate) fn is_unusual_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

impl<'a> Source<'a> {
    /// Parses a file that must have one of these versions. `what` names its kind.
    pub(crate) fn open<T: DeserializeOwned>(
        text: &'a str,
        what: &str,
        versions: RangeInclusive<usize>,
    ) -> Result<(Self, T)> {
        let known = *versions.end();
        let source = Source(text.strip_prefix('\u{feff}').unwrap_or(text));
        let missing = || source.error(0, format_args!("{what} starts with `version = {known}`"));
        let stated = source.parse::<Header>()?.version.ok_or_else(missing)?;
        let version = *stated.get_ref();
        if !versions.contains(&version) {
            let remedy = if version > known { ": upgrade Tile" } else { "" };
            let message =
                format!("the file has version {version}, and this Tile reads {known}{remedy}");
            return Err(source.error(stated.span().start, message));
        }
        source.parse().map(|content| (source, content))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.0).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let mut line = self.0.lines().nth(self.line(at) - 1).unwrap_or_default().chars();
            let hint = line.find(|&c| is_unusual_space(c)).map(|space| {
                format!(". The line holds U+{:04X}: type a plain space there", u32::from(space))
            });
            self.error(at, format_args!("{}{}", error.message(), hint.unwrap_or_default()))
        })
    }

    /// The line of a byte, from 1.
    fn line(&self, at: usize) -> usize {
        1 + self.0.bytes().take(at).filter(|&byte| byte == b'\n').count()
    }

    pub(crate) fn error(&self, at: usize, message: impl fmt::Display) -> Error {
        ErrorKind::File.error(format_args!("line {}: {message}", self.line(at)))
    }

    /// What `read` makes of a value, or else an error that says what was wanted there.
    pub(crate) fn expect<'v, T, U>(
        &self,
        item: &'v Spanned<T>,
        wanted: &str,
        read: impl FnOnce(&'v T) -> Option<U>,
    ) -> Result<U> {
        read(item.get_ref()).ok_or_else(|| {
            let found = self.0.get(item.span()).and_then(|text| text.lines().next()).unwrap_or("");
            self.error(item.span().start, format_args!("expected {wanted}, and found `{found}`"))
        })
    }
}
