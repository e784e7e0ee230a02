//! A table whose entries are found by id or by key, and can be linked into rings.
//!
//! It grows a page at a time, so no entry ever moves, and no operation walks it. A stale id finds
//! nothing or another entry, never freed memory.

use crate::kernel::pool::{NoMemory, VecExt, try_array, try_zeroed};
use alloc::{boxed::Box, vec::Vec};
use core::hint::cold_path;

const PAGE: usize = 32;

/// From this many pages on, a table asks for a list that will never have to grow again.
const MANY_PAGES: usize = 1024;

/// An entry's place in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(u32);

impl Default for Id {
    fn default() -> Self {
        Self::NONE
    }
}

impl Id {
    /// The id of no entry.
    pub const NONE: Self = Self(u32::MAX);

    pub const fn from_number(number: u32) -> Self {
        Self(number)
    }

    pub const fn number(self) -> u32 {
        self.0
    }

    /// The page, and the entry in it. `NONE` lies beyond every page.
    fn place(self) -> (usize, usize) {
        let index = self.0 as usize;
        (index / PAGE, index % PAGE)
    }
}

pub type Key = [u64; 3];

/// An entry has one link for each of these, so it can be in one ring of each kind.
const SAME_KEY: usize = 0;
pub const TIMER: usize = 1;
pub const OWNER: usize = 2;
pub const QUEUE: usize = 3;

/// A circular list of entries, known by its first.
#[derive(Clone, Copy, Default)]
pub struct Ring<const KIND: usize>(Id);

impl<const KIND: usize> Ring<KIND> {
    pub fn first(self) -> Id {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0 == Id::NONE
    }
}

#[derive(Clone, Copy, Default)]
struct Link {
    previous: Id,
    next: Id,
}

impl Link {
    fn alone(id: Id) -> Self {
        Self {
            previous: id,
            next: id,
        }
    }
}

/// When an entry is due, and where [`Deadlines`](super::deadlines::Deadlines) has filed it.
#[derive(Clone, Copy, Default)]
pub struct Due {
    pub time: u64,
    pub bucket: u8,
}

struct Entry<T> {
    value: Option<T>,
    links: [Link; 4],
    /// The next key in the same bucket, or the next vacant entry.
    chain: Id,
    bucket: u32,
    key: Key,
    due: Due,
}

impl<T> Entry<T> {
    /// Takes away its key if that needs no other entry, and returns whether it now has none.
    #[inline(always)]
    fn unindex_if_alone(&mut self, id: Id, buckets: &mut [u32]) -> bool {
        let same_key = &mut self.links[SAME_KEY];
        if same_key.next == Id::NONE {
            return true;
        }
        match buckets.get_mut(self.bucket as usize) {
            Some(first) if *first == id.0 && same_key.next == id => {
                *first = self.chain.0;
                *same_key = Link::default();
                true
            }
            _ => false,
        }
    }
}

type Page<T> = Box<[Entry<T>; PAGE]>;

/// A list of pages. Making or dropping a long one is too much work for dispatch level.
pub struct Pages<T>(Vec<Page<T>>);

impl<T> Pages<T> {
    /// An empty list, with room for the pages of that many entries.
    pub fn directory(entries: usize) -> Result<Self, NoMemory> {
        let mut pages = Vec::new();
        pages.try_reserve_exact(entries / PAGE)?;
        Ok(Self(pages))
    }

    #[inline]
    fn entry(&self, id: Id) -> Option<&Entry<T>> {
        let (page, index) = id.place();
        self.0.get(page)?.get(index)
    }

    #[inline]
    fn entry_mut(&mut self, id: Id) -> Option<&mut Entry<T>> {
        let (page, index) = id.place();
        self.0.get_mut(page)?.get_mut(index)
    }
}

pub struct Table<T> {
    pages: Pages<T>,
    vacant: Id,
    len: usize,
    /// Each chains the oldest entries of its keys, so that many entries with one key slow no other.
    buckets: Vec<u32>,
    /// Unknown to peers, who therefore cannot aim at one bucket.
    multiplier: u64,
}

/// A table's first vacant entry.
pub struct Vacancy<'a, T> {
    entry: &'a mut Entry<T>,
    vacant: &'a mut Id,
    len: &'a mut usize,
}

impl<'a, T> Vacancy<'a, T> {
    #[inline(always)]
    pub fn insert(self, value: T) -> (Id, &'a mut T) {
        *self.len += 1;
        let id = core::mem::replace(self.vacant, self.entry.chain);
        // A vacant entry has nothing to drop, which `Option::insert` would call a function to find out.
        core::mem::forget(self.entry.value.take());
        (id, self.entry.value.get_or_insert(value))
    }
}

/// Entries.
impl<T> Table<T> {
    /// The pool that the table grows by.
    pub const PAGE_BYTES: u64 = size_of::<[Entry<T>; PAGE]>() as u64;

    pub fn new(buckets: usize, seed: u64) -> Result<Self, NoMemory> {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let mut buckets = try_zeroed(buckets)?;
        buckets.fill(Id::NONE.0);
        Ok(Self {
            pages: Pages(Vec::new()),
            vacant: Id::NONE,
            len: 0,
            buckets,
            // The upper bits stay, since they spread consecutive TIDs evenly.
            multiplier: GOLDEN_RATIO ^ (seed.wrapping_mul(GOLDEN_RATIO) >> 24 & !1),
        })
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn has_pages(&self) -> bool {
        !self.pages.0.is_empty()
    }

    /// Whether the next insertion has to allocate.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.vacant == Id::NONE
    }

    /// Makes sure that the next insertion succeeds.
    pub fn reserve(&mut self) -> Result<(), NoMemory> {
        if self.is_full() {
            self.add_page()?;
        }
        Ok(())
    }

    pub fn insert(&mut self, value: T) -> Result<Id, NoMemory> {
        self.reserve()?;
        Ok(self.vacancy().ok_or(NoMemory)?.insert(value).0)
    }

    /// The place that [`reserve`](Self::reserve) has made, so that a large value can be built in it.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Option<Vacancy<'_, T>> {
        Some(Vacancy {
            entry: self.pages.entry_mut(self.vacant)?,
            vacant: &mut self.vacant,
            len: &mut self.len,
        })
    }

    /// Removes an entry and its key. The caller takes it out of its rings before the next insertion.
    #[inline(always)]
    pub fn remove(&mut self, id: Id) -> Option<T> {
        let entry = self.pages.entry_mut(id)?;
        let value = entry.value.take()?;
        if entry.unindex_if_alone(id, &mut self.buckets) {
            entry.chain = self.vacant;
        } else {
            self.unindex_among_others(id);
            if let Some(entry) = self.pages.entry_mut(id) {
                entry.chain = self.vacant;
            }
        }
        self.vacant = id;
        self.len -= 1;
        Some(value)
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.pages.entry(id)?.value.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.pages.entry_mut(id)?.value.as_mut()
    }

    #[inline]
    pub fn due(&mut self, id: Id) -> Option<&mut Due> {
        Some(&mut self.pages.entry_mut(id)?.due)
    }

    /// Whether the table is empty, and has more than the page that light traffic needs.
    pub fn can_shrink(&self) -> bool {
        self.len == 0 && self.pages.0.len() > 1
    }

    pub fn shrink(&mut self) -> Pages<T> {
        if !self.can_shrink() {
            return Pages(Vec::new());
        }
        self.vacant = Id::NONE;
        Pages(core::mem::take(&mut self.pages.0))
    }

    /// Whether the list of pages is growing too long to be moved again under a lock.
    pub fn needs_directory(&self, entries: usize) -> bool {
        self.pages.0.len() >= MANY_PAGES && self.pages.0.capacity() < entries / PAGE
    }

    /// Moves the list of pages into a longer one, and returns the old one.
    pub fn adopt(&mut self, Pages(mut directory): Pages<T>) -> Pages<T> {
        if directory.try_append(&mut self.pages.0).is_ok() {
            core::mem::swap(&mut self.pages.0, &mut directory);
        }
        Pages(directory)
    }

    #[cold]
    fn add_page(&mut self) -> Result<(), NoMemory> {
        let first = u32::try_from(self.pages.0.len() * PAGE).map_err(|_| NoMemory)?;
        let page = try_array(|index| Entry {
            value: None,
            links: [Link::default(); 4],
            chain: match index + 1 {
                PAGE => Id::NONE,
                next => Id(first + next as u32),
            },
            bucket: 0,
            key: [0; 3],
            due: Due::default(),
        })?;
        self.pages.0.try_push(page)?;
        self.vacant = Id(first);
        Ok(())
    }
}

/// Rings.
impl<T> Table<T> {
    #[inline]
    pub fn is_linked<const KIND: usize>(&self, id: Id) -> bool {
        self.pages
            .entry(id)
            .is_some_and(|entry| entry.links[KIND].next != Id::NONE)
    }

    #[inline(never)]
    pub fn push_back<const KIND: usize>(&mut self, ring: &mut Ring<KIND>, id: Id) {
        let link = match self.link::<KIND>(ring.0) {
            Some(first) => {
                let previous = core::mem::replace(&mut first.previous, id);
                if let Some(last) = self.link::<KIND>(previous) {
                    last.next = id;
                }
                Link {
                    previous,
                    next: ring.0,
                }
            }
            None => {
                ring.0 = id;
                Link::alone(id)
            }
        };
        if let Some(own) = self.link::<KIND>(id) {
            *own = link;
        }
    }

    /// Takes an entry out of `ring`. It does nothing for one that is in no ring of that kind.
    #[inline(never)]
    pub fn unlink<const KIND: usize>(&mut self, ring: &mut Ring<KIND>, id: Id) {
        let Some(Link { previous, next }) = self.link::<KIND>(id).map(core::mem::take) else {
            return;
        };
        if next == id {
            ring.0 = Id::NONE;
            return;
        }
        if let Some(link) = self.link::<KIND>(previous) {
            link.next = next;
        }
        if let Some(link) = self.link::<KIND>(next) {
            link.previous = previous;
        }
        if ring.0 == id {
            ring.0 = next;
        }
    }

    #[inline]
    fn link<const KIND: usize>(&mut self, id: Id) -> Option<&mut Link> {
        Some(&mut self.pages.entry_mut(id)?.links[KIND])
    }
}

/// The index.
impl<T> Table<T> {
    /// The entries with a key, oldest first.
    #[inline(always)]
    pub fn find(&self, key: &Key) -> impl Iterator<Item = (Id, &T)> + use<'_, T> {
        let mut current = self.search(self.bucket_of(key), key).1;
        let mut oldest = Id::NONE;
        core::iter::from_fn(move || {
            let (mut id, mut entry) = current?;
            if oldest == Id::NONE {
                oldest = id;
            } else {
                id = Some(entry.links[SAME_KEY].next).filter(|&next| next != oldest)?;
                entry = self.pages.entry(id)?;
                current = Some((id, entry));
            }
            Some((id, entry.value.as_ref()?))
        })
    }

    /// The oldest entry with a key.
    #[inline(always)]
    pub fn find_first(&self, key: &Key) -> Option<(Id, &T)> {
        let (id, entry) = self.search(self.bucket_of(key), key).1?;
        Some((id, entry.value.as_ref()?))
    }

    /// Gives a key to an entry that has none.
    #[inline(always)]
    pub fn index(&mut self, id: Id, key: Key) {
        let bucket = self.bucket_of(&key);
        let oldest = self.search(bucket, &key).1.map(|(oldest, _)| oldest);
        let (Some(entry), Some(first)) = (
            self.pages.entry_mut(id),
            self.buckets.get_mut(bucket as usize),
        ) else {
            return;
        };
        entry.key = key;
        entry.bucket = bucket;
        if let Some(oldest) = oldest {
            cold_path();
            return self.push_back(&mut Ring::<SAME_KEY>(oldest), id);
        }
        // The newest key goes first, since it is the likeliest to be looked for.
        entry.chain = Id(core::mem::replace(first, id.0));
        entry.links[SAME_KEY] = Link::alone(id);
    }

    /// Takes away an entry's key, if it has one.
    pub fn unindex(&mut self, id: Id) {
        if let Some(entry) = self.pages.entry_mut(id)
            && !entry.unindex_if_alone(id, &mut self.buckets)
        {
            self.unindex_among_others(id);
        }
    }

    #[cold]
    fn unindex_among_others(&mut self, id: Id) {
        let Some(entry) = self.pages.entry(id) else {
            return;
        };
        let (bucket, mut follower) = (entry.bucket, entry.chain);
        let (before, Some((oldest, _))) = self.search(bucket, &entry.key) else {
            return;
        };
        let mut same_key = Ring::<SAME_KEY>(oldest);
        self.unlink(&mut same_key, id);
        if oldest != id {
            return;
        }
        if let Some(successor) = self.pages.entry_mut(same_key.0) {
            successor.chain = follower;
            follower = same_key.0;
        }
        if let Some(entry) = self.pages.entry_mut(before) {
            entry.chain = follower;
        } else if let Some(first) = self.buckets.get_mut(bucket as usize) {
            *first = follower.0;
        }
    }

    #[inline]
    fn bucket_of(&self, key: &Key) -> u32 {
        let stir = |sum: u64, word: u64| (sum.rotate_left(29) ^ word).wrapping_mul(self.multiplier);
        let hash = stir(stir(stir(0, key[2]), key[1]), key[0]);
        (((hash >> 32) * self.buckets.len() as u64) >> 32) as u32
    }

    /// Returns the entry before the key's oldest in its bucket, and that oldest.
    #[inline(always)]
    fn search(&self, bucket: u32, key: &Key) -> (Id, Option<(Id, &Entry<T>)>) {
        let Some(&first) = self.buckets.get(bucket as usize) else {
            return (Id::NONE, None);
        };
        let (mut before, mut id) = (Id::NONE, Id(first));
        while let Some(entry) = self.pages.entry(id) {
            // Compared as arrays, both keys would have to be in memory.
            if entry.key[0] == key[0] && entry.key[1] == key[1] && entry.key[2] == key[2] {
                return (before, Some((id, entry)));
            }
            (before, id) = (id, entry.chain);
        }
        (before, None)
    }
}
