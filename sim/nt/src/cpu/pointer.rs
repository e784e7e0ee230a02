//! Pointers that the driver passes.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;

use crate::Rule;
use crate::verifier::{Checked, Stop};

/// An argument that should point to a `T`.
///
/// Like Windows, the simulator shares its address space with the driver and takes it at its word.
/// Null is a bug check, and so is the fault that an unmapped address causes.
#[repr(transparent)]
pub(crate) struct Ptr<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub(crate) fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// `None` for null, where an argument is optional.
    pub(crate) fn optional(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }

    /// The pointer to element `index` of an array.
    pub(crate) fn element(self, index: usize) -> Self {
        Self::at(self.0 + index * size_of::<T>())
    }

    pub(crate) fn read(self) -> Checked<T> {
        // SAFETY: the driver vouches for the pointer, and `T` is plain data.
        Ok(unsafe { self.required()?.read_unaligned() })
    }

    pub(crate) fn write(self, value: T) -> Checked<()> {
        // SAFETY: the driver vouches for the pointer.
        unsafe { self.required()?.write_unaligned(value) };
        Ok(())
    }

    pub(crate) fn write_if_wanted(self, value: T) -> Checked<()> {
        self.optional().map_or(Ok(()), |wanted| wanted.write(value))
    }

    pub(crate) fn update(self, change: impl FnOnce(&mut T)) -> Checked<()> {
        let mut value = self.read()?;
        change(&mut value);
        self.write(value)
    }

    pub(crate) fn required(self) -> Checked<*mut T> {
        match self.0 {
            0 => Err(Stop(
                Rule::InvalidArgument,
                "a required pointer is null".into(),
            )),
            address => Ok(address as *mut T),
        }
    }
}

impl Ptr<AtomicU64> {
    /// The word, for the length of the routine that was given it.
    pub(crate) fn word<'call>(self) -> Checked<&'call AtomicU64> {
        if !self.required()?.is_aligned() {
            return Err(Stop(
                Rule::InvalidArgument,
                format!("{:#x} is not aligned", self.0),
            ));
        }
        // SAFETY: the pointer is aligned, and the driver vouches for it.
        Ok(unsafe { &*self.required()? })
    }
}
