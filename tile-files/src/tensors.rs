//! The safetensors format, for arrays with names.

use crate::pieces::{self, Encoding};
use crate::stored::dtype;
use crate::{Stored, cannot, invalid};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use tile::argument::Ranked;
use tile::prelude::*;
use tile::{Error, ErrorKind, Result, replace_file};

/// The header follows its own length, a `u64`. It is padded to a multiple of that size.
const LENGTH_BYTES: usize = 8;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The header's one name that is not a tensor's.
const RESERVED: &str = "__metadata__";

/// An open safetensors file. Only its header is in memory.
pub struct Safetensors {
    path: PathBuf,
    file: Mutex<File>,
    opened_version: Version,
    /// Where the tensors' bytes start.
    start: u64,
    header: Metadata,
}

/// A file's length, and when it was last written.
type Version = (u64, SystemTime);

fn version(file: &File) -> io::Result<Version> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

fn read_header(file: &mut File) -> io::Result<Metadata> {
    let length = pieces::read_header_part(file, LENGTH_BYTES as u64)?;
    let length = u64::from_le_bytes(length.try_into().expect("that many bytes were read"));
    let foreign = |cause| invalid(format_args!("it is not a safetensors file: {cause}"));
    if length > MAX_HEADER_BYTES {
        return Err(foreign(format!("its header would have {length} bytes")));
    }
    // This also checks that the tensors follow one another, and that each has its shape's size.
    serde_json::from_slice(&pieces::read_header_part(file, length)?)
        .map_err(|error| foreign(error.to_string()))
}

impl Safetensors {
    /// Opens a file, and reads and checks its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Safetensors> {
        let path = path.as_ref();
        Safetensors::open_file(path).map_err(|error| cannot("read", path, error))
    }

    fn open_file(path: &Path) -> io::Result<Safetensors> {
        let mut file = File::open(path)?;
        let mut opened_version = version(&file)?;
        let header = read_header(&mut file)?;
        let wanted = header.data_len() as u64;
        if !file.metadata()?.is_file() {
            // Tensors are read in any order, and a pipe cannot seek.
            let mut spool = tempfile::tempfile()?;
            io::copy(&mut file.take(wanted.saturating_add(1)), &mut spool)?;
            spool.rewind()?;
            (opened_version, file) = (version(&spool)?, spool);
        }
        let start = file.stream_position()?;
        let found = opened_version.0.saturating_sub(start);
        if found != wanted {
            let fault = if found < wanted { "cut off" } else { "longer than its header says" };
            let sizes = format!("its tensors take {wanted} bytes, and it has {found}");
            return Err(invalid(format_args!("it is {fault}: {sizes}")));
        }
        Ok(Safetensors { path: path.into(), file: Mutex::new(file), opened_version, start, header })
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        cannot("read", &self.path, cause)
    }

    /// The names of its tensors, sorted.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.sort();
        names
    }

    /// The text that it has under a key, beside the tensors.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        let missing = || self.unreadable(invalid(format_args!("it has no tensor {name:?}")));
        self.header.info(name).ok_or_else(missing)
    }

    /// The shape of a tensor.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.info(name)?.shape)
    }

    /// Whether it has a tensor of this name whose elements are `T`.
    pub fn holds<T: Stored>(&self, name: &str) -> bool {
        self.header.info(name).is_some_and(|info| info.dtype == dtype::<T>())
    }

    /// Uploads a tensor, which must have this element type and rank.
    pub fn read<T: Stored, const R: usize>(
        &self,
        stream: &Stream,
        name: &str,
    ) -> Result<Array<T, R>> {
        let TensorInfo { dtype, shape, data_offsets: (first, _) } = self.info(name)?;
        let Some(shape) = <[usize; R]>::try_from(&shape[..]).ok().filter(|_| self.holds::<T>(name))
        else {
            let wanted = T::NAMES.2;
            let cause = format!("{name:?} is {dtype} of shape {shape:?}, not {wanted} of rank {R}");
            return Err(self.unreadable(invalid(cause)));
        };
        self.read_at(stream, self.start + *first as u64, shape)
            .map_err(|error| self.unreadable(error))
    }

    fn read_at<T: Stored, const R: usize>(
        &self,
        stream: &Stream,
        offset_bytes: u64,
        shape: [usize; R],
    ) -> io::Result<Array<T, R>> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset_bytes))?;
        let array = pieces::read_array(stream, &mut *file, shape, Encoding::default());
        if version(&file)? != self.opened_version {
            return Err(invalid("it was overwritten after it was opened: open it again"));
        }
        array
    }
}

impl fmt::Debug for Safetensors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Safetensors({:?})", self.path)
    }
}

/// Gathers arrays in the host's memory, to write them as one safetensors file.
#[derive(Default)]
pub struct SafetensorsWriter {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    metadata: BTreeMap<String, String>,
}

impl SafetensorsWriter {
    /// Downloads an array or a view. Its name must be new.
    pub fn add<T: Stored, const R: usize>(
        &mut self,
        name: &str,
        x: &impl Ranked<T, R>,
    ) -> Result<()> {
        if name == RESERVED || self.tensors.contains_key(name) {
            let message = format!("the name {name:?} is already taken in this file");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        let (x, mut bytes) = (x.as_view(), Vec::new());
        let size = x.len() * size_of::<T>();
        if bytes.try_reserve_exact(size).is_err() {
            let message = format!("out of memory on the host: {name:?} takes {size} bytes");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        pieces::write_array(x, &mut bytes)
            .map_err(|error| error.downcast::<Error>().expect("a `Vec` takes every write"))?;
        self.tensors.insert(name.into(), (dtype::<T>(), x.shape().into(), bytes));
        Ok(())
    }

    /// Sets the text under a key, which [`Safetensors::metadata`] gives back.
    pub fn set_metadata(&mut self, key: &str, text: &str) {
        self.metadata.insert(key.into(), text.into());
    }

    /// Writes the file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace_file(path, |file| self.write_to(file)).map_err(|error| cannot("write", path, error))
    }

    fn write_to(&self, file: &mut impl Write) -> io::Result<()> {
        // With the widest elements first, each tensor is aligned.
        let mut tensors = Vec::from_iter(&self.tensors);
        tensors.sort_by_key(|(_, (dtype, ..))| Reverse(*dtype));
        let (mut infos, mut end) = (Vec::new(), 0);
        for &(name, (dtype, shape, bytes)) in &tensors {
            let data_offsets = (end, end + bytes.len());
            infos.push((
                name.clone(),
                TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets },
            ));
            end += bytes.len();
        }
        let metadata =
            (!self.metadata.is_empty()).then(|| self.metadata.clone().into_iter().collect());
        let mut header = serde_json::to_vec(&Metadata::new(metadata, infos).map_err(invalid)?)?;
        header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
        let length = header.len() as u64;
        if length > MAX_HEADER_BYTES {
            return Err(invalid(format_args!(
                "its names and metadata take {length} bytes, and the limit is {MAX_HEADER_BYTES}"
            )));
        }
        file.write_all(&length.to_le_bytes())?;
        file.write_all(&header)?;
        tensors.iter().try_for_each(|(_, (.., bytes))| file.write_all(bytes))
    }
}

impl fmt::Debug for SafetensorsWriter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SafetensorsWriter").field(&self.tensors.keys()).finish()
    }
}
