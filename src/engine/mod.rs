//! The MAD engine of one port's QP0 or QP1: matching, retries, RMPP, method claims and the send gate.
//!
//! It is a state machine, with no kernel, IBAL or clock. Its caller keeps it under a lock.
//!
//! | Goes in | Comes out |
//! |---|---|
//! | The time: [`set_time`](Engine::set_time) | The next deadline: [`deadline`](Engine::deadline), and then [`step`](Engine::step) |
//! | A write: [`submit`](Engine::submit) | Packets: [`depart`](Engine::depart) |
//! | A packet: [`receive`](Engine::receive) | At most one [`Event`] from each call |
//! | The end of a transmission: [`returned`](Engine::returned) | Work for passive level: [`has_chores`](Engine::has_chores) |
//!
//! Most traffic is single MADs through an open gate, so that has two short cuts:
//! [`submit_at_once`](Engine::submit_at_once) and [`receive_expected`](Engine::receive_expected).
//! Each either has the result of the general calls, or declines and changes nothing.
//!
//! Every call does a bounded amount of work, whatever the engine holds. None walks a table, copies
//! more than a window of segments or frees a large block. A plain request and its response
//! allocate nothing.

mod agents;
mod arrivals;
mod assembly;
mod claims;
mod deadlines;
mod endings;
mod gate;
mod litter;
mod local;
mod packet;
mod peers;
mod recent;
mod route;
mod segments;
mod sends;
mod table;
mod transfers;
mod wait;
mod writes;

#[cfg(test)]
mod tests;

pub use agents::{Applicant, Closing};
pub use arrivals::{Arrival, Delivery};
pub use claims::{Claim, Family, MAX_CLAIMS};
pub use gate::{Departure, Envelope, Passage};
pub use litter::Directory;
pub use local::is_sm_info;
pub use packet::{Headers, Packet};
pub use route::LocalPort;
pub use segments::Body;
pub use table::Id;
pub use writes::{Framing, Rejection, Write};

use crate::kernel::pool::NoMemory;
use crate::state::{message::Message, quota::Charge};
use alloc::vec::Vec;
use core::hint::cold_path;
use deadlines::Deadlines;
use table::{QUEUE, Ring, Table};
use winmad_abi::record::{Address, Status};

/// A time or a duration, in microseconds.
pub type Micros = u64;
pub const NEVER: Micros = Micros::MAX;
pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;

/// The caller's own values, which the engine keeps and gives back.
pub trait Host {
    /// Names an agent in events.
    type Agent: Clone;
    /// Comes with a write, and is given back in exactly one event.
    type Outcome;
    /// Comes with a write, and is dropped once that has ended and IBAL has returned its last packet.
    type Charge;
    /// Stands for a packet while IBAL has it.
    type Element;
}

/// What an agent is to be told.
pub struct Event<H: Host> {
    pub agent: H::Agent,
    pub report: Report<H>,
}

/// An outcome in it is that of the request which the message answers.
pub enum Report<H: Host> {
    /// The arriving packet was this agent's, and its program is not to see it.
    Nothing,
    /// This many bytes of the arriving packet are a whole message.
    Mad(usize, Option<H::Outcome>),
    /// A message of several segments has come from this address.
    Message(Message, Address, Option<H::Outcome>),
    /// The arriving packet has a method that this agent has claimed, but for another vendor.
    OtherVendor,
    Lost(Lost, Option<H::Outcome>),
    /// A send has ended without a response: with this failure, or because it expected none.
    Ended(H::Outcome, Option<Status>),
}

/// A segmented message that was given up.
pub struct Lost {
    pub cause: Loss,
    pub first: Headers,
    pub source: Address,
    /// How much of it had come.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    TooLarge,
    /// There is no memory, or its sender has had its share.
    NoRoom,
}

pub struct Settings {
    pub port: LocalPort,
    /// The longest message that is received.
    pub message_bytes: u32,
    /// The driver's limit on pool, of which open transfers get fixed shares.
    pub pool_bytes: u64,
    /// A number that other hosts cannot guess.
    pub seed: u64,
}

pub struct Engine<H: Host> {
    now: Micros,
    /// Nothing is due before this.
    wake_at: Micros,
    has_news: bool,
    port: LocalPort,
    message_bytes: usize,
    /// The most sends that the pool's limit could pay for.
    most_sends: usize,

    /// Those with claims are indexed by class and version.
    agents: Table<agents::Agent<H>>,
    /// Closed agents, that wait for IBAL or for their service to be destroyed.
    stragglers: Ring<QUEUE>,
    retired: Ring<QUEUE>,

    sends: Table<sends::Send<H>>,
    /// What each account has paid for the table's pages, which outlast the sends that they were made for.
    page_charges: Vec<Charge>,
    recent: recent::Recent,
    send_deadlines: Deadlines,
    /// How many of the sends are control packets.
    controls: u32,
    gate: gate::Gate,

    transfers: Table<transfers::Transfer>,
    transfer_deadlines: Deadlines,
    peers: peers::Peers,
    /// Open transfers that nobody asked for, with the latest to make progress last.
    unsolicited: Ring<QUEUE>,
    rebuilding: Ring<QUEUE>,
    /// Finished transfers, oldest first.
    remembered: Ring<QUEUE>,
    remembered_count: u32,

    litter: litter::Messages,
    idle_at: Micros,
    is_idle: bool,
}

impl<H: Host> Engine<H> {
    pub fn new(settings: &Settings) -> Result<Self, NoMemory> {
        let seed = settings.seed;
        let mut engine = Self {
            now: 0,
            wake_at: NEVER,
            has_news: false,
            port: settings.port,
            message_bytes: settings.message_bytes as usize,
            most_sends: settings.pool_bytes as usize / size_of::<sends::Send<H>>(),
            agents: Table::new(64, seed)?,
            stragglers: Ring::default(),
            retired: Ring::default(),
            sends: Table::new(8192, seed)?,
            page_charges: Vec::new(),
            recent: recent::Recent::EMPTY,
            send_deadlines: Deadlines::new()?,
            controls: 0,
            gate: gate::Gate::new(seed)?,
            transfers: Table::new(1024, seed)?,
            transfer_deadlines: Deadlines::new()?,
            peers: peers::Peers::new(settings.pool_bytes, seed)?,
            unsolicited: Ring::default(),
            rebuilding: Ring::default(),
            remembered: Ring::default(),
            remembered_count: 0,
            litter: litter::Messages::default(),
            idle_at: NEVER,
            is_idle: false,
        };
        engine.agents.reserve()?;
        engine.sends.reserve()?;
        Ok(engine)
    }

    /// Tells the engine the time, which it never lets go back.
    #[inline]
    pub fn set_time(&mut self, now: Micros) {
        self.now = self.now.max(now);
    }

    pub fn set_port(&mut self, port: LocalPort) {
        self.port = port;
    }

    /// When to call [`step`](Self::step). It may prove to have nothing to do then.
    #[inline]
    pub fn deadline(&self) -> Micros {
        self.wake_at
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.wake_at <= self.now
    }

    /// Does a little of the work that is due.
    pub fn step(&mut self) -> Option<Event<H>> {
        let are_all_filed = self.file_recent();
        let event = self.do_due_work();
        let of_entries = self
            .send_deadlines
            .next()
            .min(self.transfer_deadlines.next());
        self.wake_at = of_entries.min(self.gate.check_at).min(self.idle_at);
        if !are_all_filed || !self.rebuilding.is_empty() {
            self.wake_at = self.now;
        }
        self.has_news = true;
        event
    }

    /// Whether there is anything for [`take_litter`](Self::take_litter),
    /// [`take_retired`](Self::take_retired), [`take_stall`](Self::take_stall) or
    /// [`wanted_directory`](Self::wanted_directory).
    pub fn has_chores(&self) -> bool {
        !self.litter.is_empty()
            || self.is_idle
            || !self.retired.is_empty()
            || self.gate.stalled
            || self.wanted_directory().is_some()
    }

    /// Whether the caller has nothing to do: no packet waits, and there is no [news](Self::take_news).
    #[inline]
    pub fn is_quiet(&self) -> bool {
        !self.has_news && !self.gate.has_waiting()
    }

    /// Whether the deadline may have moved forward or a chore arisen since the last call. Once the
    /// gate is shut, this is always so.
    #[inline]
    pub fn take_news(&mut self) -> bool {
        core::mem::replace(&mut self.has_news, self.gate.shut)
    }

    fn do_due_work(&mut self) -> Option<Event<H>> {
        let now = self.now;
        if self.gate.check_at <= now {
            self.check_for_stall();
        }
        if self.idle_at <= now {
            self.become_idle();
        }
        if self.send_deadlines.next() <= now {
            let id = self.send_deadlines.step(&mut self.sends, now)?;
            return self.send_expired(id);
        }
        if self.transfer_deadlines.next() <= now {
            let id = self.transfer_deadlines.step(&mut self.transfers, now)?;
            self.transfer_expired(id);
            return None;
        }
        self.rebuild_some()
    }

    #[inline]
    fn wake_by(&mut self, time: Micros) {
        if time < self.wake_at {
            cold_path();
            self.wake_at = time;
            self.has_news = true;
        }
    }

    fn set_send_deadline(&mut self, id: Id, time: Micros) {
        if let Some(send) = self.sends.get_mut(id)
            && !send.note_deadline(time)
        {
            self.send_deadlines.set(&mut self.sends, id, time);
        }
        self.wake_by(time);
    }

    fn set_transfer_deadline(&mut self, id: Id, time: Micros) {
        self.transfer_deadlines.set(&mut self.transfers, id, time);
        self.wake_by(time);
    }
}
