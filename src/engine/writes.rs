//! Taking a message from a program: how it is framed, and what makes it a send.

use super::agents::Phase;
use super::gate::Gate;
use super::packet::{self, Packet};
use super::route::Route;
use super::segments::{Body, Segments};
use super::sends::{Cost, MAX_SAME_KEY, Send};
use super::table::{Id, Key};
use super::wait::Wait;
use super::{Engine, Host, Passage};
use crate::state::{quota::Priority, send::is_stamped};
use core::hint::cold_path;
use winmad_abi::mad::{self, RmppHeader, class, method};
use winmad_abi::record::{Address, Header};
use winmad_abi::register::RmppMode;

/// A message that a program has written.
pub struct Write<'a, H: Host> {
    pub header: &'a Header,
    /// Its first 256 bytes, padded with zeros.
    pub head: &'a Packet,
    pub framing: Framing,
    /// All of it, if it is longer than that.
    pub body: Option<Body>,
    /// Whether another client of IBAL would take it, if it is a local SMInfo.
    pub has_foreign_manager: bool,
    pub outcome: H::Outcome,
    pub charge: H::Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Single,
    Segmented,
}

/// Why a write is not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror_no_std::Error)]
pub enum Rejection {
    #[error("an RMPP message is shorter than its header")]
    ShorterThanHeader,
    #[error("the message is longer than a MAD, and is not segmented")]
    Oversized,
    #[error("a send with this TID is outstanding")]
    DuplicateTid,
    #[error("the agent is closed, or its adapter is going down")]
    Closed,
    #[error("there is no memory")]
    NoMemory,
}

impl Framing {
    /// How an agent in this mode sends a message of this length.
    #[inline]
    pub fn of(mode: RmppMode, head: &Packet, length: u32) -> Result<Self, Rejection> {
        let (class, length) = (head.common.class, length as usize);
        let header_size = match mode {
            _ if !packet::has_rmpp(mode, class) => None,
            RmppMode::STANDARD if head.is_active() => class::standard_rmpp_header_size(class),
            // A program can write a control packet of its own.
            RmppMode::DEFAULT if head.rmpp.kind <= RmppHeader::DATA => {
                let segmented = match class {
                    class::SUBNET_ADMIN => method::is_table(head.common.method),
                    _ => head.is_active(),
                };
                class::rmpp_header_size(class).filter(|_| segmented)
            }
            _ => None,
        };
        match header_size {
            Some(size) if length < size => Err(Rejection::ShorterThanHeader),
            Some(_) => Ok(Self::Segmented),
            None if length > mad::SIZE => Err(Rejection::Oversized),
            None => Ok(Self::Single),
        }
    }
}

impl<H: Host> Engine<H> {
    /// Whether [`submit`](Self::submit) would take a message now, given memory.
    #[inline(always)]
    pub fn check(&self, agent_id: Id, head: &Packet, to: &Address) -> Result<(), Rejection> {
        let agent = self.agents.get(agent_id);
        let Some(agent) = agent.filter(|agent| agent.phase == Phase::Open && !self.gate.shut)
        else {
            return Err(Rejection::Closed);
        };
        let mode = agent.info.mode;
        if mode != RmppMode::DEFAULT && self.is_duplicate(agent_id, mode, head, to) {
            return Err(Rejection::DuplicateTid);
        }
        Ok(())
    }

    /// Whether Linux would refuse a message for its TID.
    #[inline(never)]
    fn is_duplicate(&self, agent: Id, mode: RmppMode, head: &Packet, to: &Address) -> bool {
        if mode == RmppMode::USER && head.is_active() {
            return false;
        }
        let same_key = self.sends.find(&key_of(agent, mode, head, to));
        same_key
            .take(MAX_SAME_KEY)
            .any(|(_, send)| send.agent == agent)
    }

    /// Takes responsibility for a write's outcome, or gives the write back.
    pub fn submit<'a>(
        &mut self,
        agent: Id,
        mut write: Write<'a, H>,
    ) -> Result<(), (Rejection, Write<'a, H>)> {
        let (head, header, framing) = (write.head, write.header, write.framing);
        let mut body = write.body.take();
        // A local MAD's reply opens the gate, even if the program wants none.
        let is_local = Route::of(head, &header.address, &self.port) == Route::Local;
        let has_reply = is_local && !head.common.is_response();
        self.reserve_send(agent, Priority::Normal);
        let accepted = self.accept(agent, write, has_reply, |_, _, send| {
            if framing == Framing::Segmented {
                send.segments = Some(Segments::new(head.common.class, header.length, body.take()));
            }
        });
        let (id, lane) = accepted.map_err(|(why, write)| (why, Write { body, ..write }))?;
        self.join_queue(id, lane);
        Ok(())
    }

    /// Takes a single MAD for another port through the gate, if it need not wait. The caller has
    /// written its packet with [`Packet::copy_unstamped`], and next gives that to IBAL.
    ///
    /// It stands for [`submit`](Self::submit), [`depart`](Self::depart), [`fill`](Self::fill)
    /// and [`keep_element`](Self::keep_element), and takes the `element` only if it succeeds.
    #[inline(always)]
    pub fn submit_at_once<'a>(
        &mut self,
        agent: Id,
        write: Write<'a, H>,
        element: &mut Option<H::Element>,
    ) -> Result<Passage, Write<'a, H>> {
        let route = Route::of(write.head, &write.header.address, &self.port);
        if write.framing != Framing::Single || route == Route::Local || self.gate.has_waiting() {
            return Err(write);
        }
        let Some(route) = self.gate.admits(route) else {
            return Err(write);
        };
        let now = self.now;
        // Only a local MAD has a reply that nobody has asked for.
        let has_reply = false;
        let accepted = self.accept(
            agent,
            write,
            has_reply,
            #[inline(always)]
            |gate, id, send| {
                send.element = element.take();
                gate.let_in(id, send, route, now);
            },
        );
        let (send, _) = accepted.map_err(|(_, write)| write)?;
        self.watch_for_stall();
        Ok(Passage {
            send,
            may_be_local: route != Route::Wire,
        })
    }

    /// Makes a send of a write, in a vacancy that is already there, and lets `finish` complete it.
    /// Returns the send and its lane.
    #[inline(always)]
    fn accept<'a>(
        &mut self,
        agent_id: Id,
        write: Write<'a, H>,
        has_reply: bool,
        finish: impl FnOnce(&mut Gate, Id, &mut Send<H>),
    ) -> Result<(Id, Id), (Rejection, Write<'a, H>)> {
        let (head, address) = (write.head, &write.header.address);
        if let Err(rejection) = self.check(agent_id, head, address) {
            cold_path();
            return Err((rejection, write));
        }
        let (Some(agent), Some(vacancy)) = (self.agents.get_mut(agent_id), self.sends.vacancy())
        else {
            cold_path();
            return Err((Rejection::NoMemory, write));
        };
        let (mode, lane) = (agent.info.mode, agent.lane);
        if mode == RmppMode::USER && is_stamped(&head.common) {
            agent.high_half = packet::high_half(&head.common);
        }
        let wait = Wait::new(write.header, mode, write.framing == Framing::Segmented);
        let patience = wait.left();
        let (id, send) = vacancy.insert(Send::new(
            (agent_id, lane, self.recent.next()),
            Some(write.outcome),
            wait,
            Cost::Write(write.charge),
        ));
        send.has_foreign_manager = write.has_foreign_manager;
        finish(&mut self.gate, id, send);
        send.load(head, address);
        if patience > 0 {
            // This is for a packet that IBAL never returns.
            let deadline = self.now.saturating_add(patience);
            send.note_deadline(deadline);
            self.wake_by(deadline);
        }
        if patience > 0 || has_reply {
            self.sends.index(id, key_of(agent_id, mode, head, address));
        }
        self.add_recent(id);
        Ok((id, lane))
    }
}

/// The key by which whatever answers a message finds its send.
#[inline(always)]
fn key_of(agent: Id, mode: RmppMode, head: &Packet, to: &Address) -> Key {
    if head.common.is_response() {
        packet::response_key(&head.common, to)
    } else {
        packet::request_key(agent, mode, &head.common)
    }
}
