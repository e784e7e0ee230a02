//! IBAL's callbacks, and passing the engine's events on to the agents.

use super::agent::Agent;
use super::queue_pair::{Driver, Guard, QueuePair};
use crate::engine::{Arrival, Delivery, Event, Headers, Id, Loss, Packet, Report};
use crate::ibal::{Element, Lent, MadHandler, Transmission};
use crate::inbox::{self, Outcome, Payload};
use crate::kernel::{clock, list::Node, shared::Shared};
use crate::state::message::Message;
use winmad_abi::notice::Direction;
use winmad_abi::record::{Address, Status};
use zerocopy::{IntoBytes, transmute_mut};

/// Takes the callbacks of an agent's service, or with no agent, of a listener.
pub(super) struct Handler {
    pub queue_pair: Shared<QueuePair>,
    pub id: Id,
    pub agent: Option<Shared<Agent>>,
}

impl MadHandler for Handler {
    fn received(&self, mut element: Element<'_>) {
        let this = &self.queue_pair;
        let status = Status(element.status());
        let mut source = element.source();
        if element.has_grh() {
            this.read_grh(&element, &mut source);
        }
        let source = &source;
        let packet: &mut Packet = transmute_mut!(element.packet());
        if status != Status::RECEIVED || this.around.captures.any() {
            return self.receive_any(this.lock(), packet, source, status);
        }
        let mut engine = this.lock();
        let arrival = Arrival { packet, source };
        let Some(Delivery { agent, outcome }) = engine.receive_expected(self.id, arrival) else {
            return self.receive_any(engine, packet, source, status);
        };
        let is_quiet = engine.is_quiet();
        drop(engine);
        let recipient = agent.agent.recipient();
        recipient.receive(
            source,
            Status::RECEIVED,
            Payload::Mad(packet.bytes()),
            outcome,
        );
        if !is_quiet {
            QueuePair::resume(this);
        }
    }

    fn returned(&self, element: Lent<'_>, token: u32, transmission: Transmission) {
        let this = &self.queue_pair;
        let result = transmission.result();
        let mut engine = this.enter();
        let (loan, outcome) = engine.returned(Id::from_number(token), result);
        let mut is_quiet = engine.is_quiet();
        if !is_quiet && transmission.is_batched() {
            // Sending from each callback of a batch would add up to a long DPC.
            QueuePair::run_later(this, &mut engine);
            is_quiet = true;
        }
        drop(engine);
        if let (Some(outcome), Some(agent)) = (outcome, &self.agent) {
            agent.end_send(outcome, result.err());
        }
        if !is_quiet {
            QueuePair::resume(this);
        }
        element.put(loan);
    }
}

impl Handler {
    /// Takes in a packet that the short cut does not, or one that the captures are to see.
    #[cold]
    #[inline(never)]
    fn receive_any(
        &self,
        mut engine: Guard<'_>,
        packet: &mut Packet,
        source: &Address,
        status: Status,
    ) {
        let this = &self.queue_pair;
        // A program can be told that a MAD is damaged, but a transfer must not take it in.
        if status != Status::RECEIVED && packet.is_active() {
            return;
        }
        engine.set_time(clock::uptime_us());
        let event = engine.receive(self.id, Arrival { packet, source });
        let is_quiet = engine.is_quiet();
        drop(engine);
        this.tell_of_arrival(event, packet, source, status);
        if !is_quiet {
            QueuePair::resume(this);
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        let mut engine = self.queue_pair.enter();
        let member = engine.leave(self.id);
        QueuePair::run(&self.queue_pair, engine);
        drop(member);
    }
}

/// No spin lock is held in these.
impl QueuePair {
    /// Completes the address to which an answer should go.
    #[cold]
    fn read_grh(&self, element: &Element<'_>, source: &mut Address) {
        let sent_to = element.read_grh(source);
        self.around.status.with_port(self.port, |port| {
            if let Some(index) = port.index_of(sent_to) {
                source.gid_index = index;
            } else if let Some(index) = port.index_of(source.gid) {
                // A reply from this adapter's own firmware has the request's GRH, unswapped.
                source.gid_index = index;
                source.gid = sent_to;
            }
        });
    }

    fn tell_of_arrival(
        &self,
        event: Option<Event<Driver>>,
        packet: &Packet,
        source: &Address,
        status: Status,
    ) {
        let bytes = packet.bytes();
        if self.around.captures.any() {
            let agent = event.as_ref().map(|event| &*event.agent.agent);
            let tap = self.tap(agent);
            tap.whole(Direction::PACKET_RECEIVED, source, Payload::Mad(bytes));
        }
        match event {
            Some(Event {
                agent,
                report: Report::Mad(length, outcome),
            }) => {
                let message = Payload::Mad(&bytes[..length.min(bytes.len())]);
                agent.agent.receive(source, status, message, outcome);
            }
            Some(Event {
                agent,
                report: Report::OtherVendor,
            }) => agent
                .agent
                .lose(inbox::Loss::OtherOui, (bytes, bytes.len()), source, None),
            Some(Event {
                report: Report::Nothing,
                ..
            })
            | None => {}
            other => self.tell(other),
        }
    }

    pub(super) fn tell(&self, event: Option<Event<Driver>>) {
        let Some(Event { agent, report }) = event else {
            return;
        };
        let agent = &agent.agent;
        match report {
            Report::Ended(outcome, failure) => agent.end_send(outcome, failure),
            Report::Message(message, source, outcome) => {
                self.deliver(agent, message, &source, outcome);
            }
            Report::Lost(lost, outcome) => {
                let loss = match lost.cause {
                    Loss::TooLarge => inbox::Loss::TooLarge,
                    Loss::NoRoom => inbox::Loss::NoMemory,
                };
                agent.lose(
                    loss,
                    (lost.first.as_bytes(), lost.length),
                    &lost.source,
                    outcome,
                );
            }
            // The last two come only with a packet.
            Report::Nothing | Report::Mad(..) | Report::OtherVendor => {}
        }
    }

    fn deliver(&self, agent: &Agent, message: Message, source: &Address, outcome: Option<Outcome>) {
        let length = message.len();
        let mut start = [0; size_of::<Headers>()];
        let start = match message.read_at(0, &mut start) {
            Ok(()) => &start[..],
            Err(_) => &[],
        };
        let Ok(body) = Shared::new(message).and_then(Node::new) else {
            return agent.lose(inbox::Loss::NoMemory, (start, length), source, outcome);
        };
        agent.receive(source, Status::RECEIVED, Payload::Message(&body), outcome);
        self.lock().discard(body);
    }
}
