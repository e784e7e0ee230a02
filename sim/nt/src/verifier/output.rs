//! Finding output bytes that the driver reports but never wrote.
//!
//! Each request's buffer is filled with a pattern of its own. Real data matches one byte of it by
//! chance once in 256 times, so the evidence needed is six matches: side by side in one request,
//! or at one offset in successive requests of a kind.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use winmad_sim_sched::Mutex;

const PROOF: u8 = 6;
/// Lone bytes are padding or forgotten fields, which lie in headers.
const HEADER: usize = 128;
/// A read may offer many megabytes, and use few of them.
const REACH: usize = 64 * 1024;

/// The pattern in one request's buffer, from the end of its input on.
#[derive(Clone, Copy)]
pub(crate) struct Poison {
    pattern: [u8; 8],
    start: usize,
}

impl Poison {
    pub(crate) fn spread(buffer: &mut [u8], start: usize, serial: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        serial.hash(&mut hasher);
        let poison = Self {
            pattern: hasher.finish().to_le_bytes().map(|byte| byte.max(1)),
            start,
        };
        let end = buffer.len().min(REACH);
        if let Some(unwritten) = buffer.get_mut(start..end) {
            let (words, rest) = unwritten.as_chunks_mut();
            words.fill(poison.pattern);
            rest.copy_from_slice(&poison.pattern[..rest.len()]);
        }
        poison
    }
}

/// For each kind of request, how many times running each header byte has kept its poison.
#[derive(Default)]
pub(crate) struct OutputWatch(Mutex<BTreeMap<u32, [u8; HEADER]>>);

impl OutputWatch {
    /// The offset of a byte of `output` that was not written.
    pub(crate) fn first_unwritten(
        &self,
        kind: u32,
        poison: Poison,
        output: &[u8],
    ) -> Option<usize> {
        let mut kinds = self.0.lock();
        let streaks = kinds.entry(kind).or_insert([0; HEADER]);
        let mut run = 0;
        for (offset, &byte) in output.iter().enumerate().take(REACH).skip(poison.start) {
            let is_poison = byte == poison.pattern[(offset - poison.start) % 8];
            run = if is_poison { run + 1 } else { 0 };
            if run == PROOF {
                return Some(offset + 1 - usize::from(PROOF));
            }
            if let Some(streak) = streaks.get_mut(offset) {
                *streak = if is_poison {
                    streak.saturating_add(1)
                } else {
                    0
                };
                if *streak >= PROOF {
                    return Some(offset);
                }
            }
        }
        None
    }
}
