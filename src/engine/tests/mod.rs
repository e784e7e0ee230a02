//! The engine on the host, under a stand-in for IBAL that stamps and routes by TID.

mod gate;
mod hostile;
mod linux;
mod matching;
mod short_cuts;
mod structures;
mod transfers;

use super::packet::set_high_half;
use super::*;
use crate::kernel::{list::Node, shared::Shared};
use crate::state::quota::{Account, Priority, Quota};
use crate::state::send::is_stamped;
use std::rc::Rc;
use winmad_abi::agents::EngineInfo;
use winmad_abi::mad::{RmppHeader, class, method};
use winmad_abi::record::Header;
use winmad_abi::register::{Methods, Registration, RmppMode};
use zerocopy::{FromZeros, IntoBytes};

const SA: u8 = class::SUBNET_ADMIN;
const VENDOR: u8 = 0x32;
const OUI: [u8; 3] = [0, 0x14, 5];
/// A class with no RMPP, that is never local.
const PLAIN: u8 = 0x21;
const OUR_LID: u16 = 1;
const PEER_LID: u16 = 2;
/// An agent's high half is this plus its id.
const STAMP: u32 = 0x4B00;
const POOL_BYTES: u64 = 64 << 20;

struct TestHost;

impl Host for TestHost {
    type Agent = u32;
    /// The low half of the write's TID.
    type Outcome = u32;
    type Charge = Rc<()>;
    type Element = ();
}

/// What a program is told.
#[derive(Debug, PartialEq)]
enum Told {
    Message(Vec<u8>, Option<u32>),
    OtherVendor,
    Lost(Loss, Option<u32>),
    Failed(u32, Status),
    Done(u32),
}

/// An engine, and all that has come out of it.
struct Station {
    engine: Engine<TestHost>,
    account: Account,
    agents: Vec<Id>,
    /// One more than the writes that are still charged.
    charges: Rc<()>,
    /// Whether it tries the engine's short cuts first, as the driver does.
    takes_short_cuts: bool,
    short_cuts_taken: usize,
    /// While it is `Some`, IBAL keeps the packets that it is given.
    stuck: Option<Vec<(usize, Id)>>,
    wire: Vec<(Micros, Packet)>,
    /// For each packet that has been sent, whether IBAL was told that it may be local.
    may_be_local: Vec<bool>,
    told: Vec<(Micros, u32, Told)>,
}

fn address(lid: u16) -> Address {
    Address {
        lid: lid.into(),
        qpn: 1.into(),
        ..Default::default()
    }
}

/// A message whose data is a pattern. A vendor's has an OUI.
fn message(class: u8, method: u8, tid: u64, length: usize) -> Vec<u8> {
    let mut packet = Packet::new_zeroed();
    packet.common.base_version = 1;
    packet.common.class = class;
    packet.common.class_version = 1;
    packet.common.method = method;
    packet.common.tid.set(tid);
    let mut bytes = packet.bytes()[..37].to_vec();
    bytes.extend(OUI);
    bytes.extend((40..length).map(|index| (index % 251) as u8));
    bytes.truncate(length);
    bytes
}

fn active(mut message: Vec<u8>) -> Vec<u8> {
    message[26] = RmppHeader::ACTIVE;
    message
}

fn head(message: &[u8]) -> Packet {
    let mut packet = Packet::new_zeroed();
    let length = message.len().min(256);
    packet.as_mut_bytes()[..length].copy_from_slice(&message[..length]);
    packet
}

/// A DATA packet with the headers of `message`.
fn segment(message: &[u8], number: u32, last: bool, length: u32) -> Packet {
    let mut packet = head(message);
    packet.rmpp = RmppHeader {
        version: 1,
        kind: RmppHeader::DATA,
        flags: RmppHeader::ACTIVE | u8::from(number == 1) << 1 | u8::from(last) << 2,
        status: 0,
        segment: number.into(),
        payload_length: length.into(),
    };
    packet
}

fn reply(request: &Packet) -> Packet {
    let mut reply = request.clone();
    reply.common.method |= method::RESPONSE;
    reply
}

impl Station {
    fn new() -> Self {
        let settings = Settings {
            port: LocalPort {
                number: 1,
                lid: OUR_LID,
                lmc: 2,
            },
            message_bytes: 4 << 20,
            pool_bytes: POOL_BYTES,
            seed: 7,
        };
        Self {
            engine: Engine::new(&settings).unwrap(),
            account: Box::leak(Box::new(Quota::new(POOL_BYTES))),
            agents: Vec::new(),
            charges: Rc::new(()),
            takes_short_cuts: true,
            short_cuts_taken: 0,
            stuck: None,
            wire: Vec::new(),
            may_be_local: Vec::new(),
            told: Vec::new(),
        }
    }

    /// A station whose agent 0 claims the usual methods of a class.
    fn serving(mode: RmppMode, class: u8) -> Self {
        let mut station = Self::new();
        station.join(mode, class, [0; 3], &[1, 2, 0x12, 0x14]);
        station
    }

    /// Adds an agent with a handle of its own, and returns its number.
    fn join(&mut self, mode: RmppMode, class: u8, oui: [u8; 3], methods: &[u8]) -> usize {
        let registration = Registration {
            class,
            version: 1,
            oui,
            methods: Methods::from_iter(methods.iter().copied()),
            ..Default::default()
        };
        self.join_as(mode, &registration)
    }

    fn join_as(&mut self, mode: RmppMode, registration: &Registration) -> usize {
        let number = self.agents.len();
        let applicant = Applicant {
            handle: number as u32,
            claim: Claim::new(registration),
            info: EngineInfo {
                mode,
                ..Default::default()
            },
            account: self.account,
            turn: number as u32,
        };
        let id = self.engine.join(applicant).unwrap();
        self.engine.claim(id);
        self.agents.push(id);
        number
    }

    fn try_write(&mut self, agent: usize, header: Header, message: &[u8]) -> Result<(), Rejection> {
        let header = Header {
            length: message.len() as u32,
            ..header
        };
        let (id, head) = (self.agents[agent], head(message));
        let mut body = None;
        if message.len() > 256 {
            let mut all = Message::new(self.account, Priority::Normal);
            all.append(message).unwrap();
            body = Some(Node::new(Shared::new(all).unwrap()).unwrap());
        }
        let mut write = Write {
            header: &header,
            head: &head,
            framing: Framing::of(self.info(agent).mode, &head, header.length)?,
            body,
            has_foreign_manager: false,
            outcome: head.common.tid.get() as u32,
            charge: self.charges.clone(),
        };
        if self.takes_short_cuts {
            match self.engine.submit_at_once(id, write, &mut Some(())) {
                Ok(Passage { send, may_be_local }) => {
                    let mut packet = Packet::new_zeroed();
                    head.copy_unstamped(&mut packet);
                    self.short_cuts_taken += 1;
                    self.transmit(agent, send, packet, may_be_local);
                    self.run();
                    return Ok(());
                }
                Err(declined) => write = declined,
            }
        }
        self.engine.submit(id, write).map_err(|(why, _)| why)?;
        self.run();
        Ok(())
    }

    fn write_to(&mut self, agent: usize, lid: u16, message: &[u8], wait: (u32, u32)) {
        let header = Header {
            address: address(lid),
            timeout: wait.0,
            retries: wait.1,
            ..Default::default()
        };
        self.try_write(agent, header, message).unwrap();
    }

    /// Agent 0 writes to the peer, with this timeout and these retries.
    fn write(&mut self, message: &[u8], wait: (u32, u32)) {
        self.write_to(0, PEER_LID, message, wait);
    }

    fn arrive(&mut self, packet: &Packet) {
        self.arrive_from(&address(PEER_LID), packet);
    }

    fn arrive_from(&mut self, source: &Address, packet: &Packet) {
        let (mut packet, mut service) = (packet.clone(), Id::NONE);
        if packet.common.is_response() && packet.common.class != class::COMMUNICATION {
            let stamp = (packet.common.tid.get() >> 32) as u32;
            service = Id::from_number(stamp.wrapping_sub(STAMP));
            set_high_half(&mut packet.common, 0);
        }
        let mut event = None;
        if self.takes_short_cuts {
            let packet = &mut packet;
            let delivery = self
                .engine
                .receive_expected(service, Arrival { packet, source });
            event = delivery.map(|Delivery { agent, outcome }| Event {
                agent,
                report: Report::Mad(256, outcome),
            });
        }
        if event.is_some() {
            self.short_cuts_taken += 1;
        } else {
            let packet = &mut packet;
            event = self.engine.receive(service, Arrival { packet, source });
        }
        self.tell(event, packet.bytes());
        self.run();
    }

    fn tell(&mut self, event: Option<Event<TestHost>>, packet: &[u8]) {
        let Some(Event { agent, report }) = event else {
            return;
        };
        let told = match report {
            Report::Nothing => return,
            Report::Mad(length, request) => Told::Message(packet[..length].to_vec(), request),
            Report::Message(message, _, request) => {
                Told::Message(message.chunks().collect::<Vec<_>>().concat(), request)
            }
            Report::OtherVendor => Told::OtherVendor,
            Report::Lost(lost, request) => Told::Lost(lost.cause, request),
            Report::Ended(tid, Some(status)) => Told::Failed(tid, status),
            Report::Ended(tid, None) => Told::Done(tid),
        };
        self.told.push((self.engine.now, agent, told));
    }

    /// Does all that is due now.
    fn run(&mut self) {
        loop {
            if let Some(Departure { send, agent }) = self.engine.depart() {
                let mut packet = Packet::new_zeroed();
                let envelope = self.engine.fill(send, &mut packet).unwrap();
                self.engine.keep_element(send, ());
                self.transmit(agent as usize, send, packet, envelope.may_be_local);
            } else if self.engine.is_due() {
                let event = self.engine.step();
                self.tell(event, &[]);
            } else {
                drop(self.engine.take_litter());
                return;
            }
        }
    }

    fn transmit(&mut self, agent: usize, send: Id, mut packet: Packet, may_be_local: bool) {
        if is_stamped(&packet.common) {
            assert_eq!(packet::high_half(&packet.common), 0);
            set_high_half(&mut packet.common, STAMP + self.agents[agent].number());
        }
        self.wire.push((self.engine.now, packet));
        self.may_be_local.push(may_be_local);
        self.engine.handed_over();
        match &mut self.stuck {
            Some(kept) => kept.push((agent, send)),
            None => self.give_back((agent, send), Ok(())),
        }
    }

    fn give_back(&mut self, (agent, send): (usize, Id), result: Result<(), Status>) {
        let (element, outcome) = self.engine.returned(send, result);
        assert_eq!(element, Some(()));
        let event = outcome.map(|outcome| Event {
            agent: agent as u32,
            report: Report::Ended(outcome, result.err()),
        });
        self.tell(event, &[]);
    }

    fn run_until(&mut self, time: Micros) {
        while self.engine.now < time {
            self.engine.set_time(self.engine.deadline().min(time));
            self.run();
        }
    }

    fn pass_ms(&mut self, ms: u64) {
        self.run_until(self.engine.now + ms * MILLISECOND);
    }

    fn close(&mut self, agent: usize) {
        while let Closing::Step(event) = self.engine.close(self.agents[agent], Status::CANCELLED) {
            self.tell(event, &[]);
        }
    }

    fn info(&self, agent: usize) -> EngineInfo {
        self.engine.info(self.agents[agent]).unwrap()
    }

    fn take_wire(&mut self) -> Vec<Packet> {
        self.wire.drain(..).map(|(_, packet)| packet).collect()
    }

    fn take_told(&mut self) -> Vec<Told> {
        self.told.drain(..).map(|(.., told)| told).collect()
    }

    fn charged_writes(&self) -> usize {
        Rc::strong_count(&self.charges) - 1
    }

    /// Lets every timer run out, after which nothing may be left.
    #[track_caller]
    fn assert_comes_to_rest(&mut self) {
        self.pass_ms(1_000_000);
        let engine = &self.engine;
        assert!(engine.sends.is_empty() && engine.transfers.is_empty());
        assert!(engine.peers.table.is_empty());
        assert!(!engine.sends.can_shrink() && !engine.transfers.can_shrink());
        assert_eq!((engine.controls, engine.remembered_count), (0, 0));
        assert_eq!((self.account.used(), self.charged_writes()), (0, 0));
        assert_eq!(engine.deadline(), NEVER);
    }
}
