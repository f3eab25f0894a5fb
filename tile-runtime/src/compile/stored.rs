//! A compiled kernel as the disk cache holds it: a line of JSON that says how to launch it, and then
//! its PTX.
//!
//! An [`Output`] that is read back has only what a launch needs.

use serde::{Deserialize, Serialize};
use tile_codegen::{Output, Param, TensorMap};
use tile_ir::{DimId, ScalarId, TensorId};

#[derive(Serialize, Deserialize)]
struct Header {
    entry: String,
    params: Vec<StoredParam>,
    maps: Vec<StoredMap>,
    persistent: Option<usize>,
    is_uneven: bool,
    cluster: usize,
    may_start_early: bool,
    threads: usize,
    shared_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredParam(#[serde(with = "ParamFields")] Param);

#[derive(Serialize, Deserialize)]
struct StoredMap(#[serde(with = "MapFields")] TensorMap);

// These two mirror the code generator's types, so that it need not wait for serde to be built.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Param")]
enum ParamFields {
    Map(usize),
    Address(#[serde(with = "id")] TensorId),
    Stride(#[serde(with = "id")] TensorId, usize),
    Extent(#[serde(with = "id")] DimId),
    Scalar(#[serde(with = "id")] ScalarId),
    Programs(usize),
    Table,
    Members,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TensorMap")]
struct MapFields {
    #[serde(with = "id")]
    tensor: TensorId,
    axes: Vec<usize>,
    sides: Vec<usize>,
    swizzle_bytes: usize,
    rounds_to_tf32: bool,
}

/// Stores an id as its index.
mod id {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tile_ir::Id;

    pub(super) fn serialize<S: Serializer>(id: &impl Id, to: S) -> Result<S::Ok, S::Error> {
        id.index().serialize(to)
    }

    pub(super) fn deserialize<'a, I: Id, D: Deserializer<'a>>(from: D) -> Result<I, D::Error> {
        usize::deserialize(from).map(I::new)
    }
}

pub(crate) fn encode(output: &Output) -> Option<Vec<u8>> {
    let header = Header {
        entry: output.entry.clone(),
        params: output.params.iter().copied().map(StoredParam).collect(),
        maps: output.maps.iter().cloned().map(StoredMap).collect(),
        persistent: output.persistent,
        is_uneven: output.is_uneven,
        cluster: output.cluster,
        may_start_early: output.may_start_early,
        threads: output.threads,
        shared_bytes: output.shared_bytes,
    };
    Some([&serde_json::to_vec(&header).ok()?[..], b"\n", output.ptx_with_lines.as_bytes()].concat())
}

pub(crate) fn decode(content: &[u8]) -> Option<Output> {
    let (header, ptx) = str::from_utf8(content).ok()?.split_once('\n')?;
    let header: Header = serde_json::from_str(header).ok()?;
    Some(Output {
        entry: header.entry,
        params: header.params.into_iter().map(|param| param.0).collect(),
        maps: header.maps.into_iter().map(|map| map.0).collect(),
        persistent: header.persistent,
        is_uneven: header.is_uneven,
        cluster: header.cluster,
        may_start_early: header.may_start_early,
        threads: header.threads,
        shared_bytes: header.shared_bytes,
        ptx: String::new(),
        ptx_with_lines: ptx.into(),
        spills_badly: false,
        notes: Default::default(),
        paths: Default::default(),
    })
}
