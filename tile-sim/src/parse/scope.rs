//! The names inside one kernel: registers and labels in nested scopes, and the slots behind them.
//!
//! A register gets its slot when it is first used, so a huge `%r<N>` costs nothing.

use rustc_hash::FxHashMap;

use crate::fault::ParseError;
use crate::program::{Instruction, Op, Preset, Slot};
use crate::types::Type;

/// Bounds the cost of looking up a name.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
struct Scope<'a> {
    registers: FxHashMap<&'a str, (Type, Option<Slot>)>,
    /// The prefix, type and count of each `%r<N>`.
    families: FxHashMap<&'a str, (Type, u32)>,
    labels: FxHashMap<&'a str, usize>,
    /// Branches whose label is not resolved yet, by their index in the code.
    branches: Vec<(usize, &'a str)>,
}

impl Scope<'_> {
    fn family_of(&self, name: &str) -> Option<Type> {
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        (name.len() - digits..name.len()).find_map(|split| {
            let (prefix, number) = name.split_at(split);
            let &(ty, count) = self.families.get(prefix)?;
            let is_canonical = number == "0" || !number.starts_with('0');
            (is_canonical && number.parse::<u32>().ok()? < count).then_some(ty)
        })
    }
}

pub(super) struct Scopes<'a> {
    stack: Vec<Scope<'a>>,
    pub slot_names: Vec<Box<str>>,
    pub presets: FxHashMap<Preset, Slot>,
}

impl<'a> Scopes<'a> {
    pub fn new() -> Scopes<'a> {
        Scopes {
            stack: Vec::new(),
            slot_names: vec![Box::default(); 2],
            presets: [(Preset::Constant(0), Slot::ZERO)].into_iter().collect(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.stack.is_empty()
    }

    pub fn open(&mut self) -> Result<(), String> {
        if self.stack.len() == MAX_DEPTH {
            return Err(format!("scopes are nested more than {MAX_DEPTH} deep"));
        }
        self.stack.push(Scope::default());
        Ok(())
    }

    /// Closes the innermost scope, and points the branches to its labels at their targets.
    pub fn close(&mut self, code: &mut [Instruction]) -> Result<(), ParseError> {
        let scope = self.stack.pop().unwrap_or_default();
        for (index, label) in scope.branches {
            match (scope.labels.get(label), &mut code[index].op, self.stack.last_mut()) {
                (Some(&position), Op::Branch { target, .. }, _) => *target = position,
                (_, _, Some(outer)) => outer.branches.push((index, label)),
                _ => {
                    let message = format!("unknown label `{label}`");
                    return Err(ParseError { line: code[index].ptx_line, message });
                }
            }
        }
        Ok(())
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.stack.last_mut().expect("statements are parsed only inside a scope")
    }

    pub fn declare(&mut self, name: &'a str, ty: Type, count: Option<u32>) -> Result<(), String> {
        let scope = self.innermost();
        let is_new = match count {
            Some(count) => scope.families.insert(name, (ty, count)).is_none(),
            None => {
                scope.family_of(name).is_none()
                    && scope.registers.insert(name, (ty, None)).is_none()
            }
        };
        if is_new { Ok(()) } else { Err(format!("register `{name}` is declared twice")) }
    }

    pub fn define_label(&mut self, name: &'a str, position: usize) -> Result<(), String> {
        match self.innermost().labels.insert(name, position) {
            None => Ok(()),
            Some(_) => Err(format!("label `{name}` is defined twice")),
        }
    }

    /// Notes that the instruction at `index` is a branch to `label`.
    pub fn use_label(&mut self, label: &'a str, index: usize) {
        self.innermost().branches.push((index, label));
    }

    pub fn register(&mut self, name: &'a str) -> Option<(Slot, Type)> {
        for depth in (0..self.stack.len()).rev() {
            let scope = &self.stack[depth];
            let ty = match scope.registers.get(name) {
                Some(&(ty, Some(slot))) => return Some((slot, ty)),
                Some(&(ty, None)) => Some(ty),
                None => scope.family_of(name),
            };
            if let Some(ty) = ty {
                let slot = self.new_slot(name);
                self.stack[depth].registers.insert(name, (ty, Some(slot)));
                return Some((slot, ty));
            }
        }
        None
    }

    pub fn new_slot(&mut self, name: &str) -> Slot {
        self.slot_names.push(name.into());
        Slot(self.slot_names.len() as u32 - 1)
    }

    pub fn preset(&mut self, preset: Preset) -> Slot {
        if let Some(&slot) = self.presets.get(&preset) {
            return slot;
        }
        let slot = self.new_slot("");
        self.presets.insert(preset, slot);
        slot
    }
}
