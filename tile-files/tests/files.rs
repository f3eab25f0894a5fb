//! `.npy` and safetensors files, good and damaged.

use std::fmt::Debug;
use std::fs;
use tile::ErrorKind::{self, Argument, File};
use tile::Result;
use tile::prelude::*;
use tile_files::*;

fn up<T: Elem>(dev: &Device, data: &[T]) -> Array<T, 1> {
    dev.upload(data, [data.len()]).unwrap()
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

/// A file in version 1.0 of NumPy's format.
fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

#[test]
fn npy_files_are_read_in_either_order_and_written() -> Result<()> {
    for dev in &Device::for_tests()? {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a 'b'.npy");
        fs::write(&path, npy(">i2", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]))
            .unwrap();
        let x = read_npy::<i16, 2>(dev, &path)?;
        assert_eq!((x.shape(), x.to_vec()?), ([2, 3], vec![1, 2, 3, 4, 5, 256]));
        write_npy(&x.t(), &path)?;
        assert!(fs::read(&path).unwrap().ends_with(&[1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 0, 1]));
        let back = read_npy::<i16, 2>(dev, &path)?;
        assert_eq!((back.shape(), back.to_vec()?), ([3, 2], x.t().to_vec()?));

        write_npy(&dev.upload(&[-0.0f64], [])?, &path)?;
        assert_eq!(read_npy::<f64, 0>(dev, &path)?.to_vec()?[0].to_bits(), 1 << 63);
        write_npy(&dev.zeros::<bool, 2>([0, 4])?, &path)?;
        assert_eq!(read_npy::<bool, 2>(dev, &path)?.shape(), [0, 4]);
    }
    Ok(())
}

#[test]
fn a_bad_npy_file_is_named_with_the_cause() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir().unwrap());
    let (path, good) = (folder.path().join("x.npy"), npy("<i2", "False", "(2, 3)", &[0; 12]));
    assert_fails(read_npy::<i16, 2>(&dev, &path), File, &["cannot read", "x.npy"]);
    for (file, cause) in [
        (good[..good.len() - 1].to_vec(), "takes 12 bytes, and it has 11"),
        (good[..40].to_vec(), "cut off within its header"),
        (b"P6 not an array at all".to_vec(), "not a .npy file"),
        (npy("<f4", "False", "(2, 3)", &[0; 24]), "'<f4', not `i16`"),
        (npy("|O", "False", "(2, 3)", &[]), "not `i16`"),
        (npy("<i2", "False", "(6,)", &[0; 12]), "shape [6], and rank 2"),
        (npy("<i2", "False", "(4294967296, 4294967296)", &[]), "2^64"),
    ] {
        fs::write(&path, file).unwrap();
        assert_fails(read_npy::<i16, 2>(&dev, &path), File, &["x.npy", cause]);
    }
    for len in 0..good.len() {
        fs::write(&path, &good[..len]).unwrap();
        assert_fails(read_npy::<i16, 2>(&dev, &path), File, &["x.npy"]);
    }
    Ok(())
}

#[test]
fn a_failed_write_leaves_everything_as_it_was() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir().unwrap());
    let (path, taken) = (folder.path().join("x.npy"), folder.path().join("taken"));
    fs::write(&path, "good").unwrap();
    fs::create_dir(&taken).unwrap();
    assert_fails(write_npy(&up(&dev, &[bf16::ONE]), &path), File, &["NumPy has no `bf16`"]);
    let x = up(&dev, &[1i16]);
    assert_fails(write_npy(&x.slice(..2), &path), Argument, &["0..2"]);
    assert_fails(write_npy(&x, &taken), File, &["cannot write", "taken"]);
    assert_eq!(fs::read(&path).unwrap(), b"good");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    Ok(())
}

#[test]
fn safetensors_keep_names_types_and_shapes() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir().unwrap());
    let (path, name) = (folder.path().join("w.safetensors"), "h.0 \"é\"\n\\");
    let mut writer = SafetensorsWriter::default();
    writer.add(name, &dev.upload(&[1i16, 2, 3, 4], [2, 2])?.t())?;
    writer.add("scale", &up(&dev, &[bf16::PI]))?;
    writer.set_metadata("letters", "a\"b");
    for taken in ["scale", "__metadata__"] {
        assert_fails(writer.add(taken, &up(&dev, &[bf16::PI])), Argument, &[taken]);
    }
    writer.write(&path)?;

    let file = Safetensors::open(&path)?;
    assert_eq!((file.names(), file.shape(name)?), (vec![name.into(), "scale".into()], &[2, 2][..]));
    assert_eq!((file.metadata("letters"), file.metadata("other")), (Some("a\"b"), None));
    assert_eq!(file.read::<i16, 2>(&dev, name)?.to_vec()?, [1, 3, 2, 4]);
    assert_eq!(file.read::<bf16, 1>(&dev, "scale")?.to_vec()?, [bf16::PI]);
    assert_fails(file.read::<i16, 2>(&dev, "bias"), File, &["w.safetensors", "no tensor \"bias\""]);
    assert_fails(
        file.read::<i16, 2>(&dev, "scale"),
        File,
        &["BF16 of shape [1], not I16 of rank 2"],
    );

    let whole = fs::read(&path).unwrap();
    for len in 0..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        assert_fails(Safetensors::open(&path), File, &["w.safetensors", "cut off"]);
    }
    Ok(())
}
