//! The command line.

use crate::library::ALGORITHMS;
use crate::sizes;
use crate::workloads::{Visitor, Workload, suite};
use std::path::PathBuf;
use tile::__rt::host::Config;

pub const USAGE: &str = "\
usage: bench [NAME...] [OPTION...]

Tunes, checks and times each named workload on the GPU, or else all of them. `softmax@781`,
`layer_norm@781` and `copy@3-0` name a row length or two offsets, and `lengths` a sweep of those.

  --json FILE     write {\"workload\": microseconds}
  --latency       time warm launches and cold compiles: `launch`, `launch/tensor_maps`, `compile/NAME`
  --tuning        time the tuner, judge its winners, and time a later process's first launch
  --step NAME     one process of --tuning: `cold` or `warm`
  --sweep         also print the tuner's table
  --explain       also print the compiler's decisions
  --config TEXT   pin a configuration, such as \"BM=128 warps=8\"; other fields keep their defaults
  --once          for a profiler: launch and check the pinned or default configuration, and no more
  --turns N       time each N times; after each, print `turn NAME MICROSECONDS` and wait for a line
  --append        keep what FILE already holds";

/// The workloads whose compile `benches/peers/latency.py` times.
const LATENCY_NAMES: [&str; 5] =
    ["swiglu", "softmax", "layer_norm", "matmul_4096", "attention_causal"];

const TUNING_NAMES: [&str; 3] = ["softmax", "matmul_4096", "attention_causal"];

#[derive(Default)]
pub struct Options {
    pub names: Vec<String>,
    pub json: Option<PathBuf>,
    pub latency: bool,
    pub tuning: bool,
    pub step: Option<String>,
    pub sweep: bool,
    pub explain: bool,
    pub once: bool,
    pub append: bool,
    pub turns: usize,
    config: Option<String>,
    /// The arguments that are not names.
    pub switches: Vec<String>,
}

impl Visitor for Vec<String> {
    fn visit(&mut self, name: &str, _: impl Workload) {
        self.push(name.into());
    }
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Options, String> {
        let (mut options, mut known) = (Options::default(), Vec::new());
        suite(&mut known);
        known.extend(ALGORITHMS.map(|algorithm| algorithm.name.into()));
        while let Some(arg) = args.next() {
            if known.contains(&arg) || sizes::point(&arg, &mut Vec::new()).is_some() {
                options.names.push(arg);
                continue;
            }
            if arg == "lengths" {
                options.names.extend(sizes::sweep_names());
                continue;
            }
            options.switches.push(arg.clone());
            let mut value = || {
                let value = args.next().ok_or(format!("{arg} needs a value"))?;
                options.switches.push(value.clone());
                Ok::<_, String>(value)
            };
            match arg.as_str() {
                "--json" => options.json = Some(value()?.into()),
                "--config" => options.config = Some(value()?),
                "--latency" => options.latency = true,
                "--tuning" => options.tuning = true,
                "--step" => options.step = Some(value()?),
                "--sweep" => options.sweep = true,
                "--explain" => options.explain = true,
                "--once" => options.once = true,
                "--turns" => options.turns = value()?.parse().or(Err("--turns needs a count"))?,
                "--append" => options.append = true,
                _ if arg.starts_with('-') => return Err(format!("no option {arg}\n\n{USAGE}")),
                _ => return Err(format!("no workload `{arg}`: there are {}", known.join(", "))),
            }
        }
        if options.once && (options.latency || options.sweep || options.json.is_some()) {
            return Err("--once times nothing, so it takes no --latency, --sweep or --json".into());
        }
        let switches = [options.tuning, options.latency, options.sweep, options.explain];
        if switches.contains(&true) || options.config.is_some() {
            let is_algorithm = |name: &String| ALGORITHMS.iter().any(|each| each.name == name);
            if let Some(name) = options.names.iter().find(|name| is_algorithm(name)) {
                return Err(format!(
                    "`{name}` is a call of the library, not one kernel to tune, compile or explain"
                ));
            }
            known.retain(|name| !is_algorithm(name));
        }
        if options.tuning && options.names.is_empty() {
            options.names = TUNING_NAMES.map(From::from).into();
        }
        if options.names.is_empty() {
            options.names =
                if options.latency { LATENCY_NAMES.map(From::from).into() } else { known };
        }
        Ok(options)
    }

    /// The configuration to use without tuning, if there is one.
    pub fn pinned<C: Config + Default>(&self) -> Result<Option<C>, String> {
        let Some(text) = &self.config else { return Ok(self.once.then(C::default)) };
        let mut sizes = C::default().to_sizes();
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let field = C::FIELDS.iter().position(|field| field.name == name);
            let field = field.ok_or(format!("its configuration has no field `{name}`"))?;
            sizes[field] = value.parse().map_err(|_| format!("expected a number in `{word}`"))?;
        }
        Ok(Some(C::from_sizes(&sizes)))
    }
}
