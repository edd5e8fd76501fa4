//! Says what a file or a folder is that is no model, and what to do about it.

use std::path::Path;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::tensor::ModelFile;

/// What something is, and the way from there to a model.
type Verdict = (&'static str, &'static str);

const UNPACK: &str = "unpack it, and name the model that is inside";
const FROM_KERAS: &str = "in Python, keras.saving.load_model(FILE).export(FOLDER) makes a SavedModel of it";
const FROM_PYTORCH: &str = "export the model with torch.onnx.export";
const FIND_ORIGINAL: &str = "use the TensorFlow or ONNX model that it was converted from";

const LFS_SIGNATURE: &str = "version https://git-lfs";
const LFS_POINTER: Verdict = (
    "a Git LFS pointer, which stands in for the real file",
    "run `git lfs pull` in its repository, or download the file itself",
);
const WEB_PAGE: Verdict =
    ("a web page", "the link led to a page about the file, or to an error or a login; download the raw file");
const CHECKPOINT: Verdict = (
    "a TensorFlow checkpoint, which holds weights but no graph",
    "name its .meta file or its SavedModel's folder, or else a graph and LoadOptions::checkpoint",
);
const KERAS: Verdict = ("a Keras model", FROM_KERAS);
const PYTORCH: Verdict = ("a PyTorch file", FROM_PYTORCH);
const TENSORS: Verdict = ("a NumPy file, which holds tensors", "name the model, and give this as its inputs");

/// Each signature, with the offset at which it stands.
const SIGNATURES: &[(usize, &[u8], Verdict)] = &[
    (0, LFS_SIGNATURE.as_bytes(), LFS_POINTER),
    (
        4,
        b"TFL3",
        ("a TensorFlow Lite model", "convert it with `python -m tf2onnx.convert --tflite`, or use its original"),
    ),
    (4, b"ORTM", ("a model in ONNX Runtime's own format", FIND_ORIGINAL)),
    (0, b"\x89HDF", ("an HDF5 file, such as Keras saves", FROM_KERAS)),
    (0, b"GGUF", ("a GGUF model", "export its original to ONNX")),
    (0, b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", PYTORCH),
    (0, b"\x93NUMPY", TENSORS),
    (0, b"model_checkpoint_path:", CHECKPOINT),
    (0, b"\x1f\x8b\x08", ("a gzip archive", UNPACK)),
    (257, b"ustar", ("a tar archive", UNPACK)),
    (0, b"BZh", ("a bzip2 archive", UNPACK)),
    (0, b"\xfd7zXZ\0", ("an xz archive", UNPACK)),
    (0, b"\x28\xb5\x2f\xfd", ("a Zstandard archive", UNPACK)),
    (0, b"7z\xbc\xaf\x27\x1c", ("a 7-Zip archive", UNPACK)),
    (
        8,
        b"{\"",
        ("a safetensors file, which holds weights but no graph", "export the model that they belong to to ONNX"),
    ),
];

/// The error for contents that did not decode, if they are of a kind that people mistake for a model.
pub(super) fn of_file(bytes: &[u8], path: Option<&Path>) -> Option<Error> {
    let name = path.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    by_signature(bytes).or_else(|| by_name(&name)).or_else(|| by_text(bytes)).map(error)
}

/// The contents of a file of weights, unless a download has left something else in its place.
pub(super) fn weights_in(file: &ModelFile) -> Result<&Bytes> {
    let bytes = file.bytes()?;
    // Weights may start with any bytes, so only a long signature can tell.
    let starts_with =
        |text: &str| bytes.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text.as_bytes()));
    match [(LFS_SIGNATURE, LFS_POINTER), ("<!doctype html", WEB_PAGE)].into_iter().find(|(text, _)| starts_with(text)) {
        Some((_, verdict)) => Err(error(verdict)),
        None => Ok(bytes),
    }
}

/// The error for a path at which there is nothing, if it is the prefix of a checkpoint's files.
pub(super) fn of_prefix(path: &Path) -> Option<Error> {
    let mut index = path.as_os_str().to_owned();
    index.push(".index");
    (!path.exists() && Path::new(&index).exists()).then(|| error(CHECKPOINT))
}

/// The error for a folder that is no SavedModel.
pub(super) fn of_folder(folder: &Path) -> Error {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    let ending = |endings: &[&str]| names.iter().find(|name| endings.iter().any(|ending| name.ends_with(ending)));
    let inner = names.iter().find(|name| folder.join(name).join("saved_model.pb").exists());
    let no_saved_model = Error::invalid("it is a folder without a saved_model.pb, so it is no SavedModel");
    match inner.or_else(|| ending(&[".onnx", ".pb", ".meta"])) {
        Some(model) => no_saved_model.with_hint(format_args!("did you mean {}?", folder.join(model).display())),
        None if ending(&[".index"]).is_some() => error(CHECKPOINT),
        None if ending(&["model.weights.h5"]).is_some() => error(KERAS),
        None => no_saved_model.with_hint("name the folder that holds saved_model.pb, or the model's file"),
    }
}

fn error((what, advice): Verdict) -> Error {
    Error::invalid(format_args!("it is {what}")).with_hint(advice)
}

fn by_signature(bytes: &[u8]) -> Option<Verdict> {
    const INDEX_FOOTER: &[u8] = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb";
    let is_at = |offset: usize, signature| bytes.get(offset..).is_some_and(|rest| rest.starts_with(signature));
    match bytes {
        [b'P', b'K', 3, 4, ..] => Some(zip_archive(bytes)),
        _ if bytes.ends_with(INDEX_FOOTER) => Some(CHECKPOINT),
        [0x80, 3..=5, ..] => Some(("a Python pickle", "export the model to ONNX, with torch.onnx or skl2onnx")),
        _ => SIGNATURES.iter().find(|(offset, signature, _)| is_at(*offset, signature)).map(|row| row.2),
    }
}

/// An archive lists its members at its end.
fn zip_archive(bytes: &[u8]) -> Verdict {
    let end = &bytes[bytes.len().saturating_sub(1 << 20)..];
    let holds = |name: &&[u8]| end.windows(name.len()).any(|window| window == *name);
    let members: [(&[u8], Verdict); 3] = [(b"model.weights.h5", KERAS), (b"data.pkl", PYTORCH), (b".npy", TENSORS)];
    members.into_iter().find(|(name, _)| holds(name)).map_or(("a zip archive", UNPACK), |member| member.1)
}

/// For files whose contents have no signature.
fn by_name(name: &str) -> Option<Verdict> {
    match name {
        "keras_metadata.pb" | "fingerprint.pb" => Some(("a part of a SavedModel", "name its folder")),
        _ if name.contains(".data-0") => Some(CHECKPOINT),
        _ if name.ends_with(".onnx_data") || name.ends_with(".onnx.data") => {
            Some(("the external data of an ONNX model", "name the .onnx file beside it"))
        }
        _ => None,
    }
}

fn by_text(bytes: &[u8]) -> Option<Verdict> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    match start {
        _ if start.starts_with("<?xml") && start.contains("<net ") => Some(("an OpenVINO model", FIND_ORIGINAL)),
        _ if ["<!", "<html", "<head", "<?xml"].iter().any(|tag| start.starts_with(tag)) => Some(WEB_PAGE),
        _ if start.starts_with('{') && (start.contains("\"modeltopology\"") || start.contains("-model\"")) => {
            Some(("a TensorFlow.js model", FIND_ORIGINAL))
        }
        _ if start.starts_with("{\"") || start.starts_with("{\n") => {
            Some(("JSON text", "if a download made it, it may say what went wrong"))
        }
        _ if start.len() >= 64 && start.bytes().all(|byte| byte == 0) => {
            Some(("a file that starts with nothing but zeros", "its download may not have finished"))
        }
        _ => None,
    }
}
