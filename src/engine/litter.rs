//! Memory that is too much work to free or to allocate under a spin lock, or at dispatch level.

use super::agents::Agent;
use super::peers::Peer;
use super::segments::Body;
use super::sends::Send;
use super::table::Pages;
use super::transfers::Transfer;
use super::{Engine, Host, Micros, NEVER, SECOND};
use crate::kernel::list::{List, Node};
use crate::kernel::{pool::NoMemory, shared::Shared};
use crate::state::message::{LIGHT, Message};
use crate::state::quota::Charge;
use alloc::vec::Vec;

/// A table that has grown is kept for this long after it empties, in case the load comes back.
const IDLE: Micros = SECOND;

/// The messages of sends and transfers that have ended.
#[derive(Default)]
pub(super) struct Messages {
    sent: List<Shared<Message>>,
    received: List<Message>,
}

/// Dropping it frees it all.
pub struct Litter<H: Host> {
    _messages: Messages,
    _tables: Option<Tables<H>>,
    _charges: Vec<Charge>,
}

/// The list of the pages that hold the sends.
pub struct Directory<H: Host>(Pages<Send<H>>);

impl<H: Host> Directory<H> {
    pub fn new(sends: usize) -> Result<Self, NoMemory> {
        Pages::directory(sends).map(Self)
    }
}

type Tables<H> = (
    Pages<Send<H>>,
    Pages<Transfer>,
    Pages<Peer>,
    Pages<Agent<H>>,
);

impl Messages {
    pub fn add_body(&mut self, body: Body) {
        if body.len() > LIGHT {
            self.sent.push_back(body);
        }
    }

    pub fn add_message(&mut self, message: Node<Message>) {
        if message.len() > LIGHT {
            self.received.push_back(message);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty() && self.received.is_empty()
    }
}

impl<H: Host> Engine<H> {
    /// Takes the caller's reference to a message, which may be the last.
    pub fn discard(&mut self, body: Body) {
        self.has_news |= body.len() > LIGHT;
        self.litter.add_body(body);
    }

    pub fn take_litter(&mut self) -> Litter<H> {
        let (mut tables, mut charges) = (None, Vec::new());
        if core::mem::take(&mut self.is_idle) {
            if self.sends.can_shrink() {
                charges = core::mem::take(&mut self.page_charges);
            }
            tables = Some((
                self.sends.shrink(),
                self.transfers.shrink(),
                self.peers.table.shrink(),
                self.agents.shrink(),
            ));
        }
        Litter {
            _messages: core::mem::take(&mut self.litter),
            _tables: tables,
            _charges: charges,
        }
    }

    /// For how many sends to make a [`Directory`], once there are very many.
    pub fn wanted_directory(&self) -> Option<usize> {
        let most = self.most_sends;
        self.sends.needs_directory(most).then_some(most)
    }

    /// Takes a directory into use, and returns the old one.
    pub fn adopt(&mut self, directory: Directory<H>) -> Directory<H> {
        Directory(self.sends.adopt(directory.0))
    }

    /// Notes that a table which has grown is now empty.
    #[inline(always)]
    pub(super) fn start_idling(&mut self) {
        self.idle_at = self.now + IDLE;
        self.wake_by(self.idle_at);
    }

    pub(super) fn become_idle(&mut self) {
        self.idle_at = NEVER;
        self.is_idle = true;
    }
}
