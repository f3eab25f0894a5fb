//! The cache on disk. Each test runs itself again as the processes that share a folder.

use crate::{assert_says, iota};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};
use tile::Result;
use tile::prelude::*;

/// A folder that is removed afterwards.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Folder {
        let name = format!("tile test {} {:?}", std::process::id(), thread::current().id());
        let path = env::temp_dir().join(name);
        fs::create_dir_all(&path).unwrap();
        Folder(path)
    }

    fn entries(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.0.join("v1")).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Stands for an edit of the source, since a trace reads it as it would a constant.
fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tile::autotune(B = [2, 4, 8, 16].into_iter().take(setting("CANDIDATES", 3)), key = [y.len()])]
#[tile::jit(grid = y.len().div_ceil(B))]
fn combine<const B: usize>(x: &[i32], y: &mut [i32]) {
    let i = program_id(0) * B + arange::<B>();
    let both = if setting("SUM", 0) == 1 { x.load(i) + 4 } else { x.load(i) * 4 };
    y.store(i, both + setting("OUTER", 11) as i32);
}

/// In a child, launches and checks `combine`, and gives true.
fn is_child() -> Result<bool> {
    if env::var_os("CACHE_CHILD").is_none() {
        return Ok(false);
    }
    // The first compiles, and the second tunes.
    let best = Device::best()?;
    for dev in [Device::sim(Target::Sm80)?, best] {
        let (x, mut y) = (iota(&dev, [5])?, dev.zeros([5])?);
        combine(&x, &mut y).launch(&dev)?;
        for warps in [1, 2].into_iter().flat_map(|warps| [warps; 4]).zip(1..=setting("PINS", 0)) {
            combine(&x, &mut y).warps(warps.0).stages(warps.1).launch(&dev)?;
        }
        assert_eq!(y.to_vec()?[3] as usize, [12, 7][setting("SUM", 0)] + setting("OUTER", 11));
    }
    Ok(true)
}

fn child(folder: &Path, settings: &[(&str, &str)]) -> Command {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    child.env("TILE_CACHE_DIR", folder).env_remove("TILE_CACHE_MB");
    if !Device::best().unwrap().is_gpu() {
        child.env("TILE_DEVICE", "cpu");
    }
    child.envs([("CACHE_CHILD", "1"), ("TILE_LOG", "1")]).envs(settings.iter().copied());
    child
}

/// Its log, without the interpreter's compiles, which are not cached.
fn finish(mut child: Command) -> String {
    let output = child.output().unwrap();
    let [out, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && out.contains("1 passed"), "{out}{log}");
    let lines =
        log.lines().filter(|line| line.starts_with("tile: ") && !line.contains(" for cpu "));
    Vec::from_iter(lines).join("\n")
}

fn run(folder: &Path, settings: &[(&str, &str)]) -> String {
    finish(child(folder, settings))
}

#[test]
fn a_second_process_compiles_and_tunes_only_what_has_changed() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    assert_says(&run(&folder.0, &[]), &["compiled", "trying 3 of 3"]);
    assert_eq!(run(&folder.0, &[]), "");
    assert_says(&run(&folder.0, &[("CANDIDATES", "4")]), &["trying 1 of 4"]);
    assert_eq!(run(&folder.0, &[("CANDIDATES", "4")]), "");
    for edit in [("OUTER", "12"), ("SUM", "1")] {
        assert_says(&run(&folder.0, &[edit]), &["compiled", "trying 3 of 3"]);
    }
    Ok(())
}

#[test]
fn damaged_entries_are_replaced_and_an_unusable_folder_is_ignored() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    run(&folder.0, &[]);
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[40] ^= 1];
    for damage in damages {
        for entry in folder.entries() {
            let mut bytes = fs::read(&entry).unwrap();
            bytes.resize(bytes.len().max(41), 0);
            damage(&mut bytes);
            fs::write(&entry, &bytes).unwrap();
        }
        assert_says(&run(&folder.0, &[]), &["compiled", "tuned"]);
        assert_eq!(run(&folder.0, &[]), "");
    }
    let file = folder.0.join("a file");
    fs::write(&file, "kept").unwrap();
    assert_says(&run(&file, &[]), &["compiled", "tuned"]);
    assert_eq!(fs::read(file).unwrap(), b"kept");
    Ok(())
}

/// A limit on the size of files kills a process in mid-write, or else fails the write as a full disk does.
#[cfg(unix)]
#[test]
fn a_write_that_is_cut_short_loses_no_result_and_spoils_no_entry() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    let limited = |signals: &str| {
        let (plain, mut shell) = (child(&folder.0, &[("TILE_DEVICE", "cpu")]), Command::new("sh"));
        shell.arg("-c").arg(format!("{signals} ulimit -c 0; ulimit -f 1; exec \"$0\" \"$@\""));
        shell.arg(plain.get_program()).args(plain.get_args()).env_remove("TILE_CACHE_MB");
        shell.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    };
    assert!(!limited("").output().unwrap().status.success());
    assert_says(&finish(limited("trap '' XFSZ;")), &["compiled"]);
    assert_says(&run(&folder.0, &[]), &["compiled"]);
    assert_eq!(run(&folder.0, &[]), "");
    Ok(())
}

#[test]
fn a_draft_that_a_killed_process_left_is_removed() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    let draft = folder.0.join("v1/.tile-draft-killed");
    fs::create_dir_all(folder.0.join("v1")).unwrap();
    fs::File::create(&draft).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    run(&folder.0, &[]);
    assert!(!draft.exists());
    Ok(())
}

#[test]
fn the_limit_holds_and_spares_other_files() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    run(&folder.0, &[("TILE_CACHE_MB", "0")]);
    assert!(folder.entries().is_empty());
    let bytes = || folder.entries().iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    run(&folder.0, &[("PINS", "8")]);
    assert!(bytes() > 5000);
    let notes = folder.0.join("v1/notes.tile");
    fs::write(&notes, "").unwrap();
    run(&folder.0, &[("PINS", "8"), ("SUM", "1"), ("TILE_CACHE_MB", "0.005")]);
    assert!(bytes() <= 5000 && notes.exists());
    Ok(())
}

#[test]
fn eight_processes_fill_a_folder_while_entries_are_deleted() -> Result<()> {
    if is_child()? {
        return Ok(());
    }
    let folder = &Folder::new();
    // Each process takes long to open a GPU, and the simulator's entries are written in the same way.
    let child = || child(&folder.0, &[("PINS", "8"), ("TILE_DEVICE", "cpu")]);
    for _ in 0..20 {
        let _ = fs::remove_dir_all(folder.0.join("v1"));
        let children = [(); 8].map(|()| child()).map(|child| thread::spawn(|| finish(child)));
        while !children.iter().all(thread::JoinHandle::is_finished) {
            folder.entries().iter().step_by(2).for_each(|entry| drop(fs::remove_file(entry)));
            thread::sleep(std::time::Duration::from_millis(5));
        }
        assert!(children.into_iter().all(|child| child.join().is_ok()));
    }
    Ok(())
}
