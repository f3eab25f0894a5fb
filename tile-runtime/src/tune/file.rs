//! Winners that a user keeps and ships: the tuning file, and the one that is installed.

use super::format::{self, Entry, Knob};
use super::lock::SaveLock;
use super::subject::Subject;
use crate::error::fail;
use crate::kernel::cache;
use crate::kernel::definition::{Class, Definition, Generic, schedule};
use crate::{ErrorKind, Result, Schedule, lock, replace_file};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::{fmt, fs, io};

static CURRENT: Mutex<Tuning> = Mutex::new(Tuning { entries: Vec::new() });
static INSTALLED: Mutex<Option<Arc<Installed>>> = Mutex::new(None);

/// The tuner's winners, as a file that can be committed, merged and embedded. It prints as that
/// file's text, and `str::parse` reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// Sorted by subject. Of those with one subject, the first that suits a launch is used.
    entries: Vec<Entry>,
}

/// What a launch does if the installed [`Tuning`] has no winner for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnMiss {
    /// It tunes, as it would with no file.
    Tune,
    /// It never tunes. It takes the kernel's nearest entry that can run, and fails if there is none.
    Nearest,
    /// It never tunes, and fails with [`ErrorKind::Untuned`].
    Fail,
}

pub(super) struct Installed {
    tuning: Tuning,
    pub(super) on_miss: OnMiss,
}

impl Tuning {
    /// The winners that this process has found so far, by tuning or in the disk cache.
    pub fn current() -> Tuning {
        lock(&CURRENT).clone()
    }

    /// Reads a file. If that is damaged, or of a newer version, the error gives the line.
    pub fn read(path: impl AsRef<Path>) -> Result<Tuning> {
        let path = path.as_ref();
        let text = fs::read(path).map_err(|error| ErrorKind::File.error(error));
        let tuning = text.and_then(|bytes| match str::from_utf8(&bytes) {
            Ok(text) => text.parse(),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                fail!(File, "line {line}: the text is not UTF-8: save it as that")
            }
        });
        tuning.map_err(|error| error.within(format_args!("the tuning file {}", path.display())))
    }

    /// Adds another's winners, which replace those that are for the same launches.
    pub fn merge(&mut self, newer: Tuning) {
        // Several entries with one subject and no module may be those of namesakes, so they stay.
        let is_alone =
            |old: &Entry| self.entries.iter().filter(|e| e.subject == old.subject).count() == 1;
        let replaces = |new: &Entry, old: &Entry| {
            new.subject == old.subject || old.subject.covers(&new.subject) && is_alone(old)
        };
        let stays = |old: &&Entry| !newer.entries.iter().any(|new| replaces(new, old));
        self.entries = self.entries.iter().filter(stays).cloned().collect();
        self.entries.extend(newer.entries);
        self.sort();
    }

    fn sort(&mut self) {
        self.entries.sort_by(|a, b| a.subject.cmp(&b.subject));
    }

    /// Merges these winners into a file, or creates it. A file that cannot be read is an error and
    /// stays as it is, as does one that would gain nothing. Any other loses its comments.
    ///
    /// Threads and processes may save into one file at once.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let cannot_write = |error: io::Error| {
            ErrorKind::File.error(error).within(format_args!("cannot write {}", path.display()))
        };
        // A folder that cannot be locked is no error if there is nothing to write.
        let lock = SaveLock::acquire(path);
        let old = path.exists().then(|| Tuning::read(path)).transpose()?;
        let mut new = old.clone().unwrap_or_default();
        new.merge(self.clone());
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        let _lock = lock.map_err(cannot_write)?;
        replace_file(path, |file| write!(file, "{new}")).map_err(cannot_write)
    }

    /// Makes every later launch in this process take its configuration from these winners, unless it
    /// pins one. They replace any that were installed or found before.
    pub fn install(self, on_miss: OnMiss) {
        *lock(&INSTALLED) = Some(Arc::new(Installed { tuning: self, on_miss }));
        cache::forget_winners();
    }
}

impl FromStr for Tuning {
    type Err = crate::Error;
    fn from_str(text: &str) -> Result<Tuning> {
        let mut tuning = Tuning { entries: format::parse(text)? };
        tuning.sort();
        Ok(tuning)
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        format::print(&self.entries, f)
    }
}

/// Adds a winner to [`Tuning::current`].
pub(super) fn note(definition: &Definition, subject: &Subject, config: &[usize]) {
    let knob = |(field, &value): (&Generic, &usize)| {
        let knob = match field.class {
            Class::Flag => Knob::Flag(value != 0),
            Class::Schedule => Knob::Name(format!("{:?}", schedule(value))),
            _ => Knob::Size(value),
        };
        (field.name.to_owned(), knob)
    };
    // A schedule that is the default stays so, whichever that is in a later release.
    let knobs = definition.fields.iter().zip(config).filter(|&(field, &value)| {
        !field.is_implied(value) || field.class == Class::Schedule && definition.names_schedule
    });
    let entry = Entry { subject: subject.clone(), config: knobs.map(knob).collect() };
    let mut current = lock(&CURRENT);
    if !current.entries.contains(&entry) {
        current.entries.push(entry);
        current.sort();
    }
}

pub(super) fn installed() -> Option<Arc<Installed>> {
    lock(&INSTALLED).clone()
}

impl Installed {
    /// The configurations to try for a subject, the best first. An entry that no longer suits its
    /// kernel gives the reason instead.
    pub(super) fn choices(
        &self,
        definition: &Definition,
        default: &[usize],
        subject: &Subject,
    ) -> Vec<Result<Vec<usize>, String>> {
        let entries = self.tuning.entries.iter().filter(|e| e.subject.names_kernel_of(subject));
        let mut entries = Vec::from_iter(entries);
        // An entry with no module may be a namesake's, and more likely so if it is no candidate here.
        let doubt = |entry: &Entry| {
            let config = entry.config_for(definition, default, subject);
            let is_candidate =
                |config: Vec<usize>| definition.space().is_ok_and(|space| space.contains(&config));
            entry.subject.module.is_empty().then(|| !config.is_ok_and(is_candidate))
        };
        entries.sort_by_cached_key(|entry| (entry.subject.distance(subject), doubt(entry)));
        let choice = |entry: &Entry| match entry.config_for(definition, default, subject) {
            Ok(config) => (self.on_miss == OnMiss::Nearest || entry.subject.covers(subject))
                .then_some(Ok(config)),
            Err(why) => {
                let Subject { card, key, .. } = &entry.subject;
                Some(Err(format!("its entry for key {key:?} on {card} is out of date: {why}")))
            }
        };
        entries.into_iter().filter_map(choice).collect()
    }

    /// A line for each other module in which the file has a kernel of this name, as it would after a move.
    pub(super) fn namesakes(&self, subject: &Subject) -> BTreeSet<String> {
        let subjects = self.tuning.entries.iter().map(|entry| &entry.subject);
        let others = subjects.filter(|s| s.kernel == subject.kernel && !s.names_kernel_of(subject));
        others.map(|other| format!("it has a kernel of that name in `{}`", other.module)).collect()
    }
}

impl Entry {
    /// A field that it lacks keeps its default.
    fn config_for(
        &self,
        definition: &Definition,
        default: &[usize],
        subject: &Subject,
    ) -> Result<Vec<usize>, String> {
        let (were, are) = (self.subject.parameters(), subject.parameters());
        if were != are {
            return Err(format!(
                "the parameters were ({}), and are ({})",
                were.join(", "),
                are.join(", ")
            ));
        }
        if self.subject.key.len() != subject.key.len() {
            return Err(format!("the kernel's `key` now has {} values", subject.key.len()));
        }
        let mut config = default.to_vec();
        for (name, knob) in &self.config {
            let at = definition.fields.iter().position(|field| field.name == name);
            let at = at.ok_or_else(|| format!("the kernel's configuration has no `{name}`"))?;
            let value = match (definition.fields[at].class, knob) {
                (Class::Size | Class::Splits, Knob::Size(size)) => Some(*size),
                (Class::Flag, Knob::Flag(flag)) => Some(usize::from(*flag)),
                (Class::Schedule, Knob::Name(name)) => {
                    Schedule::ALL.iter().position(|schedule| format!("{schedule:?}") == *name)
                }
                _ => None,
            };
            config[at] = value.ok_or_else(|| format!("`{name}` cannot be {knob}"))?;
        }
        Ok(config)
    }
}
