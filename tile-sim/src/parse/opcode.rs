//! An opcode being decoded: its name, the modifiers not yet understood, and what it needs.
//!
//! A decoder takes the modifiers that it models. Any that remain make [`Opcode::finish`] refuse the
//! instruction, so no modifier is ever ignored by accident.

use crate::arch::{Target, Version};
use crate::types::Type;

pub(crate) struct Opcode<'a> {
    text: &'a str,
    name: &'a str,
    modifiers: Vec<&'a str>,
    target: Target,
    needed_sm: u32,
    needed_version: Version,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str, target: Target) -> Opcode<'a> {
        let mut parts = text.split('.');
        let name = parts.next().unwrap_or(text);
        Opcode {
            text,
            name,
            modifiers: parts.collect(),
            target,
            needed_sm: 0,
            needed_version: (0, 0),
        }
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn target_sm(&self) -> u32 {
        self.target.arch.sm()
    }

    /// Takes the first modifier that `meaning` understands.
    pub fn take<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, value) = modifiers.find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|modifier| names.contains(&modifier).then_some(modifier))
    }

    /// Takes modifiers that must come in the given order.
    pub fn sequence<const N: usize>(&mut self, names: [&str; N]) -> bool {
        names.iter().all(|&name| self.one_of(&names) == Some(name))
    }

    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take(|modifier| table.iter().find(|entry| entry.0 == modifier).map(|entry| entry.1))
    }

    pub fn ty(&mut self) -> Option<Type> {
        self.take(Type::from_name)
    }

    /// Notes the first generation and PTX version that have the instruction.
    pub fn needs(&mut self, sm: u32, version: Version) {
        self.needed_sm = self.needed_sm.max(sm);
        self.needed_version = self.needed_version.max(version);
    }

    /// Checks that the target is the `a` form of this generation.
    pub fn require_exclusive(&self, sm: u32) -> Result<(), String> {
        if self.target.exclusive && self.target_sm() == sm {
            return Ok(());
        }
        Err(format!("`{}` needs sm_{sm}a, but the target is {}", self.text, self.target))
    }

    pub fn unsupported(&self) -> String {
        format!("unsupported instruction `{}`", self.text)
    }

    /// Checks that every modifier was understood, and that the module may use the instruction.
    pub fn finish(&self) -> Result<(), String> {
        let Opcode { text, target, needed_sm, needed_version: (major, minor), .. } = *self;
        if let Some(modifier) = self.modifiers.first() {
            Err(format!("{}: `.{modifier}` is not supported here", self.unsupported()))
        } else if target.arch.sm() < needed_sm {
            Err(format!("`{text}` needs sm_{needed_sm}, but the target is {target}"))
        } else if target.version < (major, minor) {
            let (has_major, has_minor) = target.version;
            Err(format!(
                "`{text}` needs PTX {major}.{minor}, but the version is {has_major}.{has_minor}"
            ))
        } else {
            Ok(())
        }
    }
}
