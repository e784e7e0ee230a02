//! One registration: a handle's use of a port's QP0 or QP1.

use super::capture::Tap;
use super::{RegisterError, session::Session, status::AdapterStatus};
use super::{members::Attachment, queue_pair::QueuePair};
use crate::engine::{Body, Claim, Framing, Id, Packet, Rejection, Write, is_sm_info};
use crate::inbox::{Admitted, Captures, Loss, Outcome, Payload, Recipient};
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::{list::Node, pool::NoMemory, process::ProcessId};
use crate::kernel::{registry::Membership, revocable::Revocable, shared::Shared};
use crate::state::message::Message;
use crate::state::quota::{Charge, Priority};
use crate::state::send::{Outgoing, SendError, Source};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use winmad_abi::agents::{AgentInfo, AgentState, EngineInfo};
use winmad_abi::mad::{self, class};
use winmad_abi::notice::Direction;
use winmad_abi::record::{Address, Header, Status};
use winmad_abi::register::{Registration, RmppMode};
use zerocopy::transmute_ref;

/// An estimate of the pool that an agent takes, here and in IBAL.
const AGENT_COST: u64 = 4096;

pub struct Agent {
    registration: Registration,
    mode: RmppMode,
    process: ProcessId,
    recipient: Recipient,
    adapter: Shared<AdapterStatus>,
    captures: Shared<Captures>,
    /// Its place among its adapter's agents, while it is registered. Only the holder of this lock
    /// attaches or detaches it.
    listing: Mutex<Option<Membership<Agent>>>,
    attachment: Revocable<Attachment>,
    /// Whether it has ever had its methods. Only then are they kept for it while it is detached.
    is_established: AtomicBool,
    /// The engine's counts, as they were when the agent was last detached.
    counts: SpinLock<EngineInfo>,
    _charge: Charge,
}

/// A send that did not reach the engine, with the record that was reserved for it.
pub struct Unsent(pub SendError, pub Outcome);

impl From<Rejection> for SendError {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::ShorterThanHeader => Self::Malformed,
            Rejection::Oversized => Self::Oversized,
            Rejection::DuplicateTid => Self::DuplicateTid,
            Rejection::Closed => Self::AdapterDown,
            Rejection::NoMemory => NoMemory.into(),
        }
    }
}

/// Its life.
impl Agent {
    pub(super) fn new(
        registration: &Registration,
        mode: RmppMode,
        recipient: Recipient,
        adapter: Shared<AdapterStatus>,
        captures: Shared<Captures>,
    ) -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            registration: Registration {
                reserved: [0; _],
                ..*registration
            },
            mode,
            process: ProcessId::current(),
            _charge: recipient.account().charge(AGENT_COST, Priority::Normal)?,
            recipient,
            adapter,
            captures,
            listing: Mutex::new(None)?,
            attachment: Revocable::empty(),
            is_established: AtomicBool::new(false),
            counts: SpinLock::new(EngineInfo {
                mode,
                ..Default::default()
            }),
        })
    }

    pub fn recipient(&self) -> &Recipient {
        &self.recipient
    }

    pub fn mode(&self) -> RmppMode {
        self.mode
    }

    pub fn info(&self) -> (AgentInfo, EngineInfo) {
        let attached = self.attachment.access();
        let live = attached.and_then(|at| at.queue_pair.lock().info(at.id));
        let state = if self.adapter.is_removed() {
            AgentState::REMOVED
        } else if live.is_some() {
            AgentState::ACTIVE
        } else if self.adapter.is_active() {
            AgentState::LOST
        } else {
            AgentState::SUSPENDED
        };
        let info = AgentInfo {
            size: (size_of::<AgentInfo>() + size_of::<EngineInfo>()) as u32,
            state,
            process: self.process.0,
            handle: self.recipient.handle(),
            id: self.recipient.id().into(),
            registration: self.registration,
            counters: self.recipient.counters(),
        };
        (info, live.unwrap_or_else(|| *self.counts.lock()))
    }

    pub(super) fn process(&self) -> ProcessId {
        self.process
    }

    pub(super) fn claim(&self) -> Claim {
        Claim::new(&self.registration)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.attachment.is_open()
    }

    /// Whether it was attached, and is not now.
    pub(super) fn is_away(&self) -> bool {
        self.is_established.load(SeqCst) && !self.is_attached()
    }

    /// Refuses a newcomer the methods of this agent while it is away. Otherwise its engine does.
    pub(super) fn check_claim(&self, newcomer: &Self) -> Result<(), RegisterError> {
        let (ours, theirs) = (&self.registration, &newcomer.registration);
        match self.claim().contested_method(&newcomer.claim()) {
            Some(method)
                if (ours.port, ours.qpn) == (theirs.port, theirs.qpn) && self.is_away() =>
            {
                let holder = self.process;
                Err(RegisterError::MethodHeld { method, holder })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn enlist(&self, listing: Membership<Self>) {
        *self.listing.lock() = Some(listing);
    }

    /// Gives a registered agent its service, its methods and IsSM, unless it has them.
    pub(super) fn attach(this: &Shared<Self>, session: &Session) -> Result<(), RegisterError> {
        let listing = this.listing.lock();
        if listing.is_none() || this.is_attached() {
            return Ok(());
        }
        let queue_pair = session.queue_pair(&this.registration);
        let queue_pair = queue_pair.ok_or(RegisterError::NoSuchPort(0))?.clone();
        let counts = *this.counts.lock();
        let attachment = QueuePair::join(&queue_pair, this, counts)?;
        let id = attachment.id;
        // It can answer its first MAD at once.
        this.attachment.fill(attachment);
        let taken = this.take_methods(&queue_pair, id);
        match taken {
            Ok(()) => this.is_established.store(true, SeqCst),
            Err(_) => drop(this.leave(Status::ADAPTER_GONE)),
        }
        taken
    }

    fn take_methods(&self, queue_pair: &Shared<QueuePair>, id: Id) -> Result<(), RegisterError> {
        if !self.registration.methods.is_empty() {
            QueuePair::claim(queue_pair, id, &self.claim())?;
        }
        if self.is_subnet_manager() {
            queue_pair.add_manager()?;
        }
        Ok(())
    }

    /// Detaches the agent until its adapter's next power-up.
    pub(super) fn suspend(&self) {
        let _listing = self.listing.lock();
        self.detach(Status::ADAPTER_GONE);
    }

    /// Detaches the agent for good.
    pub(super) fn dismiss(&self) {
        let mut listing = self.listing.lock();
        self.detach(Status::CANCELLED);
        *listing = None;
    }

    fn detach(&self, cause: Status) {
        if let Some(queue_pair) = self.leave(cause)
            && self.is_subnet_manager()
        {
            queue_pair.remove_manager();
        }
    }

    /// Waits for the writes in progress, ends the sends and gives up the methods.
    fn leave(&self, cause: Status) -> Option<Shared<QueuePair>> {
        let Attachment {
            queue_pair,
            id,
            service,
        } = self.attachment.take()?;
        // Closing destroys the service, and would wait for this hold on it.
        drop(service);
        let counts = QueuePair::close(&queue_pair, id, cause);
        *self.counts.lock() = counts;
        if !self.registration.methods.is_empty() {
            queue_pair.release_claim(&self.claim());
        }
        Some(queue_pair)
    }

    /// Whether the agent sets IsSM. OpenSM for Windows has no other way to do that.
    fn is_subnet_manager(&self) -> bool {
        let registration = &self.registration;
        registration.qpn == 0
            && registration.class == class::SUBNET_DIRECTED
            && !registration.methods.is_empty()
    }
}

/// Sending.
impl Agent {
    /// Sends a single MAD that is valid, and need not wait or be captured. It gives any other back.
    #[inline(always)]
    pub fn send_at_once(&self, send: &Outgoing, admitted: Admitted) -> Result<(), Admitted> {
        if self.framing(send) != Ok(Framing::Single)
            || self.adapter.is_removed()
            || self.captures.any()
        {
            return Err(admitted);
        }
        let Some(attachment) = self.attachment.access() else {
            return Err(admitted);
        };
        let needs_grh = attachment.queue_pair.needs_grh;
        if self.check_address(&send.header.address, needs_grh).is_err() {
            return Err(admitted);
        }
        let write = Write {
            header: &send.header,
            head: transmute_ref!(send.padded_head()),
            has_foreign_manager: false,
            framing: Framing::Single,
            body: None,
            outcome: admitted.outcome,
            charge: admitted.charge,
        };
        let sent = QueuePair::send_at_once(&attachment, self, write);
        sent.map_err(|write| Admitted {
            outcome: write.outcome,
            charge: write.charge,
        })
    }

    #[inline(always)]
    pub(super) fn framing(&self, send: &Outgoing) -> Result<Framing, SendError> {
        send.check()?;
        let head = transmute_ref!(send.padded_head());
        Ok(Framing::of(self.mode, head, send.header.length)?)
    }

    pub(super) fn send(
        &self,
        send: &Outgoing,
        framing: Framing,
        source: &impl Source,
        admitted: Admitted,
    ) -> Result<(), Unsent> {
        let Some(attachment) = self.attachment.access() else {
            return Err(Unsent(SendError::AdapterDown, admitted.outcome));
        };
        let body = match self.prepare(&attachment, send, source) {
            Ok(body) => body,
            Err(error) => return Err(Unsent(error, admitted.outcome)),
        };
        let (header, head): (_, &Packet) = (&send.header, transmute_ref!(send.padded_head()));
        let has_foreign_manager = is_sm_info(head)
            && QueuePair::has_foreign_manager(&attachment.queue_pair, head, &header.address);
        let write = Write {
            header,
            head,
            has_foreign_manager,
            framing,
            body,
            outcome: admitted.outcome,
            charge: admitted.charge,
        };
        let mut engine = attachment.queue_pair.enter();
        if let Err((rejection, write)) = engine.submit(attachment.id, write) {
            drop(engine);
            return Err(Unsent(rejection.into(), write.outcome));
        }
        self.recipient.count_sent();
        QueuePair::run(&attachment.queue_pair, engine);
        Ok(())
    }

    /// Checks a send, shows it to the captures, and returns the driver's copy of a long one.
    fn prepare(
        &self,
        Attachment { queue_pair, id, .. }: &Attachment,
        send: &Outgoing,
        source: &impl Source,
    ) -> Result<Option<Body>, SendError> {
        let address = &send.header.address;
        self.check_address(address, queue_pair.needs_grh)?;
        let mut body = None;
        if send.header.length as usize > mad::SIZE {
            body = Some(self.copy(send, source)?);
        }
        if self.captures.any() {
            // The copy must come before its response's, yet a send that is refused has none.
            let head: &Packet = transmute_ref!(send.padded_head());
            queue_pair.lock().check(*id, head, address)?;
            let message = match &body {
                Some(body) => Payload::Message(body),
                None => Payload::Mad(send.head()),
            };
            self.tap().whole(Direction::SENT, address, message);
        }
        Ok(body)
    }

    /// Refuses what IBAL would, while the write can still fail, and a P_Key index for which IBAL
    /// would send garbage.
    #[inline(always)]
    fn check_address(&self, address: &Address, needs_grh: bool) -> Result<(), SendError> {
        let has_grh = address.grh_valid != 0;
        if (has_grh || address.pkey_index != 0) && !self.has_indexes(address) {
            return Err(SendError::Malformed);
        }
        if !has_grh && (needs_grh || address.lid == 0) {
            return Err(SendError::BadAddress);
        }
        Ok(())
    }

    /// Whether the port's tables have the entries that an address uses. QP0 uses no P_Key.
    #[cold]
    fn has_indexes(&self, address: &Address) -> bool {
        let uses_pkey_index = self.registration.qpn != 0 && address.pkey_index != 0;
        if !uses_pkey_index && address.grh_valid == 0 {
            return true;
        }
        let in_range = self.adapter.with_port(self.registration.port, |port| {
            port.gid(address.gid_index).is_some()
                && (!uses_pkey_index || port.pkey(address.pkey_index).is_some())
        });
        in_range == Some(true)
    }

    #[cold]
    fn copy(&self, send: &Outgoing, source: &impl Source) -> Result<Body, SendError> {
        let mut message = Message::new(self.recipient.account(), Priority::Normal);
        // A ring's entry can change, so what was checked is not read again.
        message.append(send.head())?;
        let rest = send.header.length as usize - mad::SIZE;
        message.append_with(rest, |offset, to| {
            Ok::<_, SendError>(source.read_at(offset, to)?)
        })?;
        Ok(Node::new(Shared::new(message)?)?)
    }
}

/// What its program is told. Hold no spin lock.
impl Agent {
    pub(super) fn receive(
        &self,
        source: &Address,
        status: Status,
        message: Payload<'_>,
        outcome: Option<Outcome>,
    ) {
        if self.captures.any() {
            self.tap().whole(Direction::RECEIVED, source, message);
        }
        self.recipient.receive(source, status, message, outcome);
    }

    /// Counts a message that is not delivered, given its start and its length.
    #[cold]
    pub(super) fn lose(
        &self,
        loss: Loss,
        (start, length): (&[u8], usize),
        source: &Address,
        outcome: Option<Outcome>,
    ) {
        if self.captures.any() {
            let start = Payload::Mad(start);
            self.tap()
                .excerpt(Direction::RECEIVED, source, start, length, None);
        }
        if let Some(outcome) = &outcome {
            self.capture_failure(outcome.header(), outcome.head(), Status::OVER_LIMIT);
        }
        self.recipient.lose(loss, outcome);
    }

    /// Ends a send that has had no response.
    #[inline(always)]
    pub fn end_send(&self, outcome: Outcome, failure: Option<Status>) {
        if let Some(cause) = failure {
            self.capture_failure(outcome.header(), outcome.head(), cause);
        }
        self.recipient.end_send(outcome, failure);
    }

    /// Shows the captures a send that yields a failure record, which no deregistered agent's does.
    #[cold]
    pub fn capture_failure(&self, header: &Header, head: &[u8], cause: Status) {
        if self.captures.any() && !self.recipient.is_closed() {
            let (head, length) = (Payload::Mad(head), head.len());
            self.tap().excerpt(
                Direction::FAILED,
                &header.address,
                head,
                length,
                Some(cause),
            );
        }
    }

    fn tap(&self) -> Tap<'_> {
        Tap {
            captures: &self.captures,
            status: &self.adapter,
            guid: self.registration.guid,
            port: self.registration.port,
            qpn: self.registration.qpn.get() as u8,
            agent: Some(self),
        }
    }
}
