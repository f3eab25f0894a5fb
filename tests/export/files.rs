//! An export's folder and its manifest.

use crate::{export_centre, export_matmul, matmul};
use std::fs;
use std::path::Path;
use tile::prelude::*;
use tile::{ErrorKind, Export, Result};

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, part: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "no `{part}` in: {error}");
}

#[test]
fn an_export_holds_the_code_that_compile_gives() -> Result<()> {
    let (a, b, mut c) = (placeholder([257, 72]), placeholder([72, 80]), placeholder([257, 80]));
    let export = export_matmul()?;
    assert_eq!(export.ptx(), matmul(&a, &b, &mut c).compile(export.target())?.ptx());
    Ok(())
}

#[test]
fn a_damaged_or_newer_manifest_is_an_error_with_its_line() -> Result<()> {
    let (folder, export) = (tempfile::tempdir().unwrap(), export_matmul()?);
    export.save(&folder)?;
    let (path, good) = (folder.path().join("manifest.toml"), export.to_string());
    let load = |text: &str| {
        fs::write(&path, text).unwrap();
        Export::load(&folder)
    };
    let edits = [
        (
            "version = 1",
            "version = 3",
            "the file has version 3, and this Tile reads 2: upgrade Tile",
        ),
        ("target = \"sm_90\"", "target = \"sm_9\"", "expected a target"),
        ("threads = ", "threads = -", "expected a number from 1 to 1024"),
        ("threads = ", "treads = ", "unknown field `treads`"),
        ("tile = 64", "tile = 0", "expected a number from 1"),
        ("\"bf16\"", "\"bf17\"", "expected a type"),
        (", written = true", "", "`written` is missing"),
        ("tensor = \"b\"", "tensor = \"d\"", "expected a tensor's name"),
        ("axes = [1, 0]", "axes = [2, 0]", "expected a number from 0 to 1"),
        (
            "value = \"a.strides[0]\"",
            "value = \"a.strides[2]\"",
            "expected a value of the arguments",
        ),
        ("multiple_of = 16", "steps = 1", "expected one test"),
        ("entry = \"", "entry = ", ""),
    ];
    for (from, to, part) in edits {
        let line = 1 + good.lines().position(|line| line.contains(from)).unwrap();
        let part = format!("manifest.toml: line {line}: {part}");
        assert_fails(load(&good.replacen(from, to, 1)), ErrorKind::File, &part);
    }
    let loosened = good.replacen("multiple_of = 16", "multiple_of = 2", 1);
    assert_fails(load(&loosened), ErrorKind::File, "line 2: the checksum does not fit");
    for end in (0..good.len() - 1).step_by(37) {
        assert_fails(load(&good[..end]), ErrorKind::File, "manifest.toml: line ");
    }
    assert_eq!(load(&good.replace('\n', "\r\n"))?, export);
    assert_eq!(load(&good.replace(" = ", "=").replace(",\n", ", # a row\n"))?, export);

    fs::write(folder.path().join("tile_matmul.ptx"), &export.ptx()[1..]).unwrap();
    assert_fails(Export::load(&folder), ErrorKind::File, "tile_matmul.ptx: it is not the PTX");
    assert_fails(Export::load(folder.path().join("none")), ErrorKind::File, "cannot read");
    Ok(())
}

#[test]
fn saving_replaces_an_export_and_nothing_else() -> Result<()> {
    let (root, old) = (tempfile::tempdir().unwrap(), export_centre()?);
    let folder = root.path().join("new/out");
    let (x, mut y) = (placeholder([4, 64]), placeholder([4, 64]));
    let new = crate::centre(&x, &mut y).export("centre", Target::Sm80)?;
    old.save(&folder)?;
    new.save(&folder)?;
    assert_eq!(
        names(&folder),
        ["manifest.toml", "tile_centre.c", "tile_centre.h", "tile_centre.ptx"]
    );

    assert_fails(export_matmul()?.save(&folder), ErrorKind::File, "it holds `tile_centre.");
    fs::write(folder.join("notes.txt"), "mine").unwrap();
    assert_fails(old.save(&folder), ErrorKind::File, "it holds `notes.txt`, which would be lost");
    assert_fails(old.save(folder.join("notes.txt")), ErrorKind::File, "cannot export to");
    assert_eq!(Export::load(&folder)?, new);

    // The manifest is written, and then a file's name proves too long.
    let long = crate::centre(&x, &mut y).export(&"n".repeat(300), Target::Sm80)?;
    assert_fails(long.save(root.path().join("new/long")), ErrorKind::File, "cannot export to");
    assert_eq!(names(&root.path().join("new")), ["out"]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn saving_keeps_links_and_modes_and_spares_what_is_read_only() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let chmod = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
    let (root, old) = (tempfile::tempdir().unwrap(), export_centre()?);
    let (x, mut y) = (placeholder([4, 64]), placeholder([4, 64]));
    let new = crate::centre(&x, &mut y).export("centre", Target::Sm80)?;
    let [link, real, header] =
        ["link", "real", "real/tile_centre.h"].map(|it| root.path().join(it));
    symlink("real", &link).unwrap();
    old.save(root.path().join("link/"))?;
    chmod(&real, 0o710).and(chmod(&header, 0o600)).unwrap();
    new.save(&link)?;
    assert_eq!((link.is_symlink(), mode(&real), mode(&header)), (true, 0o710, 0o600));

    for protected in [&real, &header] {
        chmod(protected, 0o500).unwrap();
        assert_fails(old.save(&link), ErrorKind::File, "read-only");
        chmod(protected, 0o700).unwrap();
    }
    assert_eq!(Export::load(&real)?, new);
    assert_eq!(names(root.path()), ["link", "real"]);
    Ok(())
}

#[tile::jit(grid = 1)]
fn asserts(x: &[i32]) {
    tile::assert!(x.load(0) > 0);
}

#[test]
fn what_cannot_be_exported_says_why() {
    let x = placeholder([4]);
    assert_fails(asserts(&x).export("it", Target::Sm80), ErrorKind::Kernel, "it prints or asserts");
    assert_fails(asserts(&x).export("", Target::Sm80), ErrorKind::Argument, "must not be empty");
}

#[test]
fn an_export_of_version_1_is_read_whole() -> Result<()> {
    let folder = Path::new("tests/fixtures/export_1");
    let (export, read) =
        (Export::load(folder)?, |name| fs::read_to_string(folder.join(name)).unwrap());
    assert_eq!(export.to_string(), read("manifest.toml"));
    assert_eq!(export.ptx(), read("tile_matmul.ptx"));
    Ok(())
}
