//! The safetensors format, for arrays with names.

use crate::stored::dtype;
use crate::{Stored, replace, unreadable, unwritable};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use tile::argument::Ranked;
use tile::prelude::*;
use tile::{Error, ErrorKind, Result};

/// The header follows its own length, a `u64`.
const LENGTH_BYTES: usize = 8;
/// The header's one name that is not a tensor's.
const RESERVED: &str = "__metadata__";

/// A safetensors file, held in the host's memory.
pub struct Safetensors {
    path: PathBuf,
    file: Vec<u8>,
    /// Where the tensors' bytes start.
    start: usize,
    header: Metadata,
}

impl Safetensors {
    /// Reads and checks a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Safetensors> {
        use SafeTensorError::{HeaderTooSmall, InvalidHeaderLength, MetadataIncompleteBuffer};
        let path = path.as_ref();
        let file = std::fs::read(path).map_err(|error| unreadable(path, error))?;
        let (header_bytes, header) =
            SafeTensors::read_metadata(&file).map_err(|error| match error {
                HeaderTooSmall | InvalidHeaderLength => {
                    unreadable(path, "it is cut off within its header")
                }
                MetadataIncompleteBuffer => {
                    unreadable(path, "it is cut off, or longer than its header says")
                }
                _ => unreadable(path, format_args!("it is not a safetensors file: {error}")),
            })?;
        Ok(Safetensors { path: path.into(), file, start: LENGTH_BYTES + header_bytes, header })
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
        let missing = || unreadable(&self.path, format_args!("it has no tensor {name:?}"));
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
        let TensorInfo { dtype, shape, data_offsets: (first, end) } = self.info(name)?;
        let Some(shape) = <[usize; R]>::try_from(&shape[..]).ok().filter(|_| self.holds::<T>(name))
        else {
            let wanted = T::NAMES.2;
            let cause = format!("{name:?} is {dtype} of shape {shape:?}, not {wanted} of rank {R}");
            return Err(unreadable(&self.path, cause));
        };
        stream.upload(&T::decode(&self.file[self.start + first..self.start + end]), shape)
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
    metadata: HashMap<String, String>,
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
        T::encode(&x.to_vec()?, &mut bytes);
        self.tensors.insert(name.into(), (dtype::<T>(), x.shape().into(), bytes));
        Ok(())
    }

    /// Sets the text under a key, which [`Safetensors::metadata`] gives back.
    pub fn set_metadata(&mut self, key: &str, text: &str) {
        self.metadata.insert(key.into(), text.into());
    }

    /// Writes the file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            TensorView::new(*dtype, shape.clone(), bytes).map(|view| (name, view))
        });
        let metadata = Some(self.metadata.clone()).filter(|metadata| !metadata.is_empty());
        let views = views.collect::<Result<Vec<_>, _>>();
        let file = views.and_then(|views| safetensors::serialize(views, metadata));
        replace(path.as_ref(), &file.map_err(|error| unwritable(path.as_ref(), error))?)
    }
}

impl fmt::Debug for SafetensorsWriter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SafetensorsWriter").field(&self.tensors.keys()).finish()
    }
}
