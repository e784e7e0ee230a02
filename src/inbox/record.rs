//! What a read returns, borrowed and owned.

use super::counters::AgentCounters;
use crate::kernel::pool::{NoMemory, OutOfRange, copy_to};
use crate::kernel::{list::Node, shared::Shared};
use crate::state::message::{LIGHT, Message};
use crate::state::quota::{Account, Charge, Priority};
use crate::state::send::Outgoing;
use winmad_abi::{
    mad,
    notice::{Captured, CapturedFailure},
    record::Header,
};

/// A record holds this much itself: one MAD, and what a capture says of it.
const INLINE: usize = size_of::<Captured>() + size_of::<CapturedFailure>() + mad::SIZE;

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
pub struct RecordInfo {
    pub header: Header,
    pub kind: Kind,
    /// The sender's own value, in an outcome.
    pub context: u64,
}

/// A message that is lent to the inbox.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// At most one MAD, which a record copies.
    Mad(&'a [u8]),
    /// A message of any length, which records share.
    Message(&'a Shared<Message>),
}

impl Payload<'_> {
    pub fn size(self) -> usize {
        match self {
            Self::Mad(bytes) => bytes.len(),
            Self::Message(message) => message.len(),
        }
    }
}

/// A record whose data is still where it came from: a prefix, and then the start of a payload.
pub struct RecordRef<'a> {
    pub info: RecordInfo,
    /// The agent that it counts for. A rejected send's header can name any id.
    pub agent: Option<&'a Shared<AgentCounters>>,
    prefix: &'a [u8],
    payload: Payload<'a>,
}

impl<'a> RecordRef<'a> {
    /// Makes a record of a whole payload, and sets the header's length.
    #[inline(always)]
    pub fn new(
        mut info: RecordInfo,
        agent: Option<&'a Shared<AgentCounters>>,
        payload: Payload<'a>,
    ) -> Self {
        info.header.length = payload.size() as u32;
        Self {
            info,
            agent,
            prefix: &[],
            payload,
        }
    }

    /// Makes a record of a prefix and at most `limit` bytes of a payload.
    pub fn excerpt(
        mut info: RecordInfo,
        prefix: &'a [u8],
        payload: Payload<'a>,
        limit: usize,
    ) -> Self {
        info.header.length = (prefix.len() + payload.size().min(limit)) as u32;
        Self {
            info,
            agent: None,
            prefix,
            payload,
        }
    }

    /// Whether it may be copied under a spin lock.
    pub fn is_light(&self) -> bool {
        self.info.header.length as usize <= LIGHT
    }

    /// The pool that a [`Record`] of it keeps in use.
    pub fn footprint(&self) -> u64 {
        let shared = if self.is_small() {
            0
        } else {
            self.payload.size()
        };
        (Node::<Record>::SIZE + shared) as u64
    }

    /// Whether its data fits in a [`Record`] itself.
    fn is_small(&self) -> bool {
        self.info.header.length as usize <= INLINE
    }

    /// Gives `write` the data, part by part.
    #[inline(always)]
    pub fn copy_out<E>(&self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        if !self.prefix.is_empty() {
            write(self.prefix)?;
        }
        let mut left = (self.info.header.length as usize).saturating_sub(self.prefix.len());
        let message = match self.payload {
            Payload::Mad(bytes) => return write(&bytes[..left.min(bytes.len())]),
            Payload::Message(message) => message,
        };
        for chunk in message.chunks() {
            let part = &chunk[..left.min(chunk.len())];
            write(part)?;
            left -= part.len();
            if left == 0 {
                break;
            }
        }
        Ok(())
    }
}

/// A record that owns its data, so that nothing of IBAL's waits for a slow reader.
pub struct Record {
    pub info: RecordInfo,
    /// Its place in the backlog.
    pub sequence: u64,
    agent: Option<Shared<AgentCounters>>,
    inline: [u8; INLINE],
    inline_length: usize,
    /// What follows the inline data, in a record that is not small.
    rest: Option<Shared<Message>>,
    /// A captured copy's part of the captures' share.
    share: Option<Charge>,
    _charge: Charge,
}

impl Record {
    #[cold]
    pub fn new(account: Account, priority: Priority) -> Result<Node<Self>, NoMemory> {
        let charge = account.charge(Node::<Self>::SIZE as u64, priority)?;
        Node::new(Self {
            info: RecordInfo::default(),
            sequence: 0,
            agent: None,
            inline: [0; _],
            inline_length: 0,
            rest: None,
            share: None,
            _charge: charge,
        })
    }

    pub fn agent(&self) -> Option<&Shared<AgentCounters>> {
        self.agent.as_ref()
    }

    /// Whether it may be copied and freed under a spin lock.
    pub fn is_light(&self) -> bool {
        self.rest
            .as_ref()
            .is_none_or(|message| message.len() <= LIGHT)
    }

    /// Whether its agent has gone, so that nobody is to read it.
    pub fn is_orphan(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.is_closed())
    }

    /// Becomes a copy of `source`. It shares a long message, and copies anything else.
    pub fn fill(&mut self, source: &RecordRef<'_>) -> Result<(), OutOfRange> {
        let inline = &mut self.inline;
        let mut length = 0;
        let mut append = |part: &[u8]| copy_to(inline, length, part).map(|end| length = end);
        match source.payload {
            Payload::Message(message) if !source.is_small() => {
                append(source.prefix)?;
                self.rest = Some(message.clone());
            }
            _ => source.copy_out(append)?,
        }
        self.inline_length = length;
        self.info = source.info;
        self.agent = source.agent.cloned();
        Ok(())
    }

    /// Becomes the record that would report a send's failure.
    #[inline(always)]
    pub fn fill_as_failure(&mut self, send: &Outgoing, agent: Option<&Shared<AgentCounters>>) {
        self.inline[..mad::SIZE].copy_from_slice(send.padded_head());
        self.inline_length = send.head().len();
        self.info.header = send.header;
        self.info.header.length = self.inline_length as u32;
        self.info.kind = Kind::Outcome;
        self.info.context = send.prefix.context;
        // A spare record mostly has this agent from its last send.
        if self.agent.as_ref().map(Shared::as_raw) != agent.map(Shared::as_raw) {
            self.agent = agent.cloned();
        }
    }

    pub fn set_share(&mut self, share: Charge) {
        self.share = Some(share);
    }

    /// Lets go of all that it refers to, for reuse.
    pub fn clear(&mut self) {
        self.agent = None;
        self.rest = None;
        self.share = None;
    }

    /// All the data of a small record.
    pub fn inline_data(&self) -> &[u8] {
        &self.inline[..self.inline_length.min(INLINE)]
    }

    pub fn as_ref(&self) -> RecordRef<'_> {
        let inline = self.inline_data();
        let (prefix, payload) = match &self.rest {
            Some(message) => (inline, Payload::Message(message)),
            None => (&[][..], Payload::Mad(inline)),
        };
        RecordRef {
            info: self.info,
            agent: self.agent.as_ref(),
            prefix,
            payload,
        }
    }
}
