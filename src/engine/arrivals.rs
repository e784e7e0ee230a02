//! Finding what an arriving packet belongs to.

use super::agents::Phase;
use super::claims::Claimant;
use super::packet::{self, Control, Packet, Violation};
use super::route::Route;
use super::segments::Progress;
use super::sends::{MAX_SAME_KEY, Place, Send};
use super::table::{Id, Key};
use super::{Engine, Event, Host, Report};
use winmad_abi::mad::{self, RmppHeader, class};
use winmad_abi::record::{Address, Status};
use winmad_abi::register::RmppMode;

/// A packet, and where it came from.
pub struct Arrival<'a> {
    /// The engine restores the high half of a response's TID in place.
    pub packet: &'a mut Packet,
    /// The address to which an answer goes.
    pub source: &'a Address,
}

/// The arriving packet is a whole MAD for this agent, and with an outcome, the response to that send.
pub struct Delivery<H: Host> {
    pub agent: H::Agent,
    pub outcome: Option<H::Outcome>,
}

impl<H: Host> Engine<H> {
    /// Takes in a plain request that an agent has claimed, or a plain response that one waits for.
    /// Anything else is left for [`receive`](Self::receive).
    ///
    /// The caller need not set the time first. At worst a table that this empties shrinks sooner.
    #[inline(always)]
    pub fn receive_expected(&mut self, service: Id, arrival: Arrival<'_>) -> Option<Delivery<H>> {
        let Arrival { packet, source } = arrival;
        if packet.is_active() || packet.headers().is_busy() {
            return None;
        }
        if !packet.common.is_response() {
            let Claimant::Agent(_, agent) = self.claimant(packet) else {
                return None;
            };
            return Some(Delivery {
                agent: agent.handle.clone(),
                outcome: None,
            });
        }
        let agent = self.agents.get(service)?;
        let mode = agent.info.mode;
        if agent.phase != Phase::Open || packet.common.class == class::COMMUNICATION {
            return None;
        }
        let agent = agent.handle.clone();
        let key = packet::request_key(service, mode, &packet.common);
        let (id, _) = self.sends.find_first(&key)?;
        let request = self.sends.get(id)?;
        if !self.can_be_answered(mode, request, source) || !request.wait.expects_response() {
            return None;
        }
        let high_half = packet::high_half(&request.head.common);
        let outcome = if request.is_simple() && request.place == Place::Idle {
            self.free(id).1
        } else {
            self.gate.let_out_if_answered(self.sends.get_mut(id)?);
            self.end(id)
        };
        restore_tid(mode, high_half, packet);
        Some(Delivery { agent, outcome })
    }

    /// Takes in a packet that came to an agent's service, or with [`Id::NONE`], to a listener.
    pub fn receive(&mut self, service: Id, arrival: Arrival<'_>) -> Option<Event<H>> {
        let header = &arrival.packet.common;
        if !header.is_response() {
            return self.receive_request(arrival);
        }
        if header.class == class::COMMUNICATION {
            let key = packet::connection_key(header);
            let (_, request) = self.sends.find_first(&key)?;
            return self.receive_response(request.agent, arrival);
        }
        self.receive_response(service, arrival)
    }

    fn receive_response(&mut self, agent_id: Id, arrival: Arrival<'_>) -> Option<Event<H>> {
        let agent = self.agents.get(agent_id)?;
        if agent.phase != Phase::Open {
            self.receive_for_closed(agent_id, &arrival.packet.common, arrival.source);
            return None;
        }
        let (mode, high_half, packet) = (agent.info.mode, agent.high_half, &*arrival.packet);
        let key = packet::request_key(agent_id, mode, &packet.common);
        if packet.is_active() && packet::has_rmpp(mode, packet.common.class) {
            if packet.rmpp.kind == RmppHeader::DATA {
                return self.receive_response_segment(agent_id, &key, arrival);
            }
            let is_meant = |send: &Send<H>| self.is_addressed_to(mode, send, arrival.source);
            let request = self.controlled_send(&key, is_meant);
            return self.receive_control(agent_id, request, arrival);
        }
        match self.waiting_request(mode, &key, arrival.source) {
            Some(request) => self.answer_with_packet(request, arrival.packet, mad::SIZE),
            None if mode == RmppMode::USER && packet.is_active() => {
                packet::set_high_half(&mut arrival.packet.common, high_half);
                self.event(agent_id, Report::Mad(mad::SIZE, None))
            }
            None => {
                self.count(agent_id, |info| &mut info.late_responses);
                self.event(agent_id, Report::Nothing)
            }
        }
    }

    /// Handles whatever has a request's method, which the control packets for a response have too.
    fn receive_request(&mut self, arrival: Arrival<'_>) -> Option<Event<H>> {
        let (packet, source) = (&*arrival.packet, arrival.source);
        // Transfers come before claims, since IBAL's ACKs and later segments have no OUI.
        if packet.is_active() {
            if packet.rmpp.kind != RmppHeader::DATA {
                let key = packet::response_key(&packet.common, source);
                let id = self.controlled_send(&key, |send| send.segments.is_some());
                if let Some(send) = self.sends.get(id) {
                    return self.receive_control(send.agent, id, arrival);
                }
            }
            let key = packet::transfer_key(Id::NONE, &packet.common, source);
            if let Some((_, transfer)) = self.transfers.find_first(&key)
                && (packet.rmpp.segment != 1 || !transfer.replaceable)
            {
                return self.receive_request_packet(transfer.agent, arrival);
            }
        }
        let agent = match self.claimant(packet) {
            Claimant::Agent(agent, _) => agent,
            Claimant::OtherVendor(agent) => {
                let continues = packet.is_active()
                    && (packet.rmpp.kind != RmppHeader::DATA || packet.rmpp.segment != 1);
                if continues {
                    return None;
                }
                return self.event(agent, Report::OtherVendor);
            }
            Claimant::Nobody => return None,
        };
        let mode = self.agents.get(agent)?.info.mode;
        if packet.is_active() && packet::has_rmpp(mode, packet.common.class) {
            return self.receive_request_packet(agent, arrival);
        }
        self.deliver_packet(agent, packet, mad::SIZE)
    }

    #[inline(never)]
    fn receive_request_packet(&mut self, agent: Id, arrival: Arrival<'_>) -> Option<Event<H>> {
        if arrival.packet.rmpp.kind == RmppHeader::DATA {
            self.receive_request_segment(agent, arrival)
        } else {
            self.receive_control(agent, Id::NONE, arrival)
        }
    }

    /// The send that a control packet is for: the oldest with segments to send, or else the oldest.
    #[inline(never)]
    fn controlled_send(&self, key: &Key, is_meant: impl Fn(&Send<H>) -> bool) -> Id {
        let mut oldest = Id::NONE;
        for (id, send) in self.sends.find(key).take(MAX_SAME_KEY) {
            if send.departures == 0 || !is_meant(send) {
                continue;
            }
            if send.is_sending_segments() {
                return id;
            }
            if oldest == Id::NONE {
                oldest = id;
            }
        }
        oldest
    }

    /// The oldest request with this key that a response from `source` can answer.
    pub(super) fn waiting_request(
        &self,
        mode: RmppMode,
        key: &Key,
        source: &Address,
    ) -> Option<Id> {
        for (id, send) in self.sends.find(key).take(MAX_SAME_KEY) {
            if self.can_be_answered(mode, send, source) {
                return Some(id);
            }
        }
        None
    }

    #[inline(always)]
    fn can_be_answered(&self, mode: RmppMode, request: &Send<H>, source: &Address) -> bool {
        let is_waiting = request.departures > 0 && request.response == Id::NONE;
        is_waiting && self.is_addressed_to(mode, request, source)
    }

    /// Whether a packet came to the address that a request left from. Only Linux's semantics ask.
    #[inline(always)]
    fn is_addressed_to(&self, mode: RmppMode, request: &Send<H>, source: &Address) -> bool {
        let sent = &request.address;
        if mode == RmppMode::DEFAULT
            || request.route == Route::Local
            || request.head.common.class == class::SUBNET_DIRECTED
        {
            return true;
        }
        let path_mask = (1 << (self.port.lmc & 7)) - 1;
        match (sent.grh_valid != 0, source.grh_valid != 0) {
            (true, true) => sent.gid_index == source.gid_index,
            (false, false) => (sent.path_bits ^ source.path_bits) & path_mask == 0,
            _ => false,
        }
    }

    /// Ends a request with a response that is all in the arriving packet.
    pub(super) fn answer_with_packet(
        &mut self,
        id: Id,
        response: &mut Packet,
        length: usize,
    ) -> Option<Event<H>> {
        let send = self.sends.get_mut(id)?;
        let (agent, is_wanted) = (send.agent, send.wait.expects_response());
        let mode = self.agents.get(agent)?.info.mode;
        self.gate.let_out_if_answered(send);
        if !is_wanted {
            return self.report_end(id, None);
        }
        restore_tid(mode, packet::high_half(&send.head.common), response);
        if mode == RmppMode::DEFAULT && response.headers().is_busy() {
            return self.answered_busy(id);
        }
        let outcome = self.end(id);
        self.event(agent, Report::Mad(length, outcome))
    }

    /// Leaves a request to be tried again when its wait runs out.
    #[cold]
    pub(super) fn answered_busy(&mut self, id: Id) -> Option<Event<H>> {
        let send = self.sends.get_mut(id)?;
        let agent = send.agent;
        if let Some(segments) = send.segments.as_mut().filter(|_| !send.refused) {
            segments.complete();
            send.refused = true;
            send.wait.refuse_attempt();
            self.go_on(id, self.now);
        }
        self.count(agent, |info| &mut info.busy);
        self.event(agent, Report::Nothing)
    }

    /// Gives an agent an unsolicited message that is all in the arriving packet.
    pub(super) fn deliver_packet(
        &mut self,
        agent: Id,
        packet: &Packet,
        length: usize,
    ) -> Option<Event<H>> {
        let info = &mut self.agents.get_mut(agent)?.info;
        if info.mode == RmppMode::DEFAULT && packet.headers().is_busy() {
            info.busy += 1;
            return self.event(agent, Report::Nothing);
        }
        self.event(agent, Report::Mad(length, None))
    }

    /// Handles an ACK, STOP or ABORT, or a packet of no known type. `id` is the send that it names, if any.
    #[inline(never)]
    fn receive_control(&mut self, agent: Id, id: Id, arrival: Arrival<'_>) -> Option<Event<H>> {
        let (packet, source) = (&*arrival.packet, arrival.source);
        let mode = self.agents.get(agent)?.info.mode;
        let is_sending = self.sends.get(id).is_some_and(Send::is_sending_segments);
        let checked = match packet.check() {
            Ok(()) if packet.rmpp.kind == RmppHeader::ACK => match self.receive_ack(id, &arrival) {
                Ok(None) => return self.event(agent, Report::Nothing),
                Ok(ended) => return ended,
                Err(violation) => Err(violation),
            },
            other => other,
        };
        match checked {
            Err(violation) => {
                let abort = Control::Abort(violation);
                self.send_control(agent, (packet.headers(), source), abort, is_sending);
            }
            Ok(()) if !is_sending => {
                let requester = if packet.common.is_response() {
                    agent
                } else {
                    Id::NONE
                };
                self.doubt_transfer(&packet::transfer_key(requester, &packet.common, source));
            }
            Ok(()) => {}
        }
        // With IBAL, a responder that gives up ends the request too.
        let ends_request = mode == RmppMode::DEFAULT && checked.is_ok() && id != Id::NONE;
        if is_sending || ends_request {
            self.count(agent, |info| &mut info.aborts);
            return self.report_end(id, Some(Status::CANCELLED));
        }
        self.event(agent, Report::Nothing)
    }

    fn receive_ack(&mut self, id: Id, ack: &Arrival<'_>) -> Result<Option<Event<H>>, Violation> {
        let number = ack.packet.rmpp.segment.get();
        // Segment 0 turns a transfer around. It is never waited for, and never answered.
        let Some(send) = self.sends.get_mut(id).filter(|_| number > 0) else {
            return Ok(None);
        };
        let Some(segments) = &mut send.segments else {
            return Ok(None);
        };
        let (agent, was_complete) = (send.agent, segments.is_complete());
        let progress = if was_complete {
            Progress::None
        } else {
            segments.acknowledge(ack.packet)?
        };
        match progress {
            Progress::Complete if !send.wait.expects_response() => {
                return Ok(self.report_end(id, None));
            }
            Progress::Complete => {
                let mode = self.agents.get(agent).map(|agent| agent.info.mode);
                send.wait.turn_around(mode.unwrap_or_default());
            }
            Progress::Segments => send.wait.renew(),
            Progress::Window | Progress::None => {}
        }
        // A wider window alone must not put off the timeout.
        let may_send = progress == Progress::Window && segments.can_send();
        let is_answering = send.response != Id::NONE;
        if may_send || matches!(progress, Progress::Segments | Progress::Complete) {
            self.go_on(id, self.now);
        }
        if progress == Progress::Complete || was_complete && !is_answering {
            let turn_around = Control::Ack {
                segment: 0,
                window: 1,
            };
            self.send_control(
                agent,
                (ack.packet.headers(), ack.source),
                turn_around,
                false,
            );
        }
        Ok(None)
    }
}

/// Gives a response the high half of its request's TID, for an agent with Linux's semantics.
#[inline(always)]
fn restore_tid(mode: RmppMode, high_half: u32, response: &mut Packet) {
    if mode != RmppMode::DEFAULT {
        packet::set_high_half(&mut response.common, high_half);
    }
}
