//! A send, from its write until both its outcome is known and IBAL has returned its last packet.
//!
//! At most one of its packets is with IBAL at a time, since IBAL's queue can swap neighbours.

use super::agents::Phase;
use super::gate::Returned;
use super::packet::{Control, Headers, Packet, Violation};
use super::recent::Unfiled;
use super::route::Route;
use super::segments::Segments;
use super::table::{Id, Table};
use super::wait::{Awaited, Wait};
use super::{Engine, Event, Host, MILLISECOND, Micros, NEVER, Report};
use crate::kernel::pool::{NoMemory, VecExt};
use crate::state::quota::{Charge, Priority};
use winmad_abi::record::{Address, Status};
use zerocopy::FromZeros;

/// IBAL returns a packet that may be local only at a tick of the clock, up to this long after it left.
const RETURN_DELAY: Micros = 32 * MILLISECOND;
/// The most control packets that wait at the gate: those that move a transfer on, and the rest.
const MAX_NEEDED_CONTROLS: u32 = 4096;
const MAX_OPTIONAL_CONTROLS: u32 = 128;
/// How many of the sends with one key are looked at. Only the default mode lets there be several.
pub(super) const MAX_SAME_KEY: usize = 16;

/// Where a send's current packet is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// It has none.
    Idle,
    Queued,
    /// It has this one of the gate's places.
    Inside(u8),
    /// Its reply has let it out of the gate, but IBAL has not returned it.
    Answered,
}

/// What a send counts against.
pub(super) enum Cost<H: Host> {
    Write(H::Charge),
    /// Only the limit on control packets.
    Control,
}

pub(super) struct Send<H: Host> {
    /// As written, with the high half of the TID too.
    pub head: Packet,
    pub address: Address,
    pub agent: Id,
    pub lane: Id,
    pub unfiled: Option<Unfiled>,
    /// Taken when the send ends. A control packet never has one.
    pub outcome: Option<H::Outcome>,
    pub element: Option<H::Element>,
    pub place: Place,
    pub route: Route,
    pub entered: Micros,
    pub departures: u32,
    pub wait: Wait,
    pub segments: Option<Segments>,
    /// The transfer in which its response is arriving.
    pub response: Id,
    /// Whether a BUSY response has refused its segments, so that they must all go again.
    pub refused: bool,
    /// How many segmented responses have begun since it last went out.
    pub responses_begun: u8,
    /// Whether another client of IBAL would take it, if it is a local SMInfo.
    pub has_foreign_manager: bool,
    pub cost: Cost<H>,
}

impl<H: Host> Send<H> {
    /// A send whose first packet is about to be queued. Its message is [loaded](Self::load) once it
    /// is in its table, or that would be copied twice.
    #[inline(always)]
    pub fn new(
        (agent, lane, unfiled): (Id, Id, Unfiled),
        outcome: Option<H::Outcome>,
        wait: Wait,
        cost: Cost<H>,
    ) -> Self {
        Self {
            head: Packet::new_zeroed(),
            address: Address::new_zeroed(),
            agent,
            lane,
            unfiled: Some(unfiled),
            outcome,
            element: None,
            place: Place::Queued,
            route: Route::Wire,
            entered: 0,
            departures: 0,
            wait,
            segments: None,
            response: Id::NONE,
            refused: false,
            responses_begun: 0,
            has_foreign_manager: false,
            cost,
        }
    }

    #[inline(always)]
    pub fn load(&mut self, head: &Packet, address: &Address) {
        self.address = *address;
        self.head.clone_from(head);
    }

    /// Whether it is one packet that is in no ring, and has no response under way.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        self.unfiled.is_some() && self.segments.is_none() && self.response == Id::NONE
    }

    /// Keeps a deadline for when the send is filed. Returns false if the send is already filed.
    #[inline(always)]
    pub fn note_deadline(&mut self, deadline: Micros) -> bool {
        let Some(unfiled) = &mut self.unfiled else {
            return false;
        };
        unfiled.deadline = deadline;
        true
    }

    /// When its latest packet left, given that IBAL has returned it `now`.
    #[inline(always)]
    pub fn left_at(&self, now: Micros) -> Micros {
        match self.route {
            Route::Wire => now,
            _ => self.entered.max(now.saturating_sub(RETURN_DELAY)),
        }
    }

    /// Starts a wait at `since`, and returns its deadline.
    #[inline(always)]
    pub fn start_wait(&mut self, awaited: Awaited, since: Micros) -> Micros {
        since.saturating_add(self.wait.start(awaited))
    }

    /// Whether it has segments that are not acknowledged.
    pub fn is_sending_segments(&self) -> bool {
        self.segments.as_ref().is_some_and(|all| !all.is_complete())
    }

    /// What it waits for once its packets are out, if anything.
    fn awaited(&self) -> Option<Awaited> {
        match &self.segments {
            _ if self.response != Id::NONE => Some(Awaited::Segment),
            Some(_) if self.refused => Some(Awaited::Response),
            Some(segments) if segments.is_complete() => Some(Awaited::LastChance),
            Some(_) => Some(Awaited::Ack),
            None if self.wait.expects_response() => Some(Awaited::Response),
            None => None,
        }
    }
}

/// Starting.
impl<H: Host> Engine<H> {
    /// Makes a vacancy among the sends, if there is memory for it.
    #[inline(always)]
    pub(super) fn reserve_send(&mut self, agent: Id, priority: Priority) {
        if self.sends.is_full() {
            let _ = self.add_page_of_sends(agent, priority);
        }
    }

    /// Grows the table at an agent's expense. The one page that light traffic needs is free.
    #[cold]
    fn add_page_of_sends(&mut self, agent: Id, priority: Priority) -> Result<(), NoMemory> {
        if !self.sends.has_pages() {
            return self.sends.reserve();
        }
        let account = self.agents.get(agent).ok_or(NoMemory)?.account;
        let charges = &mut self.page_charges;
        if !charges.iter().any(|charge| charge.is_to(account)) {
            charges.try_push(Charge::none(account))?;
        }
        let charge = charges.iter_mut().find(|charge| charge.is_to(account));
        let (charge, size) = (charge.ok_or(NoMemory)?, Table::<Send<H>>::PAGE_BYTES);
        charge.grow(size, priority)?;
        self.sends.reserve().inspect_err(|_| charge.shrink(size))?;
        self.has_news |= self.wanted_directory().is_some();
        Ok(())
    }

    /// Answers a packet of a transfer. Without room for the answer, the peer's timer makes up for it.
    pub(super) fn send_control(
        &mut self,
        agent_id: Id,
        (answered, source): (&Headers, &Address),
        control: Control,
        needed: bool,
    ) {
        let limit = if needed {
            MAX_NEEDED_CONTROLS
        } else {
            MAX_OPTIONAL_CONTROLS
        };
        if self.controls >= limit || self.gate.shut {
            return;
        }
        self.reserve_send(agent_id, Priority::Essential);
        let agent = self.agents.get(agent_id);
        if agent.is_none_or(|agent| agent.phase != Phase::Open) {
            return;
        }
        let Some(vacancy) = self.sends.vacancy() else {
            return;
        };
        let lane = self.gate.control_lane;
        let owners = (agent_id, lane, self.recent.next());
        let (id, send) = vacancy.insert(Send::new(owners, None, Wait::NONE, Cost::Control));
        send.load(&answered.answer(control), source);
        self.controls += 1;
        self.add_recent(id);
        self.join_queue(id, lane);
    }

    /// Queues an idle send's next packet.
    fn transmit(&mut self, id: Id) {
        if let Some(send) = self.sends.get_mut(id) {
            send.place = Place::Queued;
            let (lane, patience) = (send.lane, send.wait.left());
            self.join_queue(id, lane);
            // This is for a packet that IBAL never returns.
            if patience > 0 {
                self.set_send_deadline(id, self.now.saturating_add(patience));
            }
        }
    }
}

/// Going on.
impl<H: Host> Engine<H> {
    /// Goes on with a send whose packet IBAL has returned, and gives its outcome if that ends it.
    #[inline(never)]
    pub(super) fn transmitted(&mut self, id: Id, has_failed: bool) -> Option<H::Outcome> {
        let send = self.sends.get(id)?;
        // A response shows that the packet left, whatever IBAL says.
        let has_failed = has_failed && send.response == Id::NONE;
        if has_failed || send.outcome.is_none() || send.awaited().is_none() {
            return self.end(id);
        }
        self.go_on(id, send.left_at(self.now));
        None
    }

    /// Sends the next segment if the window allows it, or else starts a wait at `since`.
    /// While IBAL has a packet of the send, that is left for its return.
    #[inline(never)]
    pub(super) fn go_on(&mut self, id: Id, since: Micros) {
        let Some(send) = self.sends.get_mut(id) else {
            return;
        };
        let has_more = send.segments.as_ref().is_some_and(Segments::can_send);
        match send.place {
            Place::Idle if has_more => return self.transmit(id),
            Place::Queued if !has_more => {
                send.place = Place::Idle;
                self.leave_queue(id, false);
            }
            Place::Idle => {}
            _ => return,
        }
        if let Some(send) = self.sends.get_mut(id)
            && let Some(awaited) = send.awaited()
        {
            let deadline = send.start_wait(awaited, since);
            self.set_send_deadline(id, deadline);
        }
    }

    pub(super) fn send_expired(&mut self, id: Id) -> Option<Event<H>> {
        let send = self.sends.get_mut(id)?;
        if send.place != Place::Idle {
            let stuck_at = self.stuck_at();
            if self.now >= stuck_at {
                return self.report_end(id, Some(Status::TIMEOUT));
            }
            // The gate is only busy, and the wait has not begun.
            self.set_send_deadline(id, stuck_at);
            return None;
        }
        let (agent, response) = (send.agent, send.response);
        let has_time = send.wait.run_out();
        // A responder that is still sending would refuse the request's next attempt, or mix the two.
        self.abort_transfer(response, Control::Abort(Violation::TookTooLong));
        if !has_time {
            return self.report_end(id, Some(Status::TIMEOUT));
        }
        let send = self.sends.get_mut(id)?;
        match &mut send.segments {
            Some(segments) if send.refused => segments.start_over(send.head.common.class),
            Some(segments) if segments.is_complete() => {
                self.go_on(id, self.now);
                return None;
            }
            Some(segments) => segments.go_back(),
            None => {}
        }
        send.refused = false;
        send.responses_begun = 0;
        self.count(agent, |info| &mut info.retries);
        self.transmit(id);
        None
    }
}

/// Ending.
impl<H: Host> Engine<H> {
    pub(super) fn report_end(&mut self, id: Id, failure: Option<Status>) -> Option<Event<H>> {
        let agent = self.sends.get(id)?.agent;
        let outcome = self.end(id)?;
        self.event(agent, Report::Ended(outcome, failure))
    }

    /// Ends a send, and gives its outcome to the first caller only.
    #[inline(never)]
    pub(super) fn end(&mut self, id: Id) -> Option<H::Outcome> {
        let send = self.sends.get_mut(id)?;
        let (outcome, place) = (send.outcome.take(), send.place);
        let response = core::mem::take(&mut send.response);
        if !send.note_deadline(NEVER) {
            self.send_deadlines.cancel(&mut self.sends, id);
        }
        if response != Id::NONE {
            self.forget_transfer(response);
        }
        if place == Place::Queued {
            self.leave_queue(id, false);
        }
        match place {
            Place::Queued | Place::Idle => _ = self.free(id),
            Place::Inside(_) | Place::Answered => self.sends.unindex(id),
        }
        outcome
    }

    /// Ends a send of an agent that is closing, but lets it go out if it is one packet that never has.
    pub(super) fn abandon(&mut self, id: Id) -> Option<H::Outcome> {
        let send = self.sends.get_mut(id)?;
        let is_single = send.segments.as_ref().is_none_or(Segments::is_lone);
        if send.departures > 0 || !is_single || self.gate.shut {
            return self.end(id);
        }
        let outcome = send.outcome.take();
        // A local request's reply must still find it, to open the gate.
        if Route::of(&send.head, &send.address, &self.port) != Route::Local {
            self.sends.unindex(id);
        }
        self.set_send_deadline(id, self.stuck_at());
        outcome
    }

    /// Removes a send that is not queued and has no filed deadline, and returns the caller's parts of it.
    #[inline(always)]
    pub(super) fn free(&mut self, id: Id) -> Returned<H> {
        let Some(Send {
            agent,
            unfiled,
            cost,
            segments,
            element,
            outcome,
            ..
        }) = self.sends.remove(id)
        else {
            return (None, None);
        };
        match unfiled {
            Some(unfiled) => self.recent.forget(unfiled),
            None => self.unfile(id, agent),
        }
        match cost {
            Cost::Write(charge) => drop(charge),
            Cost::Control => self.controls -= 1,
        }
        if let Some(body) = segments.and_then(|segments| segments.body) {
            self.discard(body);
        }
        if self.sends.can_shrink() {
            self.start_idling();
        }
        (element, outcome)
    }
}
