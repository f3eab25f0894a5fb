//! Takes an array over DLPack, with no copy, and ready for the call's stream.

use super::library::Library;
use super::place::{LEGACY_STREAM, Memory, Place};
use super::{Subject, pytorch};
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::{ImportedDlpack, from_dlpack};
use pyo3::exceptions::PyBufferError;
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;
use tile_ir::{ElemType, MAX_RANK};

/// What `__dlpack__` takes for a stream when the array's own is the one that will use it.
const UNORDERED: i64 = -1;

/// An array's memory, which stays valid until this is dropped.
pub(super) struct Array {
    pub(super) dtype: DLDataType,
    /// Why it must not be written, if so.
    pub(super) protection: Option<&'static str>,
    pub(super) is_dense: bool,
    pub(super) is_pytorch: bool,
    pub(super) elements: Elements,
    _owner: ImportedDlpack,
}

/// Where an array's elements are.
pub(super) struct Elements {
    pub(super) first: usize,
    pub(super) shape: SmallVec<[usize; MAX_RANK]>,
    pub(super) strides: SmallVec<[isize; MAX_RANK]>,
}

impl Array {
    /// The first array of a call settles `place`. Nobody else has seen one that `is_new`.
    pub(super) fn take(
        object: &Bound<PyAny>,
        library: &Library,
        subject: Subject,
        is_new: bool,
        place: &mut Option<Place>,
    ) -> PyResult<Array> {
        let owner = match exchange(object, library, subject, place)? {
            Some(owner) => owner,
            None => negotiate(object, library, subject, place)?,
        };
        let protection = match (library.mutable, &owner) {
            _ if owner.flags().contains(DlpackFlags::IS_COPIED) => Some("its library gave a copy"),
            (Some(false), _) => (!is_new).then_some("its library's arrays are immutable"),
            _ if owner.flags().contains(DlpackFlags::READ_ONLY) => Some("it is read-only"),
            (None, ImportedDlpack::Legacy(_)) if !is_new => {
                Some("its library's DLPack is older than 1.0, and cannot say if it is read-only")
            }
            _ => None,
        };
        let malformed = |error| malformed(subject, error);
        let tensor = owner.validate().map_err(malformed)?;
        let memory = Memory::of(tensor.device(), subject)?;
        place.as_ref().map_or(Ok(()), |place| place.admit(memory, subject))?;
        let strides = tensor.strides_or_compact().map_err(malformed)?;
        // Null stays null, and is refused unless there are no elements.
        let offset = if tensor.data_ptr().is_null() { 0 } else { tensor.byte_offset() };
        let elements = Elements {
            first: (tensor.data_ptr() as usize).saturating_add(offset as usize),
            shape: tensor.shape().iter().map(|&extent| extent as usize).collect(),
            strides: strides.iter().map(|&stride| signed(stride, tensor.dtype())).collect(),
        };
        let (dtype, is_dense) = (tensor.dtype(), elements.is_dense());
        let is_pytorch = library.is_pytorch;
        if is_pytorch && !elements.shape.contains(&0) {
            pytorch::check_memory(object, elements.first, dtype, subject)?;
        }
        Ok(Array { dtype, protection, is_dense, is_pytorch, elements, _owner: owner })
    }
}

impl Elements {
    /// Gives dense elements one axis.
    pub(super) fn flatten(&mut self) {
        let len = self.shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent));
        (self.shape, self.strides) = ([len][..].into(), [1][..].into());
    }

    fn is_dense(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let step = |len: usize, (&extent, &stride): (&usize, &isize)| {
            (extent == 1 || stride == len as isize).then(|| len.saturating_mul(extent))
        };
        self.shape.contains(&0) || axes.try_fold(1, step).is_some()
    }
}

/// CuPy 14 divides a negative stride in bytes by the element's size as if both were unsigned.
fn signed(stride: i64, dtype: DLDataType) -> isize {
    let size = i64::from(dtype.bits / 8).max(1);
    let bytes = (stride as u64).checked_mul(size as u64);
    bytes.map_or(stride, |bytes| bytes as i64 / size) as isize
}

fn malformed(subject: Subject, error: dlpark::tensor::Error) -> PyErr {
    subject.error::<PyBufferError>(format_args!("is a malformed DLPack tensor: {error}"))
}

fn unshared(py: Python, subject: Subject, cause: PyErr) -> PyErr {
    subject.caused::<PyBufferError>(py, "cannot be shared over DLPack", cause)
}

/// The quick way, through C. It orders nothing, so it serves only on the library's current stream.
fn exchange(
    object: &Bound<PyAny>,
    library: &Library,
    subject: Subject,
    place: &mut Option<Place>,
) -> PyResult<Option<ImportedDlpack>> {
    if !library.has_exchange {
        return Ok(None);
    }
    let Some(api) = ExchangeApi::from_object(object.as_borrowed())? else { return Ok(None) };
    let taken = api.import_managed_no_sync(object.as_borrowed());
    let (owner, stream) = taken.map_err(|it| unshared(object.py(), subject, it))?.into_parts();
    let device = owner.validate().map_err(|error| malformed(subject, error))?.device();
    let (memory, stream) = (Memory::of(device, subject)?, (stream as usize).max(LEGACY_STREAM));
    let place = place.get_or_insert(Place { first: subject, memory, stream, must_wait: false });
    let is_ready = memory == Memory::Host || stream == place.stream;
    Ok(is_ready.then_some(ImportedDlpack::Versioned(owner)))
}

/// The way through `__dlpack__`, in which the library orders the call's stream after its own work.
fn negotiate(
    object: &Bound<PyAny>,
    library: &Library,
    subject: Subject,
    place: &mut Option<Place>,
) -> PyResult<ImportedDlpack> {
    let py = object.py();
    let (library, unshared) = (library.object.bind(py), |cause| unshared(py, subject, cause));
    let device = object.call_method0(intern!(py, "__dlpack_device__"));
    let (kind, device_id) = device.and_then(|device| device.extract()).map_err(unshared)?;
    let memory = Memory::of(DLDevice { device_type: DLDeviceType(kind), device_id }, subject)?;
    place.as_ref().map_or(Ok(()), |place| place.admit(memory, subject))?;
    let own: Option<usize> = match memory {
        Memory::Host => None,
        Memory::Gpu(ordinal) => {
            let stream = library.call_method1(intern!(py, "current_stream"), (ordinal,));
            stream.and_then(|stream| stream.extract()).map_err(unshared)?
        }
    };
    let stream = own.unwrap_or(LEGACY_STREAM);
    let place = place.get_or_insert(Place { first: subject, memory, stream, must_wait: false });
    let stream = match memory {
        Memory::Host => None,
        Memory::Gpu(_) if own == Some(place.stream) => Some(UNORDERED),
        Memory::Gpu(_) => {
            place.must_wait = true;
            Some(place.stream as i64)
        }
    };
    let capsule = library.call_method1(intern!(py, "capsule"), (object, stream));
    capsule.and_then(|capsule| from_dlpack(capsule.as_borrowed(), None, None)).map_err(unshared)
}

/// An element type in DLPack's terms, and by the name that the libraries give it.
pub(super) fn dtype(elem: ElemType) -> (DLDataType, &'static str) {
    use DLDataTypeCode as Code;
    let (code, name) = match elem {
        ElemType::Bool => (Code::BOOL, "bool"),
        ElemType::I8 => (Code::INT, "int8"),
        ElemType::I16 => (Code::INT, "int16"),
        ElemType::I32 => (Code::INT, "int32"),
        ElemType::I64 => (Code::INT, "int64"),
        ElemType::U8 => (Code::UINT, "uint8"),
        ElemType::U16 => (Code::UINT, "uint16"),
        ElemType::U32 => (Code::UINT, "uint32"),
        ElemType::U64 => (Code::UINT, "uint64"),
        ElemType::E4M3 => (Code::FLOAT8_E4M3FN, "float8_e4m3fn"),
        ElemType::E5M2 => (Code::FLOAT8_E5M2, "float8_e5m2"),
        ElemType::F16 => (Code::FLOAT, "float16"),
        ElemType::BF16 => (Code::BFLOAT, "bfloat16"),
        ElemType::F32 => (Code::FLOAT, "float32"),
        ElemType::F64 => (Code::FLOAT, "float64"),
    };
    (DLDataType { code, bits: 8 * elem.bytes() as u8, lanes: 1 }, name)
}

/// The name of any type, for a message.
pub(super) fn dtype_name(given: DLDataType) -> String {
    let DLDataType { code, bits, lanes } = given;
    match ElemType::ALL.map(dtype).into_iter().find(|known| known.0 == given) {
        Some((_, name)) => name.into(),
        None if code == DLDataTypeCode::COMPLEX => format!("complex{bits}"),
        None => format!("the DLPack type (code {}, bits {bits}, lanes {lanes})", code.0),
    }
}
