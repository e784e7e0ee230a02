//! What a read returns, borrowed and owned.

use super::quota::{Charge, Priority, Quota};
use crate::kernel::list::Node;
use crate::kernel::pool::{NoMemory, copy_prefix, try_concat};
use alloc::vec::Vec;
use winmad_abi::{mad, record::Header};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unsolicited,
    /// A response, or the failure of a send.
    Outcome,
    Event,
    Capture,
}

impl Kind {
    /// Whether it gives way when the backlog is full.
    pub fn is_expendable(self) -> bool {
        matches!(self, Self::Unsolicited | Self::Capture)
    }

    pub fn priority(self) -> Priority {
        if self.is_expendable() {
            Priority::Expendable
        } else {
            Priority::Normal
        }
    }
}

/// All of a record but its data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    pub header: Header,
    pub kind: Kind,
    /// The agent whose counters it touches, or 0. A rejected send's header can name any id.
    pub agent: u32,
    /// The sender's, for an outcome.
    pub context: u64,
}

impl Label {
    /// Whether its data fits in a [`Record`] itself, and may be copied under a spin lock.
    pub fn is_small(&self) -> bool {
        self.header.length as usize <= mad::SIZE
    }
}

/// A record whose data is still where it came from.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    pub label: Label,
    pub parts: [&'a [u8]; 2],
}

impl<'a> Parcel<'a> {
    /// Sets the header's length from the data.
    pub fn new(mut label: Label, parts: [&'a [u8]; 2]) -> Self {
        label.header.length = (parts[0].len() + parts[1].len()) as u32;
        Self { label, parts }
    }
}

/// A record that owns its data, so that nothing of IBAL's waits for a slow reader.
pub struct Record {
    pub label: Label,
    /// Its place in the backlog.
    pub sequence: u64,
    small: [u8; mad::SIZE],
    large: Option<Large>,
    _charge: Charge,
}

/// The data of a record that is not small.
pub struct Large {
    data: Vec<u8>,
    _charge: Charge,
}

impl Large {
    pub fn copy(parcel: &Parcel<'_>, pool: &'static Quota) -> Result<Self, NoMemory> {
        let charge = pool.charge(
            parcel.label.header.length.into(),
            parcel.label.kind.priority(),
        )?;
        Ok(Self {
            data: try_concat(&parcel.parts)?,
            _charge: charge,
        })
    }
}

impl Record {
    pub fn new(pool: &'static Quota, priority: Priority) -> Result<Node<Self>, NoMemory> {
        let charge = pool.charge(size_of::<Self>() as u64, priority)?;
        Node::new(Self {
            label: Label::default(),
            sequence: 0,
            small: [0; _],
            large: None,
            _charge: charge,
        })
    }

    /// Takes the parcel's label, and its data from `large` if there is one.
    pub fn fill(&mut self, parcel: &Parcel<'_>, large: Option<Large>) {
        if large.is_none() {
            copy_prefix(
                copy_prefix(&mut self.small, parcel.parts[0]),
                parcel.parts[1],
            );
        }
        (self.label, self.large) = (parcel.label, large);
    }

    pub fn take_large(&mut self) -> Option<Large> {
        self.large.take()
    }

    pub fn parcel(&self) -> Parcel<'_> {
        let small = || {
            self.small
                .get(..self.label.header.length as usize)
                .unwrap_or_default()
        };
        Parcel {
            label: self.label,
            parts: [
                self.large.as_ref().map_or_else(small, |large| &large.data),
                &[],
            ],
        }
    }
}
