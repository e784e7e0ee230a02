//! A handle's outstanding sends.
//!
//! IBAL reports some sends twice and others never, so it is given a token rather than a pointer.
//! Whoever first takes the token's entry decides the send's outcome, and later reports find nothing.

use crate::kernel::pool::{NoMemory, VecExt, try_collect};
use alloc::vec::Vec;
use core::num::NonZeroU64;

/// A slot's generation in the high half, and its index plus one in the low half.
pub type Token = NonZeroU64;

/// The table grows a page at a time, so that growing under a spin lock moves no entry.
const PAGE: u32 = 128;

struct Slot<T> {
    entry: Option<T>,
    generation: u32,
    next_free: u32,
}

pub struct Sends<T> {
    pages: Vec<Vec<Slot<T>>>,
    /// The free list ends at the first slot of the page that would be added next.
    first_free: u32,
    len: usize,
}

impl<T> Default for Sends<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            first_free: 0,
            len: 0,
        }
    }
}

impl<T> Sends<T> {
    pub fn outstanding(&self) -> usize {
        self.len
    }

    pub fn insert(&mut self, entry: T) -> Result<Token, NoMemory> {
        let index = self.first_free;
        if self.slot(index).is_none() {
            let slots = (index + 1..index + 1 + PAGE).map(|next_free| Slot {
                entry: None,
                generation: 0,
                next_free,
            });
            self.pages.try_push(try_collect(PAGE as usize, slots)?)?;
        }
        let slot = self.slot(index).ok_or(NoMemory)?;
        slot.entry = Some(entry);
        let token = token(index, slot.generation);
        self.first_free = slot.next_free;
        self.len += 1;
        Ok(token)
    }

    pub fn take(&mut self, token: Token) -> Option<T> {
        let (index, first_free) = ((token.get() as u32).checked_sub(1)?, self.first_free);
        let slot = self
            .slot(index)
            .filter(|slot| slot.generation == (token.get() >> 32) as u32)?;
        let entry = slot.entry.take()?;
        (slot.generation, slot.next_free) = (slot.generation.wrapping_add(1), first_free);
        self.first_free = index;
        self.len -= 1;
        Some(entry)
    }

    /// The first match in the slots after that of `previous`.
    pub fn find(&mut self, previous: Option<Token>, matches: impl Fn(&T) -> bool) -> Option<Token> {
        let mut index = previous.map_or(0, |token| token.get() as u32);
        loop {
            let slot = self.slot(index)?;
            if slot.entry.as_ref().is_some_and(&matches) {
                return Some(token(index, slot.generation));
            }
            index += 1;
        }
    }

    fn slot(&mut self, index: u32) -> Option<&mut Slot<T>> {
        self.pages
            .get_mut((index / PAGE) as usize)?
            .get_mut((index % PAGE) as usize)
    }
}

fn token(index: u32, generation: u32) -> Token {
    Token::MIN.saturating_add(u64::from(generation) << 32 | u64::from(index))
}
