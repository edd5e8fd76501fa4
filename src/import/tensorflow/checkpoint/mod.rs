//! Checkpoints: an index, and shards of data.

mod slices;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use prost::Message;

pub(crate) use self::table::is_checksum;
use self::table::{take, varint};
use super::proto::{BundleEntryProto, BundleHeaderProto, TrackableObjectGraph};
use super::tensor::{dtype, stored_shape};
use crate::error::{Error, Result, ensure};
use crate::import::wrong_file::weights_in;
use crate::tensor::{DType, ModelFile, Tensor, checked_len};

const OBJECT_GRAPH: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";

pub(crate) struct Checkpoint {
    /// What the names of its files start with.
    prefix: PathBuf,
    /// The prefix among [the model's files](crate::Model::files).
    name: PathBuf,
    index: ModelFile,
    shard_count: i32,
    entries: HashMap<Vec<u8>, Bytes>,
    /// The shards that the entries name, by their numbers.
    shards: BTreeMap<i32, ModelFile>,
    /// The keys of variables by their names, in a checkpoint that TensorFlow 2 wrote.
    keys_by_name: OnceLock<HashMap<String, Option<String>>>,
}

/// A tensor of a checkpoint, or a slice of one.
#[derive(Clone)]
pub(super) struct Saved {
    key: Bytes,
    slice: Bytes,
}

impl Saved {
    fn whole(key: &str) -> Self {
        Self { key: key.to_owned().into(), slice: Bytes::new() }
    }

    /// What a restore operation with these inputs gives.
    pub(super) fn listed(keys: &Tensor, slices: &Tensor) -> Result<Vec<Self>> {
        let pairs = keys.strings()?.iter().zip(slices.strings()?);
        Ok(pairs.map(|(key, slice)| Self { key: key.clone(), slice: slice.clone() }).collect())
    }
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = OsString::from(prefix);
    path.push(suffix);
    path.into()
}

fn shard_path(prefix: &Path, number: i32, count: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{number:05}-of-{count:05}"))
}

impl Checkpoint {
    /// Opens the checkpoint that a user names: by its prefix, by one of its files, or by its folder.
    pub(super) fn named(path: &Path) -> Result<Self> {
        let is_prefix = with_suffix(path, ".index").exists();
        let prefix = match path {
            _ if !is_prefix && path.is_dir() => prefix_in(path)?,
            _ if !is_prefix && path.is_file() => path.with_extension(""),
            _ => path.to_owned(),
        };
        Self::at(&prefix)?.ok_or_else(|| {
            Error::input(format_args!("there is no checkpoint index {}", with_suffix(&prefix, ".index").display()))
                .with_hint(
                    "name what the .index and .data files start with; TensorFlow 0.x's single files are not read",
                )
        })
    }

    /// Opens the checkpoint with this prefix, if there is one.
    pub(crate) fn at(prefix: &Path) -> Result<Option<Self>> {
        let index = with_suffix(prefix, ".index");
        if !index.exists() {
            return Ok(None);
        }
        Self::open(prefix, ModelFile::at(&index)).map(Some).map_err(|error| copy_again(error.at(index.display())))
    }

    /// Opens the checkpoint that was saved with this `.meta` file, if there is one.
    pub(super) fn beside(meta_graph: &Path) -> Result<Option<Self>> {
        let name = meta_graph.file_stem().unwrap_or_default().into();
        Ok(Self::at(&meta_graph.with_extension(""))?.map(|checkpoint| Self { name, ..checkpoint }))
    }

    fn open(prefix: &Path, index: ModelFile) -> Result<Self> {
        let entries: HashMap<_, _> = table::read(weights_in(&index)?)?.into_iter().collect();
        let header = entries.get(&b""[..]).cloned().unwrap_or_default();
        let header = BundleHeaderProto::decode(header).map_err(Error::invalid)?;
        ensure!(header.endianness == 0, "it was written on a big-endian machine, which is not supported");
        let mut shards = BTreeMap::new();
        for (key, entry) in &entries {
            if !key.is_empty()
                && let Ok(BundleEntryProto { shard_id, .. }) = BundleEntryProto::decode(entry.clone())
            {
                let shard = || ModelFile::at(&shard_path(prefix, shard_id, header.num_shards));
                shards.entry(shard_id).or_insert_with(shard);
            }
        }
        Ok(Self {
            prefix: prefix.to_owned(),
            name: Path::new("variables").join("variables"),
            index,
            shard_count: header.num_shards,
            entries,
            shards,
            keys_by_name: OnceLock::new(),
        })
    }

    pub(super) fn has(&self, saved: &Saved) -> bool {
        self.entries.contains_key(&saved.key[..])
    }

    /// Finds a variable by its name.
    pub(super) fn find(&self, variable: &str) -> Option<Saved> {
        let keys =
            || defrost_kernels::fork::get_or_init(&self.keys_by_name, || self.object_graph().unwrap_or_default());
        let by_object_graph = || keys().get(variable)?.as_deref();
        Some(Saved::whole(variable)).filter(|saved| self.has(saved)).or_else(|| by_object_graph().map(Saved::whole))
    }

    /// A name that several variables have leads to none of them.
    fn object_graph(&self) -> Option<HashMap<String, Option<String>>> {
        let graph =
            TrackableObjectGraph::decode(self.read(&Saved::whole(OBJECT_GRAPH)).ok()?.strings().ok()?.first()?.clone());
        let mut keys = HashMap::new();
        for tensor in graph.ok()?.nodes.into_iter().flat_map(|object| object.attributes) {
            keys.entry(tensor.full_name).and_modify(|key| *key = None).or_insert(Some(tensor.checkpoint_key));
        }
        Some(keys)
    }

    pub(super) fn read(&self, saved: &Saved) -> Result<Tensor> {
        let place = format!("`{}` in the checkpoint", String::from_utf8_lossy(&saved.key));
        self.assemble(saved).map_err(|error| error.at(place))
    }

    /// The number of tensors that can be read.
    #[cfg(any(fuzzing, test))]
    pub(crate) fn read_all(&self) -> usize {
        let names = self.entries.keys().map(|key| String::from_utf8_lossy(key));
        names.chain(["absent".into()]).filter_map(|name| self.read(&self.find(&name)?).ok()).count()
    }

    /// The index and the shards, with the paths at which the graph would find them.
    pub(super) fn files(&self) -> Vec<(PathBuf, &ModelFile)> {
        let mut files = vec![(with_suffix(&self.name, ".index"), &self.index)];
        for (&number, shard) in &self.shards {
            files.push((shard_path(&self.name, number, self.shard_count), shard));
        }
        files
    }

    fn entry(&self, key: &[u8]) -> Result<(BundleEntryProto, Vec<usize>)> {
        let missing =
            || Error::input("there is no such tensor").with_hint("pass the checkpoint that was saved with this graph");
        let entry =
            BundleEntryProto::decode(self.entries.get(key).ok_or_else(missing)?.clone()).map_err(Error::invalid)?;
        let sizes = stored_shape(entry.shape.as_ref())?;
        Ok((entry, sizes))
    }

    fn assemble(&self, saved: &Saved) -> Result<Tensor> {
        let (entry, shape) = self.entry(&saved.key)?;
        let wanted = slices::requested_region(&String::from_utf8_lossy(&saved.slice), &shape)?;
        let stored = |slice| Ok((slices::key(&saved.key, slice), slices::stored_region(slice, &shape)?));
        let mut parts: Vec<_> = entry.slices.iter().map(stored).collect::<Result<_>>()?;
        if parts.is_empty() {
            parts.push((saved.key.to_vec(), shape.iter().map(|&size| 0..size).collect()));
        }
        let dtype = dtype(entry.dtype)?;
        if let Some((key, _)) = parts.iter().find(|(_, held)| *held == wanted) {
            return self.stored(key, dtype, &slices::sizes(&wanted));
        }
        let mut tensor = Tensor::zeros(dtype, &slices::sizes(&wanted))?;
        let mut copied = 0;
        for (key, held) in &parts {
            let count = checked_len(dtype, &slices::sizes(&slices::overlap(held, &wanted)))?;
            copied += count;
            if count > 0 && copied <= tensor.len() {
                slices::copy(&self.stored(key, dtype, &slices::sizes(held))?, held, &mut tensor, &wanted)?;
            }
        }
        ensure!(copied == tensor.len(), "its slices don't cover it exactly");
        Ok(tensor)
    }

    /// The tensor under a key, once its checksum has been verified.
    fn stored(&self, key: &[u8], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let (entry, _) = self.entry(key)?;
        let (path, mut shard) = self.shard(entry.shard_id)?;
        let damaged = |what: &str| copy_again(Error::invalid(format_args!("{what}, so {} is damaged", path.display())));
        let bytes = take(&mut shard, entry.offset as usize).and_then(|_| take(&mut shard, entry.size as usize));
        let bytes = bytes.map_err(|_| damaged("its data lies past the end of the shard"))?;
        let (checksum, tensor) = match dtype {
            DType::String => strings(bytes, shape).map_err(|_| damaged("its strings don't fit their lengths"))?,
            DType::Unknown => return Err(Error::unsupported("a saved list or iterator is not supported")),
            _ => (crc32c::crc32c(&bytes), Tensor::from_bytes(dtype, shape, bytes)?),
        };
        if is_checksum(checksum, entry.crc32c) { Ok(tensor) } else { Err(damaged("its checksum is wrong")) }
    }

    fn shard(&self, number: i32) -> Result<(PathBuf, Bytes)> {
        let path = shard_path(&self.prefix, number, self.shard_count);
        let file = self.shards.get(&number).ok_or_else(|| Error::invalid("it is no tensor"))?;
        let bytes = weights_in(file).map_err(|error| {
            error
                .at(format_args!("its shard {} is missing or unreadable", path.display()))
                .or_hint("put all the checkpoint's .data files beside its .index")
        })?;
        Ok((path, bytes.clone()))
    }
}

fn copy_again(error: Error) -> Error {
    error.or_hint("copy or download the checkpoint again, or pass another (LoadOptions::checkpoint)")
}

/// The lengths come first, as varints, then their checksum, then the strings. The checksum counts lengths as `u32`.
fn strings(mut bytes: Bytes, shape: &[usize]) -> Result<(u32, Tensor)> {
    let lengths: Vec<usize> =
        (0..checked_len(DType::String, shape)?).map(|_| varint(&mut bytes)).collect::<Result<_>>()?;
    let of_lengths = lengths.iter().fold(0, |crc, &length| crc32c::crc32c_append(crc, &(length as u32).to_le_bytes()));
    let checksum = crc32c::crc32c_append(of_lengths, &bytes);
    take(&mut bytes, 4)?;
    let strings = lengths.into_iter().map(|length| take(&mut bytes, length)).collect::<Result<_>>()?;
    Ok((checksum, Tensor::from_shared_strings(shape, strings)?))
}

/// The `.meta` file that was saved with a folder's checkpoint, if there is one.
pub(super) fn newest_meta_graph(folder: &Path) -> Option<PathBuf> {
    Some(with_suffix(&prefix_in(folder).ok()?, ".meta")).filter(|file| file.is_file())
}

/// The prefix of a folder's checkpoint: a SavedModel's, the one that the file `checkpoint` names, the only one, or the
/// last of the only series.
fn prefix_in(folder: &Path) -> Result<PathBuf> {
    if folder.join("variables").is_dir() {
        return Ok(folder.join("variables/variables"));
    }
    if let Ok(state) = ModelFile::at(&folder.join("checkpoint")).bytes()
        && let Some(latest) = String::from_utf8_lossy(state).split('"').nth(1)
    {
        return Ok(folder.join(latest.rsplit(['/', '\\']).next().unwrap_or(latest)));
    }
    let files = folder.read_dir()?.flatten().map(|file| file.path());
    let prefixes: Vec<PathBuf> = files
        .filter(|file| file.extension().is_some_and(|own| own == "index"))
        .map(|file| file.with_extension(""))
        .collect();
    if let [only] = &prefixes[..] {
        return Ok(only.clone());
    }
    last_of_series(&prefixes).cloned().ok_or_else(|| {
        Error::input(format_args!("{} holds {} checkpoints", folder.display(), prefixes.len()))
            .with_hint("name one by what its .index and .data files start with")
    })
}

/// A saver names its checkpoints `SERIES-STEP`. Gives the one with the highest step, if all belong to one series.
fn last_of_series(prefixes: &[PathBuf]) -> Option<&PathBuf> {
    let (first_series, _) = prefixes.first()?.to_str()?.rsplit_once('-')?;
    let mut by_step = BTreeMap::new();
    for prefix in prefixes {
        let (series, step) = prefix.to_str()?.rsplit_once('-')?;
        if series != first_series {
            return None;
        }
        by_step.insert(step.parse::<u64>().ok()?, prefix);
    }
    by_step.into_values().next_back()
}
