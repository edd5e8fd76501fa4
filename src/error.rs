//! The library's one error type.

use std::fmt::{self, Display};

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where, and sometimes what to do about it.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    pending: Option<Pending>,
    names_node: bool,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The model is damaged, or one of its nodes can't work on the values that reach it.
    Invalid,
    /// The model needs something that defrost does not have.
    Unsupported,
    /// The caller's tensors or names don't fit the model.
    Input,
    /// One of the [`Limits`](crate::Limits) was passed, or the system has no more memory.
    Limit,
    /// The run took longer than its [timeout](crate::Options::timeout).
    TimedOut,
    /// The run was stopped through its [`Cancellation`](crate::Cancellation).
    Cancelled,
}

/// What a graph under construction lacks, but a run would know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pending {
    Shape,
    /// The contents of the wire with this index.
    Value(usize),
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details { kind, message: message.to_string(), hint: None, pending: None, names_node: false }))
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn limit(message: impl Display) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    /// An error that an importer answers by putting the node's import off until the run.
    pub(crate) fn not_yet_known(pending: Pending) -> Self {
        let mut error = Self::unsupported(match pending {
            Pending::Shape => "it needs a shape that depends on the data",
            Pending::Value(_) => "it needs a constant where the value depends on the data",
        });
        error.0.pending = Some(pending);
        error
    }

    pub(crate) fn pending(&self) -> Option<Pending> {
        self.0.pending
    }

    pub(crate) fn with_hint(mut self, hint: impl Display) -> Self {
        self.0.hint = Some(hint.to_string());
        self
    }

    /// Gives the hint, unless there is one from nearer to the cause.
    pub(crate) fn or_hint(self, hint: impl Display) -> Self {
        if self.0.hint.is_some() { self } else { self.with_hint(hint) }
    }

    /// Says where the error happened: in a file, in an attribute.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Says at which node the error happened, unless a node nearer to its cause has been named.
    pub(crate) fn at_node(self, node: impl Display) -> Self {
        if self.0.names_node {
            return self;
        }
        let mut error = self.at(node);
        error.0.names_node = true;
        error.0.pending = None;
        error
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Advice on the way out, if there is any.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

/// Returns an [`ErrorKind::Invalid`] error.
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error::Error::invalid(format_args!($($message)*))) };
}

/// Returns an [`ErrorKind::Invalid`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($message)*);
        }
    };
}

pub(crate) use {bail, ensure};
