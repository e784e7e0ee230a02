//! Walking the driver's variable-length output.

use zerocopy::FromBytes;

use crate::{Error, Result};

/// The unread part of a report or a notice.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    what: &'static str,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest
            .split_off(..count)
            .ok_or(Error::Malformed(self.what))
    }

    pub fn plain<T: FromBytes>(&mut self) -> Result<T> {
        self.prefix_of(size_of::<T>())
    }

    /// Reads a structure that starts with its own size, and skips what a newer driver has added.
    pub fn sized<T: FromBytes>(&mut self) -> Result<T> {
        let size: u32 = Self::new(self.rest, self.what).plain()?;
        self.prefix_of(size as usize)
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    fn prefix_of<T: FromBytes>(&mut self, size: usize) -> Result<T> {
        let (value, _) =
            T::read_from_prefix(self.bytes(size)?).map_err(|_| Error::Malformed(self.what))?;
        Ok(value)
    }
}
