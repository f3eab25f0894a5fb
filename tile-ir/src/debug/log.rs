//! Reads a log back. Whatever its words hold, reading never panics.

use crate::{Constant, ElemType, MAX_TILE_ELEMENTS, Type};
use std::fmt::{self, Write};

/// Room for records: 16 MiB, which holds the largest tile.
const RECORD_WORDS: usize = 2 * MAX_TILE_ELEMENTS;
/// The print's number and the program's.
pub(super) const RECORD_HEADER_WORDS: usize = 2;

/// What a lowered kernel's log means.
#[derive(Clone, Debug, Default)]
pub struct Log {
    pub(super) prints: Vec<Print>,
    pub(super) assertions: Vec<Assertion>,
}

#[derive(Clone, Debug)]
pub(super) struct Print {
    pub(super) pieces: Vec<String>,
    pub(super) types: Vec<Type>,
}

#[derive(Clone, Debug)]
pub(super) struct Assertion {
    pub(super) place: Option<String>,
    pub(super) message: String,
}

/// An assertion that failed.
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    assertion: &'a Assertion,
    program: (u64, u64, u64),
}

impl Print {
    /// The size of its record.
    pub(super) fn words(&self) -> usize {
        RECORD_HEADER_WORDS + self.types.iter().map(Type::count).sum::<usize>()
    }
}

impl Log {
    /// The length of the log's tensor.
    pub fn words(&self) -> usize {
        self.header_words() + if self.prints.is_empty() { 0 } else { RECORD_WORDS }
    }

    /// How many words come before the records.
    pub fn header_words(&self) -> usize {
        1 + self.assertions.len()
    }

    /// How many words after this header may hold records.
    pub fn record_words(&self, header: &[u64]) -> usize {
        header[0].min((self.words() - self.header_words()) as u64) as usize
    }

    /// The assertion that failed in the lowest program, if any did.
    pub fn failure(&self, header: &[u64], grid: [u64; 3]) -> Option<Failure<'_>> {
        let failed = self.assertions.iter().zip(&header[1..]).filter(|(_, word)| **word != 0);
        let (assertion, &word) = failed.max_by_key(|(_, word)| **word)?;
        Some(Failure { assertion, program: position(!word, grid) })
    }

    /// A line for each record, in the order of programs and then of printing, and a last one if the
    /// log overflowed.
    pub fn text(&self, header: &[u64], mut records: &[u64], grid: [u64; 3]) -> String {
        let (mut lines, mut read) = (Vec::new(), 0);
        // Prints count from 1, so the zeros that a record leaves when it does not fit end the loop.
        while let &[number, program, ..] = records
            && let Some(print) = self.prints.get((number as usize).wrapping_sub(1))
            && let Some((record, rest)) = records.split_at_checked(print.words())
        {
            lines.push((program, print, &record[RECORD_HEADER_WORDS..]));
            (records, read) = (rest, read + record.len() as u64);
        }
        lines.sort_by_key(|&(program, ..)| program);

        let mut text = String::new();
        for (program, print, mut words) in lines {
            let _ = write!(text, "{:?} {}", position(program, grid), print.pieces[0]);
            for (ty, piece) in print.types.iter().zip(&print.pieces[1..]) {
                let (bits, rest) = words.split_at(ty.count());
                let _ =
                    write!(text, "{}{piece}", Elements { elem: ty.elem, shape: &ty.shape, bits });
                words = rest;
            }
            text.push('\n');
        }
        if header[0] > read {
            let _ = writeln!(
                text,
                "tile::print!: the log overflowed, and only {read} of {} values are shown: print \
                 from fewer programs",
                header[0]
            );
        }
        text
    }
}

fn position(program: u64, [x, y, _]: [u64; 3]) -> (u64, u64, u64) {
    (program % x, program / x % y, program / x / y)
}

/// A tile, printed as Rust prints nested arrays.
struct Elements<'a> {
    elem: ElemType,
    shape: &'a [usize],
    bits: &'a [u64],
}

impl fmt::Display for Elements<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let elem = self.elem;
        let Some((side, shape)) = self.shape.split_first() else {
            let value = Constant::from_bits(elem, self.bits[0]);
            return match (elem, value.as_float()) {
                (ElemType::Bool, _) => write!(f, "{}", value.bits != 0),
                (ElemType::F64, Some(float)) => write!(f, "{float:?}"),
                (_, Some(float)) => write!(f, "{:?}", float as f32),
                (_, None) => write!(f, "{}", value.as_int().unwrap_or_default()),
            };
        };
        for (index, bits) in self.bits.chunks(self.bits.len() / side).enumerate() {
            write!(f, "{}{}", if index == 0 { "[" } else { ", " }, Elements { elem, shape, bits })?;
        }
        f.write_str("]")
    }
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(place) = &self.assertion.place {
            write!(f, "{place}: ")?;
        }
        let message = self.assertion.message.trim_start_matches("assertion failed: ");
        write!(f, "assertion failed in program {:?}: {message}", self.program)
    }
}
