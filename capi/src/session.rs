//! Running a model, and stopping a run.

use std::ffi::c_char;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::error::{DEFROST_ERROR_INTERNAL, Error, Result, guarded};
use crate::model::Model;
use crate::pointers::{array, create, free, reference, results, text};
use crate::tensor::Tensor;

/// Runs a model, and keeps its memory, its threads and the model's variables from run to run.
pub struct Session {
    session: Mutex<defrost::Session>,
}

/// Stops the runs of the sessions that it was given to.
pub struct Cancellation {
    token: defrost::Cancellation,
}

/// All zeros are the defaults.
#[repr(C)]
pub struct SessionOptions {
    /// The most threads that one run uses. 0 is one for each core.
    pub threads: usize,
    /// The longest that one run may take. 0 is no limit.
    pub timeout_ms: u64,
    /// The seed of the model's random operators.
    pub seed: u64,
    /// May be NULL.
    pub cancellation: *const Cancellation,
}

impl Session {
    fn lock(&self) -> Result<MutexGuard<'_, defrost::Session>> {
        self.session.lock().map_err(|_| Error::new(DEFROST_ERROR_INTERNAL, "an earlier fault has spoilt this session"))
    }

    fn run(&self, inputs: &[(&str, &Tensor)], names: &[&str]) -> Result<Vec<Tensor>> {
        let users = Arc::default();
        let lend = |&(name, tensor): &(_, &Tensor)| Ok((name, tensor.lend(&users)?));
        let feeds: Vec<(&str, defrost::Tensor)> = inputs.iter().map(lend).collect::<Result<_>>()?;
        let outputs = self.lock()?.fetch(feeds, names)?;
        // The session keeps nothing of an input, so another user can only be an output.
        let may_be_lent = Arc::strong_count(&users) > 1;
        outputs.into_iter().map(|(_, tensor)| Tensor::own(tensor, may_be_lent)).collect()
    }
}

/// Starts a session with fresh variables. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_session_new(
    model: *const Model,
    options: *const SessionOptions,
    session: *mut *mut Session,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers, and for the one in the options.
    guarded(|| unsafe {
        create(session, "session", || {
            let mut chosen = defrost::Options::default();
            if let Some(options) = options.as_ref() {
                chosen = chosen.threads(options.threads).seed(options.seed);
                if options.timeout_ms > 0 {
                    chosen = chosen.timeout(Duration::from_millis(options.timeout_ms));
                }
                if let Some(cancellation) = options.cancellation.as_ref() {
                    chosen = chosen.cancellation(cancellation.token.clone());
                }
            }
            Ok(Session { session: reference(model, "model")?.model.session(chosen).into() })
        })
    })
}

/// Does now what the first run would: prepares the graph, packs the weights and fills the tables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_session_prepare(session: *const Session) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for the pointer.
    guarded(|| Ok(unsafe { reference(session, "session") }?.lock()?.prepare()?))
}

/// Feeds the inputs, and computes the tensors with the output names. Any tensor of the graph may be named on either side.
///
/// `outputs` must have room for `output_count` handles. You own them, and later runs don't change them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_session_run(
    session: *const Session,
    input_names: *const *const c_char,
    inputs: *const *const Tensor,
    input_count: usize,
    output_names: *const *const c_char,
    outputs: *mut *mut Tensor,
    output_count: usize,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers, and for those in the arrays.
    guarded(|| unsafe {
        // Read before the outputs are cleared, in case one array serves for both.
        let inputs = array(inputs, input_count, "inputs").map(<[_]>::to_vec);
        let outputs = results(outputs, output_count, ptr::null_mut(), "outputs")?;
        let mut feeds = Vec::new();
        for (&name, tensor) in array(input_names, input_count, "input_names")?.iter().zip(inputs?) {
            feeds.push((text(name, "input_names[i]")?, reference(tensor, "inputs[i]")?));
        }
        let mut names = Vec::new();
        for &name in array(output_names, output_count, "output_names")? {
            names.push(text(name, "output_names[i]")?);
        }
        if names.is_empty() {
            return Err(Error::input("no output is named"));
        }
        for (place, tensor) in outputs.iter_mut().zip(reference(session, "session")?.run(&feeds, &names)?) {
            *place = Box::into_raw(tensor.into());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_session_free(session: *mut Session) {
    // SAFETY: the caller gives up a handle of this type, or null.
    unsafe { free(session) }
}

/// Makes a cancellation that is not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_cancellation_new(cancellation: *mut *mut Cancellation) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for the pointer.
    guarded(|| unsafe { create(cancellation, "cancellation", || Ok(Cancellation { token: <_>::default() })) })
}

/// With true, stops the runs in progress before their next operator, and all later ones. With false, lets them run again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_cancellation_set(cancellation: *const Cancellation, is_cancelled: bool) -> *mut Error {
    guarded(|| {
        // SAFETY: the caller keeps the header's rules for the pointer.
        let token = &unsafe { reference(cancellation, "cancellation") }?.token;
        if is_cancelled {
            token.cancel()
        } else {
            token.reset()
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_cancellation_free(cancellation: *mut Cancellation) {
    // SAFETY: the caller gives up a handle of this type, or null.
    unsafe { free(cancellation) }
}
