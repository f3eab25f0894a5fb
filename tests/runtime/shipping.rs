//! Tuning files.

use crate::cache::Folder;
use crate::child::in_child;
use crate::{assert_fails, assert_says};
use std::fs;
use tile::ErrorKind::{File, Untuned};
use tile::prelude::*;
use tile::{OnMiss, Result, Tuning};

#[tile::autotune(B = [4, 8], warps = [2, 1], key = [x.len()], compare = false)]
#[tile::jit]
fn side<const B: usize>(x: &mut [i32]) {
    x.store(0, B as i32);
}

const FILE: &str = r#"version = 1

[[winner]]
kernel = "side"
card = "cpu"
arguments = "x: i32"
key = [8]
config = { B = 32, warps = 8 }

[[winner]]
kernel = "side"
card = "cpu"
arguments = "x: i32"
key = [1024]
config = { B = 64 }
"#;

fn launch(len: usize) -> Result<i32> {
    let dev = Device::cpu()?;
    let mut x = dev.zeros([len])?;
    side(&mut x).launch(&dev)?;
    Ok(x.to_vec()?[0])
}

#[test]
fn an_installed_file_decides_and_a_frozen_one_never_tunes() {
    let printed = in_child(&[("TILE_LOG", "1")], || {
        let (tuning, dev): (Tuning, _) = (FILE.parse()?, Device::cpu()?);
        assert!(launch(8)? <= 8);
        tuning.clone().install(OnMiss::Fail);
        assert_eq!([launch(8)?, launch(1008)?], [32, 64]);
        assert_eq!(
            side(&mut dev.zeros([1024])?).prepare(&dev)?.to_string(),
            "B=64 warps=2 stages=3"
        );
        assert_fails(launch(12), Untuned, &["`side`", "frozen", "key = [12]"]);
        tuning.clone().install(OnMiss::Nearest);
        assert_eq!([launch(12)?, launch(300)?], [32, 64]);
        tuning.install(OnMiss::Tune);
        assert!(launch(8)? == 32 && launch(12)? <= 8);

        for (old, new, says) in
            [("x: i32", "y: i32", "were (y), and are (x)"), ("B =", "BM =", "no `BM`")]
        {
            FILE.replace(old, new).parse::<Tuning>()?.install(OnMiss::Nearest);
            assert_fails(launch(8), Untuned, &["key [1024] on cpu is out of date", says]);
        }
        Ok(())
    });
    printed.inspect(|text| assert_eq!(text.matches("tile: tuned").count(), 2, "{text}"));
}

#[test]
fn what_a_process_found_is_merged_into_a_file_and_serves_again() {
    in_child(&[], || {
        let (folder, dev) = (Folder::new(), Device::for_tests()?.pop().unwrap());
        let (path, mut x) = (folder.0.join("tuning.toml"), dev.zeros([101])?);
        fs::write(&path, FILE).unwrap();
        let (winner, on_cpu) = (side(&mut x.slice_mut(1..)).prepare(&dev)?, launch(8)?);
        Tuning::current().save(&path)?;
        let text = fs::read_to_string(&path).unwrap();
        assert_says(&text, &["B = 64", "key = [127]"]);
        assert_eq!(text.matches("[[winner]]").count(), 3, "{text}");
        Tuning::read(&path)?.install(OnMiss::Fail);
        assert_eq!((side(&mut x.slice_mut(1..)).prepare(&dev)?, launch(8)?), (winner, on_cpu));
        Ok(())
    });
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() -> Result<()> {
    let tuning: Tuning = FILE.parse()?;
    assert_eq!(tuning.to_string(), FILE);
    for text in [
        FILE.replace('\n', "\r\n"),
        format!("\u{feff}{FILE}"),
        FILE.replace('\n', "  # a comment\n"),
        FILE.replace("x: i32", "x:\u{a0}i32"),
        FILE.replace("kernel = \"side\"\ncard = \"cpu\"", "card='cpu'\n\tkernel = 'side'"),
        FILE.replace("config = { B = 32, warps = 8 }", "[winner.config]\nwarps = 8\nB = 0x20"),
    ] {
        assert_eq!(text.parse::<Tuning>()?, tuning, "{text}");
    }
    let odd: Tuning = FILE.replace("cpu", r#"a \"b\" \\ \n é"#).parse()?;
    assert_eq!(odd.to_string().parse::<Tuning>()?, odd);
    Ok(())
}

#[test]
fn a_damaged_or_newer_file_names_its_line_and_is_not_overwritten() -> Result<()> {
    let (folder, tuning) = (Folder::new(), FILE.parse::<Tuning>()?);
    let path = folder.0.join("tuning.toml");
    for (old, new, says) in [
        ("version = 1", "\nversion = 3", "line 2: the file has version 3"),
        ("version = 1", "", "line 1: a tuning file starts with"),
        ("key = [8]", "<<<<<<< HEAD", "line 7: "),
        ("B = 64", "B = -1", "line 15: expected a whole number"),
        ("key = [1024]", "", "line 10: missing field `key`"),
        ("key = [8]", "key =\u{a0}[8]", "The line holds U+00A0: type a plain space"),
        ("key = [8]", "keys = [8]", "line 7: unknown field `keys`"),
    ] {
        let text = FILE.replace(old, new);
        fs::write(&path, &text).unwrap();
        assert_fails(tuning.save(&path), File, &["tuning.toml", says]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    Ok(())
}

#[test]
fn a_file_of_version_1_is_read_whole_and_serves() {
    in_child(&[], || {
        let text = include_str!("../fixtures/tuning_1.toml");
        let tuning: Tuning = text.parse()?;
        assert_eq!(tuning.to_string(), text);
        tuning.install(OnMiss::Fail);
        assert_eq!([launch(8)?, launch(1000)?], [8, 8]);
        Ok(())
    });
}

mod namesake {
    #[tile::autotune(B = [64, 128], key = [x.len()], compare = false)]
    #[tile::jit]
    pub fn side<const B: usize>(x: &mut [i32]) {
        x.store(0, B as i32);
    }
}

#[test]
fn kernels_of_one_name_have_their_own_entries() {
    in_child(&[], || {
        let dev = Device::cpu()?;
        let both = || -> Result<[usize; 2]> {
            let mut x = dev.zeros([8])?;
            Ok([side(&mut x).prepare(&dev)?.B, namesake::side(&mut x).prepare(&dev)?.B])
        };
        let (tuned, text) = (both()?, Tuning::current().to_string());
        assert_says(&text, &["version = 2", "::shipping\"", "::shipping::namesake\""]);
        text.parse::<Tuning>()?.install(OnMiss::Fail);
        assert_eq!(both()?, tuned);

        text.replace("::namesake", "::moved").parse::<Tuning>()?.install(OnMiss::Nearest);
        assert_fails(both(), Untuned, &["a kernel of that name in", "::moved"]);

        // Version 1 has no modules, so each takes the entry that is among its candidates.
        let lines = text.lines().filter(|line| !line.starts_with("module"));
        let old = Vec::from_iter(lines).join("\n").replace("version = 2", "version = 1");
        old.parse::<Tuning>()?.install(OnMiss::Fail);
        assert_eq!(both()?, tuned);
        Ok(())
    });
}

#[test]
fn saves_at_the_same_time_keep_every_winner() {
    let folder = Folder::new();
    let path = &folder.0.join("tuning.toml");
    std::thread::scope(|scope| {
        for key in 9..17 {
            let tuning: Tuning = FILE.replace("[8]", &format!("[{key}]")).parse().unwrap();
            scope.spawn(move || tuning.save(path).unwrap());
        }
    });
    assert_eq!(fs::read_to_string(path).unwrap().matches("[[winner]]").count(), 9);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_save_keeps_the_mode() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let path = folder.0.join("tuning.toml");
    fs::write(&path, "version = 1\n").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    FILE.parse::<Tuning>()?.save(&path)?;
    assert_eq!(fs::read_to_string(&path).unwrap(), FILE);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    Ok(())
}
