//! Allocation that reports failure. All of it is nonpaged, and allowed up to dispatch level.

use alloc::{alloc::alloc, boxed::Box, vec::Vec};
use core::alloc::Layout;
use winmad_abi::NtStatus;

/// What the pool guarantees. `wdk-alloc` ignores a request for more.
const POOL_ALIGNMENT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory;

impl From<NoMemory> for NtStatus {
    fn from(_: NoMemory) -> Self {
        Self::NO_MEMORY
    }
}

pub fn try_box<T>(value: T) -> Result<Box<T>, NoMemory> {
    const { assert!(size_of::<T>() > 0 && align_of::<T>() <= POOL_ALIGNMENT) };
    // SAFETY: the layout is not empty.
    let place = unsafe { alloc(Layout::new::<T>()) }.cast::<T>();
    if place.is_null() {
        return Err(NoMemory);
    }
    // SAFETY: `place` is a new block with the layout of `T` from the allocator that `Box` uses.
    unsafe {
        place.write(value);
        Ok(Box::from_raw(place))
    }
}

/// Collects exactly `length` items, or as many as there are.
pub fn try_collect<T>(
    length: usize,
    items: impl IntoIterator<Item = T>,
) -> Result<Vec<T>, NoMemory> {
    let mut all = Vec::new();
    all.try_reserve_exact(length).map_err(|_| NoMemory)?;
    items
        .into_iter()
        .take(length)
        .try_for_each(|item| all.try_push(item))?;
    Ok(all)
}

/// Joins slices into a new block.
pub fn try_concat<T: Copy>(parts: &[&[T]]) -> Result<Vec<T>, NoMemory> {
    let mut all = Vec::new();
    all.try_reserve_exact(parts.iter().map(|part| part.len()).sum())
        .map_err(|_| NoMemory)?;
    for part in parts {
        all.spare_capacity_mut()
            .get_mut(..part.len())
            .ok_or(NoMemory)?
            .write_copy_of_slice(part);
        // SAFETY: that many items were just written after the end.
        unsafe { all.set_len(all.len() + part.len()) };
    }
    Ok(all)
}

/// Growing and shrinking a vector with no path to a panic.
pub trait VecExt<T> {
    fn try_push(&mut self, value: T) -> Result<(), NoMemory>;

    /// Removes the first match, and keeps the order of the rest.
    fn take_first(&mut self, matches: impl FnMut(&T) -> bool) -> Option<T>;
}

impl<T> VecExt<T> for Vec<T> {
    fn try_push(&mut self, value: T) -> Result<(), NoMemory> {
        const { assert!(align_of::<T>() <= POOL_ALIGNMENT) };
        self.try_reserve(1).map_err(|_| NoMemory)?;
        self.spare_capacity_mut()
            .first_mut()
            .ok_or(NoMemory)?
            .write(value);
        // SAFETY: the item after the end was just written.
        unsafe { self.set_len(self.len() + 1) };
        Ok(())
    }

    fn take_first(&mut self, matches: impl FnMut(&T) -> bool) -> Option<T> {
        let index = self.iter().position(matches)?;
        (index < self.len()).then(|| self.remove(index))
    }
}

/// Copies as much as fits, and returns the part of `to` that is left.
pub fn copy_prefix<'a, T: Copy>(to: &'a mut [T], from: &[T]) -> &'a mut [T] {
    let length = to.len().min(from.len());
    let (filled, rest) = to.split_at_mut(length);
    filled.copy_from_slice(&from[..length]);
    rest
}
