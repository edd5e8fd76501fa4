//! Collects new strings in one buffer, within the limit on a tensor's size.

use bytes::Bytes;

use crate::error::Result;
use crate::limits::{self, Charged, Size};
use crate::tensor::Tensor;

#[derive(Default)]
pub(crate) struct Writer {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Writer {
    /// Adds to the current string.
    pub(in crate::ops) fn write(&mut self, part: &[u8]) -> Result<()> {
        self.expect(1, part.len())?;
        self.bytes.extend_from_slice(part);
        Ok(())
    }

    pub(in crate::ops) fn write_joined<'a>(
        &mut self,
        parts: impl IntoIterator<Item = &'a [u8]>,
        separator: &[u8],
    ) -> Result<()> {
        for (index, part) in parts.into_iter().enumerate() {
            self.write(if index == 0 { &[] } else { separator })?;
            self.write(part)?;
        }
        Ok(())
    }

    /// Fails if that many more strings, with that many bytes in all, would pass the limit.
    pub(in crate::ops) fn expect(&self, strings: usize, bytes: usize) -> Result<()> {
        let headers = self.ends.len().saturating_add(strings).saturating_mul(size_of::<Bytes>());
        let total = headers.saturating_add(self.bytes.len()).saturating_add(bytes);
        let most = limits::current().tensor_bytes;
        if total > most {
            return Err(limits::over(
                "Limits::tensor_bytes",
                format_args!("the strings are over the limit of {}", Size(most)),
            ));
        }
        limits::afford(total)
    }

    /// Ends the current string.
    pub(in crate::ops) fn end(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub(in crate::ops) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(in crate::ops) fn finish(self, shape: &[usize]) -> Result<Tensor> {
        let mut rest = Bytes::from(Charged::new(self.bytes));
        let total = rest.len();
        let strings = self.ends.into_iter().map(|end| rest.split_to(end - (total - rest.len())));
        Tensor::from_shared_strings(shape, strings.collect())
    }

    /// A tensor with one string for each item.
    pub(in crate::ops) fn map<T>(
        shape: &[usize],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Self) -> Result<()>,
    ) -> Result<Tensor> {
        let mut writer = Self::default();
        for item in items {
            write(item, &mut writer)?;
            writer.end();
        }
        writer.finish(shape)
    }
}
