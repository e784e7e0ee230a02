//! Giving IBAL the packets that the gate lets in.
//!
//! One thread at a time does that for a queue pair. It lets go of the engine's lock for the call,
//! but stays at dispatch level, since if it were preempted it would hold up all the others.

use super::agent::Agent;
use super::members::Attachment;
use super::queue_pair::{Driver, Guard, QueuePair};
use crate::engine::{Departure, Id, Passage, Write};
use crate::ibal::{Envelope, Lent, Service};
use crate::inbox::Payload;
use core::hint::cold_path;
use winmad_abi::notice::Direction;
use winmad_abi::record::{Address, Status};
use zerocopy::transmute_mut;

/// A packet that IBAL has not taken: its element if that was lent, and how its transmission ends.
type NotTaken<'a> = (Option<Lent<'a>>, Result<(), Status>);

impl QueuePair {
    /// Gives IBAL a single MAD without queuing it, unless the gate would keep it waiting.
    #[inline(always)]
    pub(super) fn send_at_once<'a>(
        Attachment {
            queue_pair: this,
            id,
            service,
        }: &Attachment,
        agent: &Agent,
        write: Write<'a, Driver>,
    ) -> Result<(), Write<'a, Driver>> {
        // With the element in hand, one hold of the lock does for the whole departure.
        let Ok(mut element) = service.new_element() else {
            return Err(write);
        };
        write.head.copy_unstamped(transmute_mut!(element.packet()));
        let address = &write.header.address;
        let (element, loan) = element.lend();
        let mut loan = Some(loan);
        let mut engine = this.enter();
        let passage = match engine.submit_at_once(*id, write, &mut loan) {
            Ok(passage) => passage,
            Err(write) => {
                cold_path();
                drop(engine);
                element.put(loan);
                return Err(write);
            }
        };
        let send = passage.send;
        agent.recipient().count_sent();
        engine.unlocked_at_dispatch(
            #[inline(always)]
            || {
                if let Err(not_taken) = this.post(service, element, address, passage) {
                    this.take_back(agent, send, not_taken);
                }
            },
        );
        engine.handed_over();
        if !engine.is_quiet() {
            cold_path();
            Self::run(this, engine);
        }
        Ok(())
    }

    /// Gives IBAL a packet that has waited its turn.
    #[inline(always)]
    pub(super) fn transmit(
        &self,
        engine: &mut Guard<'_>,
        Departure { send, agent }: Departure<Driver>,
    ) {
        engine.unlocked_at_dispatch(
            #[inline(always)]
            || {
                let Some(service) = agent.service.access() else {
                    return self.take_back(&agent.agent, send, (None, Err(Status::ADAPTER_GONE)));
                };
                if let Err(not_taken) = self.hand_over(&service, &agent.agent, send) {
                    self.take_back(&agent.agent, send, not_taken);
                }
            },
        );
        engine.handed_over();
    }

    /// Has the engine write a packet straight into an element, and gives that to IBAL.
    #[inline(always)]
    fn hand_over<'a>(
        &self,
        service: &'a Service,
        agent: &Agent,
        send: Id,
    ) -> Result<(), NotTaken<'a>> {
        let mut element = service
            .new_element()
            .map_err(|status| (None, Err(status)))?;
        let mut engine = self.lock();
        let envelope = match engine.fill(send, transmute_mut!(element.packet())) {
            Ok(envelope) => envelope,
            Err(withheld) => {
                drop(engine);
                return Err((None, withheld.result()));
            }
        };
        let address = &envelope.address;
        if self.around.captures.any() {
            let packet = Payload::Mad(element.packet());
            engine.unlocked(|| {
                self.tap(Some(agent))
                    .whole(Direction::PACKET_SENT, address, packet)
            });
        }
        let (element, loan) = element.lend();
        engine.keep_element(send, loan);
        drop(engine);
        let may_be_local = envelope.may_be_local;
        self.post(service, element, address, Passage { send, may_be_local })
    }

    #[inline(always)]
    fn post<'a>(
        &self,
        service: &Service,
        mut element: Lent<'a>,
        address: &Address,
        Passage { send, may_be_local }: Passage,
    ) -> Result<(), NotTaken<'a>> {
        if address.grh_valid != 0 {
            self.add_grh(&mut element, address);
        }
        let envelope = Envelope {
            address,
            may_be_local,
            token: send.number(),
        };
        let sent = service.send(element, &envelope);
        sent.map_err(|(element, status)| (Some(element), Err(status)))
    }

    #[cold]
    fn add_grh(&self, element: &mut Lent<'_>, address: &Address) {
        let status = &self.around.status;
        let gid = status.with_port(self.port, |port| port.gid(address.gid_index));
        element.add_grh(gid.flatten().unwrap_or_default(), address);
    }

    /// Ends the departure of a packet that IBAL has not taken.
    #[cold]
    fn take_back(&self, agent: &Agent, send: Id, (element, result): NotTaken<'_>) {
        let (loan, outcome) = self.lock().returned(send, result);
        if let Some(element) = element {
            element.put(loan);
        }
        if let Some(outcome) = outcome {
            agent.end_send(outcome, result.err());
        }
    }
}
