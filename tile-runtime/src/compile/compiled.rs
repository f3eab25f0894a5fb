//! A kernel compiled for a target, and the report on it.

use crate::Result;
use crate::compile::variant::{Parts, Variant};
use std::fmt;
use tile_codegen::{Note, NoteKind, Output, Target};
use tile_ir::split::WORKSPACE_PREFIX;
use tile_ir::{Kernel, Loc};

/// A kernel's code, from [`Launch::compile`](crate::Launch::compile).
///
/// Its texts are the same on every run and machine, but change between releases of Tile.
#[derive(Clone)]
pub struct Compiled {
    kernel: Kernel,
    #[cfg(feature = "mlir")]
    facts: tile_codegen::Facts,
    output: Output,
    target: Target,
    settings: Vec<(&'static str, usize)>,
}

impl Compiled {
    pub(crate) fn new(
        variant: &Variant,
        parts: u64,
        grid: [u64; 3],
        target: Target,
    ) -> Result<Compiled> {
        let (mut compiled, refusal) =
            variant
                .build_parts(Parts::on_any_card(parts), grid, |code| Compiled::of(code, target))?;
        if parts > 1 {
            let notes = &mut compiled.output.notes;
            // How the parts meet is not the user's to change.
            notes.retain(|note| !note.text.contains(WORKSPACE_PREFIX));
            let text = match refusal {
                None => format!(
                    "each program of the last wave splits its first loop among {parts} blocks"
                ),
                Some(refusal) => format!("no loop is split among blocks, because {refusal}"),
            };
            notes.push(Note { loc: Loc::NONE, kind: NoteKind::Instruction, text });
        }
        Ok(compiled)
    }

    fn of(variant: &Variant, target: Target) -> Result<Compiled> {
        let optimized = variant.optimize()?;
        let output = variant.generate(&optimized, target)?;
        Ok(Compiled {
            #[cfg(feature = "mlir")]
            facts: variant.all_facts(&optimized),
            kernel: optimized.kernel,
            output,
            target,
            settings: variant.settings(),
        })
    }

    /// The PTX, with no paths or line numbers, so that it suits a snapshot test.
    pub fn ptx(&self) -> &str {
        &self.output.ptx
    }

    /// The PTX that a device is given, with `.file` and `.loc` directives.
    pub fn ptx_with_lines(&self) -> &str {
        &self.output.ptx_with_lines
    }

    /// The optimised IR, with no paths or line numbers.
    pub fn ir(&self) -> String {
        self.kernel.to_string()
    }

    /// The kernel as an MLIR module in the dialects `func`, `arith`, `math`, `scf`, `vector` and
    /// `memref`. It is what the device `cpu` compiles on a host with 256-bit vectors, whatever this
    /// host or the target is. It needs the feature `mlir`, and fails for a kernel with inline PTX.
    #[cfg(feature = "mlir")]
    pub fn mlir(&self) -> Result<String> {
        use tile_codegen::mlir::{Vectors, text};
        let name = &self.kernel.signature.name;
        text(&self.kernel, &self.facts, Vectors::Bits256)
            .map_err(|error| crate::Error::from(error).within(format_args!("kernel `{name}`")))
    }

    /// The architecture that it is for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The threads of one program.
    pub fn threads(&self) -> usize {
        self.output.threads
    }

    /// The shared memory of one program.
    pub fn shared_bytes(&self) -> usize {
        self.output.shared_bytes
    }

    /// The kernel's source, with each of the compiler's decisions under its line. It ends with what most likely
    /// costs time, if anything does.
    pub fn explain(&self) -> Explanation<'_> {
        Explanation(self)
    }

    /// All that the code generator gave.
    #[doc(hidden)]
    pub fn output(&self) -> &Output {
        &self.output
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Compiled({} for {})", self.kernel.signature.name, self.target)
    }
}

/// A longer list would not be read.
const MAX_ADVICE: usize = 4;

/// A report for people to read, from [`Compiled::explain`]. Print it.
#[derive(Clone, Copy, Debug)]
pub struct Explanation<'a>(&'a Compiled);

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Compiled { kernel, output, target, settings, .. } = self.0;
        write!(f, "`{}` for {target} with", kernel.signature.name)?;
        settings.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        writeln!(
            f,
            ": {} threads, {} bytes of shared memory",
            output.threads, output.shared_bytes
        )?;

        // Every line of the functions that were traced, and any other that has a note.
        let mut lines = Vec::new();
        for (file, source) in kernel.files.iter() {
            for (first, text) in &source.functions {
                lines.extend((*first..).zip(text.lines()).map(|(line, _)| Loc { file, line }));
            }
        }
        let (mut advice, notes): (Vec<_>, Vec<_>) =
            output.notes.iter().partition(|note| matches!(note.kind, NoteKind::Advice(_)));
        lines.extend(notes.iter().map(|note| note.loc));
        lines.sort_by_key(|&loc| (kernel.place(loc).is_none(), loc));
        lines.dedup();

        let places = Vec::from_iter(lines.iter().map(|&loc| kernel.place(loc).unwrap_or_default()));
        let width = places.iter().map(|place| place.chars().count()).max().unwrap_or(0);
        let mut previous = None;
        for (&loc, place) in lines.iter().zip(&places) {
            if previous.replace(Loc { line: loc.line + 1, ..loc }) != Some(loc) {
                writeln!(f)?;
            }
            let source = kernel.source_line(loc).unwrap_or_default().trim_end();
            if !place.is_empty() {
                writeln!(f, "{}", format!("{place:width$} | {source}").trim_end())?;
            }
            let indent = source.len() - source.trim_start().len();
            let mut said = Vec::new();
            // An unrolled loop repeats its notes.
            for note in notes.iter().filter(|note| note.loc == loc) {
                if !said.contains(&note) {
                    writeln!(f, "{:width$} | {:indent$}^ {}", "", "", note.text)?;
                    said.push(note);
                }
            }
        }

        advice.sort_by_key(|note| note.kind);
        if !advice.is_empty() {
            writeln!(f, "\nLikely costs:")?;
        }
        for note in advice.into_iter().take(MAX_ADVICE) {
            let place = kernel.place(note.loc).map(|place| place + ": ").unwrap_or_default();
            writeln!(f, "- {place}{}", note.text)?;
        }
        Ok(())
    }
}
