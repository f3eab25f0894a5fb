//! Builds exports against a stand-in for the driver, and replays what that records on the simulator.

use crate::child::in_child;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tile::{Export, Result};
use tile_ir::ElemType;
use tile_sim::{Launch, Memory, Module, Region, Swizzle, TensorMap};

const FOLDER: &str = "STAND_IN_FOLDER";
const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

/// The stand-in, which is this process's driver too.
pub struct StandIn(PathBuf);

/// Runs a test in a child process whose driver is the stand-in.
pub fn with_stand_in(test: impl FnOnce(&StandIn) -> Result<()>) {
    with_stand_in_as(&[], test);
}

/// The same, with some of the variables that `driver.c` reads. The parent gets what the child printed.
pub fn with_stand_in_as(
    settings: &[(&str, &str)],
    test: impl FnOnce(&StandIn) -> Result<()>,
) -> Option<String> {
    if let Ok(folder) = env::var(FOLDER) {
        in_child(&variables(&folder, settings), || test(&StandIn(folder.clone().into())));
        return None;
    }
    if !cfg!(target_os = "linux") || Command::new("cc").arg("--version").output().is_err() {
        // The harness would hide what `eprintln!` says.
        io::stderr().write_all(b"launcher test skipped: it needs Linux and `cc`\n").unwrap();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    // Whatever else the runtime looks up succeeds and does nothing.
    let (driver, wanted) =
        (include_str!("driver.c"), include_str!("../../tile-runtime/src/cuda/driver.rs"));
    let names = wanted.split("fn cu").skip(1).filter_map(|rest| Some(rest.split_once('(')?.0));
    let rest = names.filter(|name| !driver.contains(&format!("int cu{name}(")));
    let rest = String::from_iter(rest.map(|name| format!("int cu{name}(void) {{ return 0; }}\n")));
    fs::write(folder.path().join("driver.c"), [driver, &rest].concat()).unwrap();
    cc(folder.path(), &["-shared", "-fPIC", "driver.c", "-o", "libcuda.so"]);
    fs::hard_link(folder.path().join("libcuda.so"), folder.path().join("libcuda.so.1")).unwrap();
    in_child(&variables(folder.path().to_str().unwrap(), settings), || Ok(()))
}

fn variables<'a>(folder: &'a str, settings: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&[(FOLDER, folder), ("LD_LIBRARY_PATH", folder), ("TILE_CACHE_MB", "0")], settings].concat()
}

fn cc(folder: &Path, words: &[&str]) {
    let output = Command::new("cc").current_dir(folder).args(STRICT).args(words).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

impl StandIn {
    /// Takes the lines that were recorded since the last call.
    pub fn take(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.join("record")).unwrap_or_default();
        fs::write(self.0.join("record"), "").unwrap();
        text.lines().map(str::to_owned).collect()
    }

    /// Builds `caller.c` with an export, after a trip through its manifest.
    pub fn build(&self, export: &Export, symbol: &str, arguments: &str) -> Result<Caller<'_>> {
        export.save(self.0.join(symbol))?;
        assert_eq!(&Export::load(self.0.join(symbol))?, export);
        fs::write(self.0.join("caller.c"), include_str!("caller.c")).unwrap();
        let program = format!("{symbol}.out");
        let words = [
            format!("-DHEADER=\"{symbol}/{symbol}.h\""),
            format!("-DSYMBOL={symbol}"),
            format!("-DARGUMENTS={arguments}"),
            format!("{symbol}/{symbol}.c"),
        ];
        let rest = ["-std=c11", "caller.c", "-L.", "-lcuda", "-o", &program];
        cc(&self.0, &Vec::from_iter(words.iter().map(String::as_str).chain(rest)));
        Ok(Caller { stand_in: self, program: self.0.join(program) })
    }

    /// The PTX that was loaded last.
    pub fn ptx(&self) -> String {
        fs::read_to_string(self.0.join("loaded.ptx")).unwrap()
    }

    /// Runs a recorded launch of the PTX that was loaded last, on buffers at these addresses.
    pub fn simulate(&self, record: &[String], buffers: &mut [(u64, Vec<u8>)]) {
        let (mut entry, mut launch) = ("", Launch::new([0; 3], [0; 3], []));
        for line in record {
            let (kind, rest) = line.split_once(' ').unwrap();
            let n = Vec::from_iter(rest.split(' ').map_while(|word| word.parse::<u64>().ok()));
            match kind {
                "entry" => entry = rest,
                "launch" => {
                    launch.grid = [0, 1, 2].map(|at| n[at] as u32);
                    launch.block = [3, 4, 5].map(|at| n[at] as u32);
                    launch.shared_bytes = n[6] as u32;
                }
                "word" => launch.params.extend(n[0].to_le_bytes()),
                "map" => {
                    let column = |at: usize| Vec::from_iter(n[6 + at..].iter().copied().step_by(4));
                    let sides = Vec::from_iter(column(2).into_iter().map(|side| side as u32));
                    let bytes = (2 * n[1] as u32).max(1);
                    let swizzle = Swizzle::from_bytes(16 << n[2]).unwrap();
                    let map =
                        TensorMap::new(n[0], bytes, &column(0), &column(1)[1..], &sides, swizzle);
                    map.unwrap().append_to(&mut launch.params);
                }
                _ => {}
            }
        }
        let mut memory = Memory::new();
        for (address, bytes) in buffers {
            memory.add(Region::writable(*address, bytes));
        }
        let module = Module::parse(&self.ptx()).unwrap();
        module.launch(entry, &launch, &memory).unwrap();
    }
}

/// A `tile_tensor`.
pub fn tensor(address: u64, elem: ElemType, shape: &[i64], strides: &[i64]) -> String {
    let code = 1 + ElemType::ALL.iter().position(|&each| each == elem).unwrap();
    let axes = shape.iter().zip(strides).map(|(extent, stride)| format!(" {extent} {stride}"));
    format!("{address} {code} {}{}", shape.len(), String::from_iter(axes))
}

/// A C program that launches one export.
pub struct Caller<'a> {
    stand_in: &'a StandIn,
    program: PathBuf,
}

impl Caller<'_> {
    /// What the driver was asked for, or else the status and the message, once it is seen that
    /// nothing was launched.
    pub fn call_with(
        &self,
        variables: &[(&str, &str)],
        words: &[String],
    ) -> Result<Vec<String>, String> {
        self.stand_in.take();
        let output = Command::new(&self.program)
            .args(words)
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let (said, record) = (String::from_utf8(output.stdout).unwrap(), self.stand_in.take());
        if said == "0 " {
            return Ok(record);
        }
        assert!(!launches(&record), "{said}");
        Err(said)
    }

    pub fn call(&self, words: &[String]) -> Result<Vec<String>, String> {
        self.call_with(&[], words)
    }

    /// Asserts that a call is refused as a bad argument, in these words.
    #[track_caller]
    pub fn refuses(&self, words: &[String], part: &str) {
        let said = self.call(words).expect_err(part);
        assert!(said.starts_with("1 kernel `") && said.contains(part), "no `{part}` in: {said}");
    }
}

pub fn launches(record: &[String]) -> bool {
    record.iter().any(|line| line.starts_with("launch "))
}
