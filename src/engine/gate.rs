//! The send gate, which keeps IBAL's queue so short that all of it is always posted to the adapter.
//!
//! IBAL never returns a send that it has queued but not posted, and then frees memory that is still
//! in use when its adapter goes. So packets wait here instead, each handle's in order, and the
//! handles take turns. A packet is *inside* from the gate until IBAL returns it or its reply comes.

use super::packet::Packet;
use super::route::Route;
use super::sends::{Place, Send};
use super::table::{Id, QUEUE, Ring, Table};
use super::wait::Awaited;
use super::{Engine, Host, MILLISECOND, Micros, NEVER, SECOND};
use crate::kernel::pool::{NoMemory, OutOfRange, try_array};
use crate::state::send::unstamp;
use alloc::boxed::Box;
use core::hint::cold_path;
use winmad_abi::record::{Address, Status};

/// It leaves IBAL's other clients three quarters of QP0's queue.
pub const MAX_INSIDE: u32 = u64::BITS;
/// IBAL keeps a packet that may be local until a tick of the clock, and then returns all of them in
/// one DPC. So a local one waits while this many are lent.
const MAX_LENT: u32 = 128;
/// While this many are lent, a packet that is probably for the wire is sent as if it surely were,
/// and so comes back at once. At worst that loses a reply just as the port's LID changes.
const BUSY_LENT: u32 = MAX_INSIDE / 2;
/// After this long inside, a packet may be at the head of a queue that IBAL has forgotten to drain.
const STALLED: Micros = 100 * MILLISECOND;
/// After this long inside, the adapter is taken to be stuck, and the sends that wait can time out.
const STUCK: Micros = SECOND;
/// The turn of the control packets, which must not wait behind their handle's other sends.
const CONTROL_TURN: u64 = u64::MAX;

/// The packets of one handle.
struct Lane {
    waiting: Ring<QUEUE>,
    agents: u32,
}

#[derive(Default)]
struct Inside {
    send: Id,
    entered: Micros,
}

pub(super) struct Gate {
    lanes: Table<Lane>,
    /// The lanes that have packets, in the order of their turns.
    turns: Ring<QUEUE>,
    pub control_lane: Id,
    /// A packet that was queued while none waited. It skips the lanes, and leaves first.
    first: Id,
    /// How many packets wait, as `first` or in a lane.
    waiting: u32,
    /// Each packet that is inside has one of these places, and its bit in `occupied`.
    inside: Box<[Inside; MAX_INSIDE as usize]>,
    occupied: u64,
    /// Packets that IBAL has not returned, whether or not they are still inside.
    lent: u32,
    /// Nothing goes in until all are out.
    draining: bool,
    pub shut: bool,
    /// The agent whose packet some thread is giving to IBAL. One at a time does, which keeps the order.
    pub transmitter: Id,
    /// When to see whether the oldest packet is still inside.
    pub check_at: Micros,
    pub stalled: bool,
}

/// A packet that may go to IBAL now.
pub struct Departure<H: Host> {
    pub send: Id,
    pub agent: H::Agent,
}

/// A packet that has gone straight through the gate.
pub struct Passage {
    pub send: Id,
    /// As in an [`Envelope`].
    pub may_be_local: bool,
}

/// A returned packet's element, and its send's outcome if that has ended.
pub type Returned<H> = (Option<<H as Host>::Element>, Option<<H as Host>::Outcome>);

/// How to send a packet.
pub struct Envelope {
    pub address: Address,
    /// Whether IBAL may give it to this port's firmware, whose reply it discards unless asked not to.
    pub may_be_local: bool,
}

/// Why a departing packet is not to be given to IBAL.
#[derive(Debug, thiserror_no_std::Error)]
pub enum Withheld {
    #[error("{0}")]
    Unreadable(#[from] OutOfRange),
    #[error("nobody on this port would take the SMInfo")]
    NoReceiver,
}

impl Withheld {
    /// What to tell [`returned`](Engine::returned). A packet that nobody takes has still been sent.
    pub fn result(&self) -> Result<(), Status> {
        match self {
            Self::Unreadable(_) => Err(Status::INVALID),
            Self::NoReceiver => Ok(()),
        }
    }
}

impl Gate {
    pub fn new(seed: u64) -> Result<Self, NoMemory> {
        let mut gate = Self {
            lanes: Table::new(256, seed)?,
            turns: Ring::default(),
            control_lane: Id::NONE,
            first: Id::NONE,
            waiting: 0,
            inside: try_array(|_| Inside::default())?,
            occupied: 0,
            lent: 0,
            draining: false,
            shut: false,
            transmitter: Id::NONE,
            check_at: NEVER,
            stalled: false,
        };
        gate.control_lane = gate.join_lane(CONTROL_TURN)?;
        Ok(gate)
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// The route by which a packet may go in now, if it may.
    #[inline(always)]
    pub fn admits(&self, route: Route) -> Option<Route> {
        if self.occupied == u64::MAX || self.draining || self.shut || self.transmitter != Id::NONE {
            return None;
        }
        match route {
            // Behind a stuck send it would never be posted, and nor would any behind it.
            Route::Local if self.occupied != 0 || self.lent >= MAX_LENT => None,
            Route::ProbablyWire if self.lent >= BUSY_LENT => Some(Route::Wire),
            _ => Some(route),
        }
    }

    /// Counts a send's packet as inside, and the caller as the thread that is giving it to IBAL.
    #[inline(always)]
    pub fn let_in<H: Host>(&mut self, id: Id, send: &mut Send<H>, route: Route, now: Micros) {
        let place = self.occupied.trailing_ones() % MAX_INSIDE;
        send.place = Place::Inside(place as u8);
        send.route = route;
        send.entered = now;
        send.departures = send.departures.saturating_add(1);
        self.transmitter = send.agent;
        self.occupied |= 1 << place;
        self.lent += 1;
        self.draining = route == Route::Local;
        self.inside[place as usize] = Inside {
            send: id,
            entered: now,
        };
    }

    /// Counts a packet as out, if it is inside.
    #[inline]
    fn let_out(&mut self, place: Place) {
        if let Place::Inside(index) = place {
            self.occupied &= !(1 << (u32::from(index) % MAX_INSIDE));
            self.draining &= self.occupied != 0;
        }
    }

    #[inline(always)]
    fn count_returned(&mut self, place: Place) {
        self.let_out(place);
        self.lent -= 1;
    }

    /// Lets out a request whose reply has come, since IBAL is slow to return one that may be local.
    #[inline]
    pub fn let_out_if_answered<H: Host>(&mut self, send: &mut Send<H>) {
        // The reply to an earlier attempt says nothing of this one.
        let is_this_attempts =
            send.route == Route::Local || send.route == Route::ProbablyWire && send.departures == 1;
        if is_this_attempts && matches!(send.place, Place::Inside(_)) {
            self.let_out(core::mem::replace(&mut send.place, Place::Answered));
        }
    }

    fn inside(&self) -> impl Iterator<Item = &Inside> {
        let places = self.inside.iter().enumerate();
        places.filter_map(|(place, inside)| (self.occupied >> place & 1 == 1).then_some(inside))
    }

    fn oldest_entered(&self) -> Option<Micros> {
        self.inside().map(|inside| inside.entered).min()
    }

    pub fn join_lane(&mut self, turn: u64) -> Result<Id, NoMemory> {
        let key = [turn, 0, 0];
        if let Some((id, _)) = self.lanes.find_first(&key)
            && let Some(lane) = self.lanes.get_mut(id)
        {
            lane.agents += 1;
            return Ok(id);
        }
        let id = self.lanes.insert(Lane {
            waiting: Ring::default(),
            agents: 1,
        })?;
        self.lanes.index(id, key);
        Ok(id)
    }

    pub fn leave_lane(&mut self, id: Id) {
        let Some(lane) = self.lanes.get_mut(id) else {
            return;
        };
        lane.agents -= 1;
        if lane.agents == 0 {
            self.lanes.remove(id);
        }
    }
}

/// What the caller does at the gate.
impl<H: Host> Engine<H> {
    /// Whether any packet is waiting, even if the gate will not yet let it in.
    #[inline]
    pub fn has_waiting(&self) -> bool {
        self.gate.has_waiting()
    }

    /// Whether [`depart`](Self::depart) would give a packet.
    pub fn can_depart(&self) -> bool {
        self.next_in_turn().is_some()
    }

    /// Whether that packet is for the port itself.
    pub fn is_next_local(&self) -> bool {
        matches!(self.next_in_turn(), Some((_, Route::Local)))
    }

    /// Lets the next packet in. The caller then calls [`fill`](Self::fill) or [`returned`](Self::returned),
    /// and after its call to IBAL, [`handed_over`](Self::handed_over).
    #[inline(always)]
    pub fn depart(&mut self) -> Option<Departure<H>> {
        let (id, route) = self.next_in_turn()?;
        self.leave_queue(id, true);
        self.gate
            .let_in(id, self.sends.get_mut(id)?, route, self.now);
        self.watch_for_stall();
        let agent = self.agents.get(self.gate.transmitter)?.handle.clone();
        Some(Departure { send: id, agent })
    }

    /// Writes a departing packet.
    #[inline]
    pub fn fill(&mut self, id: Id, packet: &mut Packet) -> Result<Envelope, Withheld> {
        let send = self.sends.get_mut(id).ok_or(OutOfRange)?;
        match &mut send.segments {
            Some(segments) => {
                segments.cut(&send.head, packet)?;
                unstamp(&mut packet.common);
            }
            None => send.head.copy_unstamped(packet),
        }
        let mut envelope = Envelope {
            address: send.address,
            may_be_local: send.route != Route::Wire,
        };
        if send.route == Route::Local {
            envelope.may_be_local = self.prepare_local(id, packet)?;
        }
        Ok(envelope)
    }

    /// Keeps the caller's hold on a departing packet's element, until the packet is returned.
    #[inline]
    pub fn keep_element(&mut self, id: Id, element: H::Element) {
        if let Some(send) = self.sends.get_mut(id) {
            send.element = Some(element);
        }
    }

    #[inline]
    pub fn handed_over(&mut self) {
        let agent = core::mem::take(&mut self.gate.transmitter);
        if !self.stragglers.is_empty() {
            self.retire_if_unused(agent);
        }
    }

    /// Takes back a packet that IBAL has transmitted, failed or refused. If that ends its send,
    /// the result is the send's.
    #[inline(always)]
    pub fn returned(&mut self, id: Id, result: Result<(), Status>) -> Returned<H> {
        let Some(send) = self.sends.get_mut(id) else {
            return (None, None);
        };
        let place = send.place;
        if matches!(place, Place::Idle | Place::Queued) {
            return (None, None);
        }
        let is_simple = result.is_ok() && send.is_simple();
        if is_simple && (!send.wait.expects_response() || send.outcome.is_none()) {
            let parts = self.free(id);
            self.gate.count_returned(place);
            return parts;
        }
        self.gate.count_returned(place);
        send.place = Place::Idle;
        let element = send.element.take();
        if is_simple {
            let deadline = send.start_wait(Awaited::Response, send.left_at(self.now));
            send.note_deadline(deadline);
            self.wake_by(deadline);
            return (element, None);
        }
        // IBAL now resets the QP, and puts its other posted sends back into its queue.
        if matches!(result, Err(Status::HARDWARE_ERROR | Status::ADAPTER_GONE)) {
            self.gate.draining = self.gate.occupied != 0;
        }
        (element, self.transmitted(id, result.is_err()))
    }

    /// Lets nothing more in, for good.
    pub fn shut(&mut self) {
        self.gate.shut = true;
        self.has_news = true;
    }

    #[inline]
    pub fn is_shut(&self) -> bool {
        self.gate.shut
    }

    /// Whether some thread is giving IBAL a packet.
    pub fn is_transmitting(&self) -> bool {
        self.gate.transmitter != Id::NONE
    }

    /// The number of packets that IBAL has not returned.
    pub fn lent(&self) -> u32 {
        self.gate.lent
    }

    /// Visits the elements of the packets that are inside.
    pub fn for_each_inside(&self, mut visit: impl FnMut(&H::Element)) {
        for inside in self.gate.inside() {
            if let Some(element) = self
                .sends
                .get(inside.send)
                .and_then(|send| send.element.as_ref())
            {
                visit(element);
            }
        }
    }

    /// Returns true once each time that IBAL's queue should be made to drain.
    pub fn take_stall(&mut self) -> bool {
        core::mem::take(&mut self.gate.stalled)
    }
}

/// What the rest of the engine does at the gate.
impl<H: Host> Engine<H> {
    /// Sees that a packet which has just gone in will be looked at if it stays inside.
    #[inline(always)]
    pub(super) fn watch_for_stall(&mut self) {
        let time = self.now + STALLED;
        if self.gate.check_at > time {
            cold_path();
            self.gate.check_at = time;
            self.wake_by(time);
        }
    }

    #[inline(always)]
    pub(super) fn join_queue(&mut self, id: Id, lane: Id) {
        if self.gate.has_waiting() {
            self.wait_in_lane(id, lane);
        } else {
            self.gate.first = id;
        }
        self.gate.waiting += 1;
    }

    #[inline(never)]
    fn wait_in_lane(&mut self, id: Id, lane_id: Id) {
        let gate = &mut self.gate;
        let Some(lane) = gate.lanes.get_mut(lane_id) else {
            return;
        };
        let was_empty = lane.waiting.is_empty();
        self.sends.push_back(&mut lane.waiting, id);
        if was_empty {
            gate.lanes.push_back(&mut gate.turns, lane_id);
        }
    }

    /// Takes a packet out of the queue. Its lane goes to the back if it has `had_its_turn`.
    #[inline]
    pub(super) fn leave_queue(&mut self, id: Id, had_its_turn: bool) {
        self.gate.waiting -= 1;
        if self.gate.first == id {
            self.gate.first = Id::NONE;
        } else {
            self.step_out_of_lane(id, had_its_turn);
        }
    }

    #[inline(never)]
    fn step_out_of_lane(&mut self, id: Id, had_its_turn: bool) {
        let gate = &mut self.gate;
        let lane_id = self.sends.get(id).map_or(Id::NONE, |send| send.lane);
        let Some(lane) = gate.lanes.get_mut(lane_id) else {
            return;
        };
        self.sends.unlink(&mut lane.waiting, id);
        if lane.waiting.is_empty() {
            gate.lanes.unlink(&mut gate.turns, lane_id);
        } else if had_its_turn {
            gate.lanes.unlink(&mut gate.turns, lane_id);
            gate.lanes.push_back(&mut gate.turns, lane_id);
        }
    }

    /// When the gate will be stuck, unless its oldest packet comes out.
    pub(super) fn stuck_at(&self) -> Micros {
        self.gate.oldest_entered().unwrap_or(self.now) + STUCK
    }

    pub(super) fn check_for_stall(&mut self) {
        self.gate.check_at = match self.gate.oldest_entered() {
            None => NEVER,
            Some(entered) if self.now < entered + STALLED => entered + STALLED,
            Some(entered) => {
                self.gate.stalled = true;
                // The tries grow rarer on an adapter that is dead, but one that revives soon sends again.
                self.now + (self.now - entered).min(STUCK / 2)
            }
        };
    }

    #[inline(always)]
    fn next_in_turn(&self) -> Option<(Id, Route)> {
        let gate = &self.gate;
        let mut id = gate.first;
        if id == Id::NONE {
            id = gate.lanes.get(gate.turns.first())?.waiting.first();
        }
        let send = self.sends.get(id)?;
        let route = Route::of(&send.head, &send.address, &self.port);
        Some((id, gate.admits(route)?))
    }
}
