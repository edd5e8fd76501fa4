//! Loading a model, and listing its inputs and outputs.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::error::{Error, Result, guarded};
use crate::pointers::{array, c_string, create, free, reference, result, text};
use crate::tensor::{Dtype, code_of};

/// A loaded model. It has its own copy of its files, so they may change or go.
pub struct Model {
    pub(crate) model: defrost::Model,
    inputs: OnceLock<Result<Ports>>,
    outputs: OnceLock<Ports>,
}

/// An input or an output of a model.
#[repr(C)]
pub struct Port {
    /// The name by which to feed or fetch it.
    pub name: *const c_char,
    pub dtype: Dtype,
    /// Whether it is an input that need not be fed.
    pub has_default: bool,
    /// The number of axes, or -1 if that is unknown.
    pub rank: i64,
    /// The size of each axis, or -1 for a dynamic one.
    pub shape: *const i64,
}

struct Ports {
    ports: Vec<Port>,
    /// What the ports point to.
    _storage: Vec<(CString, Vec<i64>)>,
}

// SAFETY: the pointers lead only into the storage, which the list owns and never changes.
unsafe impl Send for Ports {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ports {}

impl Ports {
    fn new(described: &[defrost::Port]) -> Self {
        let size = |size: &defrost::Size| size.known().map_or(-1, |size| size as i64);
        let stored = |port: &defrost::Port| {
            (c_string(port.name()), port.shape().sizes().unwrap_or_default().iter().map(size).collect())
        };
        let storage: Vec<(CString, Vec<i64>)> = described.iter().map(stored).collect();
        let port = |(port, (name, shape)): (&defrost::Port, &(CString, Vec<i64>))| Port {
            name: name.as_ptr(),
            dtype: code_of(port.dtype()),
            has_default: port.has_default(),
            rank: port.shape().rank().map_or(-1, |rank| rank as i64),
            shape: shape.as_ptr(),
        };
        Self { ports: described.iter().zip(&storage).map(port).collect(), _storage: storage }
    }
}

impl From<defrost::Model> for Model {
    fn from(model: defrost::Model) -> Self {
        Self { model, inputs: OnceLock::new(), outputs: OnceLock::new() }
    }
}

/// Loads a frozen graph, a SavedModel's folder or an ONNX model. The format is told by its content.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_load(path: *const c_char, model: *mut *mut Model) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for both pointers.
    guarded(|| unsafe { create(model, "model", || Ok(defrost::Model::load(text(path, "path")?)?.into())) })
}

/// Loads a model from the contents of its file, which are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_from_bytes(
    bytes: *const c_void,
    size: usize,
    model: *mut *mut Model,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for both pointers.
    guarded(|| unsafe {
        create(model, "model", || Ok(defrost::Model::from_bytes(array(bytes.cast::<u8>(), size, "bytes")?)?.into()))
    })
}

/// Gives a SavedModel under another signature than `serving_default`. The two share their weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_signature(
    model: *const Model,
    name: *const c_char,
    other: *mut *mut Model,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers.
    guarded(|| unsafe {
        create(other, "other", || Ok(reference(model, "model")?.model.signature(text(name, "name")?)?.into()))
    })
}

/// Gives the array of the inputs that the model's outputs depend on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_inputs(
    model: *const Model,
    ports: *mut *const Port,
    count: *mut usize,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers.
    unsafe {
        list(model, ports, count, |model| {
            model.inputs.get_or_init(|| Ok(Ports::new(&model.model.inputs()?))).as_ref().map_err(Error::clone)
        })
    }
}

/// Gives the array of the model's outputs. A frozen graph declares none, so these are the likely ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_outputs(
    model: *const Model,
    ports: *mut *const Port,
    count: *mut usize,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers.
    unsafe { list(model, ports, count, |model| Ok(model.outputs.get_or_init(|| Ports::new(&model.model.outputs())))) }
}

/// # Safety
/// The pointers keep the header's rules.
unsafe fn list(
    model: *const Model,
    ports: *mut *const Port,
    count: *mut usize,
    find: impl FnOnce(&Model) -> Result<&Ports>,
) -> *mut Error {
    guarded(|| {
        // SAFETY: as this function demands.
        let (ports, count, model) =
            unsafe { (result(ports, ptr::null(), "ports")?, result(count, 0, "count")?, reference(model, "model")?) };
        let found = &find(model)?.ports;
        *ports = found.as_ptr();
        *count = found.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_model_free(model: *mut Model) {
    // SAFETY: the caller gives up a handle of this type, or null.
    unsafe { free(model) }
}
