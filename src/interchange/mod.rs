//! Tensors as other programs and people have them: in other types, as NumPy stores them, and as text.

pub(crate) mod convert;
pub(crate) mod numpy;
pub(crate) mod text;
