//! A cap on memory across all handles.

use crate::kernel::pool::NoMemory;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Quota {
    used: AtomicU64,
    limit: AtomicU64,
}

/// Who is refused first, as the eighths of the limit up to which a charge is granted.
#[derive(Clone, Copy)]
pub enum Priority {
    /// What nobody asked for: a flood must not starve the rest.
    Expendable = 6,
    Normal = 7,
    /// The record that reports a failure, which is needed most when all else has failed.
    Essential = 8,
}

/// Bytes that count against a quota until this is dropped.
pub struct Charge {
    quota: &'static Quota,
    bytes: u64,
}

impl Quota {
    pub const fn new(limit: u64) -> Self {
        Self {
            used: AtomicU64::new(0),
            limit: AtomicU64::new(limit),
        }
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn charge(&'static self, bytes: u64, priority: Priority) -> Result<Charge, NoMemory> {
        let ceiling = self.limit.load(Relaxed) / 8 * priority as u64;
        let add = |used: u64| used.checked_add(bytes).filter(|&total| total <= ceiling);
        self.used
            .fetch_update(Relaxed, Relaxed, add)
            .map_err(|_| NoMemory)?;
        Ok(Charge { quota: self, bytes })
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.bytes, Relaxed);
    }
}
