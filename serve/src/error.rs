//! Why a request fails. gRPC's statuses serve both protocols.

use std::fmt::Display;

use defrost::ErrorKind;
use tonic::{Code, Status};

/// Messages quote the request, and gRPC's clients refuse long ones.
const MOST_MESSAGE_BYTES: usize = 2000;

pub(crate) type Result<T> = std::result::Result<T, Status>;

/// The request is at fault.
pub(crate) fn invalid(message: impl Display) -> Status {
    Status::invalid_argument(message.to_string())
}

/// The request passes a limit, so sending it again won't help.
pub(crate) fn too_large(message: impl Display) -> Status {
    Status::resource_exhausted(message.to_string())
}

pub(crate) fn of_library(error: defrost::Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Input | ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Unsupported => Code::Unimplemented,
        ErrorKind::Limit => Code::ResourceExhausted,
        _ => Code::Internal,
    };
    Status::new(code, error.to_string())
}

/// Adds to an error which input or output it is about.
pub(crate) fn about(name: &str) -> impl Fn(Status) -> Status {
    move |status| Status::new(status.code(), format!("`{name}`: {}", status.message()))
}

pub(crate) fn shortened(status: Status) -> Status {
    match status.message().char_indices().find(|&(start, _)| start >= MOST_MESSAGE_BYTES) {
        Some((end, _)) => Status::new(status.code(), format!("{}…", &status.message()[..end])),
        None => status,
    }
}
