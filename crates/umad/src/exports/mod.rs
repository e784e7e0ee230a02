//! The C functions that both libraries have.
//!
//! Windows exports them by name. Linux needs a version on each, which `linux::symbols` adds.
//!
//! # Safety
//!
//! Every pointer is null, or valid for what the libibumad manual says the function does with it.

pub mod adapters;
pub mod buffer;
pub mod traffic;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use crate::errno::{DEBUG_LEVEL, INVALID, Result};

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_init() -> c_int {
    0
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_done() -> c_int {
    0
}

/// A negative level only asks.
#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_debug(level: c_int) -> c_int {
    if level >= 0 {
        DEBUG_LEVEL.store(level, Relaxed);
    }
    DEBUG_LEVEL.load(Relaxed)
}

/// An adapter's name, or `None` for the default one.
///
/// # Safety
///
/// `name` is null or a C string that outlives the result.
pub unsafe fn optional_name<'a>(name: *const c_char) -> Result<Option<&'a str>> {
    if name.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }
        .to_str()
        .map(Some)
        .map_err(|_| INVALID)
}

/// Fills a C array, and returns how many items fitted.
///
/// # Safety
///
/// `array` is null or has room for `capacity` items, which need not be initialised.
pub unsafe fn fill<T>(
    array: *mut T,
    capacity: c_int,
    items: impl IntoIterator<Item = T>,
) -> Result<c_int> {
    if array.is_null() || capacity < 0 {
        return Err(INVALID);
    }
    let mut count = 0;
    for (index, item) in (0..capacity).zip(items) {
        // SAFETY: the index is below the capacity.
        unsafe { array.add(index as usize).write(item) };
        count += 1;
    }
    Ok(count)
}

/// `text` in a C array, cut to leave room for the terminator.
pub fn c_text<const N: usize>(text: &str) -> [u8; N] {
    let mut array = [0; N];
    array[..N - 1]
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(slot, byte)| *slot = byte);
    array
}
