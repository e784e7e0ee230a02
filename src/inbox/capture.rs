//! Copies of the traffic, for handles that ask.
//!
//! A copy is an expendable record in the capturing handle's own inbox, so a slow capture fills
//! only its own backlog. Whoever carries the traffic serves a few captures itself. For more it
//! makes one copy, which a work item hands out.

use super::record::{Kind, Payload, RecordInfo, RecordRef};
use super::{Inbox, Loss};
use crate::kernel::list::{List, Node};
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::pool::{NoMemory, copy_to};
use crate::kernel::registry::{Membership, Registry};
use crate::kernel::work::{Work, WorkItem};
use crate::kernel::{driver::System, shared::Shared};
use crate::state::limits::{CAPTURED, POOL};
use crate::state::message::Message;
use crate::state::quota::{Charge, Priority};
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use winmad_abi::mad::{self, MadHeader};
use winmad_abi::notice::{Capture, CaptureTotals, Captured, CapturedFailure, Direction};
use winmad_abi::record::{Address, Header, Status};
use zerocopy::{Immutable, IntoBytes};

/// Up to this many captures are served on the traffic's own thread.
const SERVED_AT_ONCE: usize = 2;

/// The flag that a filter needs for a message, for a packet, and for a send that failed.
const EXTRAS: [u32; 3] = [0, Capture::PACKETS, Capture::FAILURES];

pub struct Captures {
    subscribers: Shared<Registry<Inbox>>,
    queue: SpinLock<List<Queued>>,
    /// The copies in the queue, and the one that is being handed out. Nothing may overtake them.
    queued: AtomicUsize,
    /// The messages for which there was no room in the queue, for each of [`EXTRAS`].
    missed: [AtomicU64; EXTRAS.len()],
    /// The flags of all the filters that were set since nobody last captured.
    wanted: AtomicU32,
    /// One thread at a time hands out copies, so that they stay in order.
    handing_out: Mutex<()>,
    work: WorkItem<Self>,
}

/// What is said of a message, before its bytes.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
struct Prefix {
    captured: Captured,
    /// It is part of the record only if the size in `captured` covers it.
    failure: CapturedFailure,
}

/// A message that waits to be handed out.
struct Queued {
    prefix: Prefix,
    peer: Address,
    mad: [u8; mad::SIZE],
    mad_length: usize,
    message: Option<Shared<Message>>,
    _charges: [Charge; 2],
}

impl Captures {
    pub fn new(system: System) -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            subscribers: Registry::new()?,
            queue: SpinLock::new(List::default()),
            queued: AtomicUsize::new(0),
            missed: Default::default(),
            wanted: AtomicU32::new(0),
            handing_out: Mutex::new(())?,
            work: WorkItem::new(system)?,
        })
    }

    /// Starts or changes an inbox's capture, which lasts until `membership` is dropped.
    pub fn start(
        &self,
        inbox: &Shared<Inbox>,
        filter: Capture,
        membership: &mut Option<Membership<Inbox>>,
    ) -> Result<CaptureTotals, NoMemory> {
        let _turn = self.handing_out.lock();
        if !self.any() {
            self.wanted.store(0, SeqCst);
        }
        self.wanted.fetch_or(filter.query.flags, SeqCst);
        if membership.is_none() {
            *membership = Some(Registry::join(&self.subscribers, inbox.clone())?);
        }
        Ok(inbox.set_capture(Some(filter)))
    }

    /// Whether anyone is capturing. It takes no lock.
    pub fn any(&self) -> bool {
        self.subscribers.members() > 0
    }

    /// Hands out what has been observed so far. Needs passive level.
    pub fn flush(&self) {
        let _turn = self.handing_out.lock();
        for _ in 0..self.queued.load(SeqCst) {
            let Some(copy) = self.queue.lock().pop_front() else {
                break;
            };
            self.hand_out(&copy.prefix, &copy.peer, copy.payload());
            self.queued.fetch_sub(1, SeqCst);
        }
        for (missed, flag) in self.missed.iter().zip(EXTRAS) {
            if let count @ 1.. = missed.swap(0, SeqCst) {
                for inbox in self.subscribers.iter() {
                    inbox.count_missed(flag, count);
                }
            }
        }
    }

    fn hand_out(&self, prefix: &Prefix, peer: &Address, message: Payload<'_>) {
        let class = class_of(message);
        for inbox in self.subscribers.iter() {
            inbox.capture(*prefix, class, peer, message);
        }
    }
}

impl Shared<Captures> {
    /// Gives a message to each capture whose filter selects it. Hold no spin lock.
    /// A send that failed comes with the cause.
    pub fn observe(
        &self,
        captured: &Captured,
        failure: Option<Status>,
        peer: &Address,
        message: Payload<'_>,
    ) {
        let extra = extra_of(captured.direction);
        if self.wanted.load(SeqCst) & EXTRAS[extra] != EXTRAS[extra] {
            return;
        }
        let mut prefix = Prefix {
            captured: *captured,
            failure: CapturedFailure::default(),
        };
        if let Some(status) = failure {
            prefix.captured.size = size_of::<Prefix>() as u32;
            prefix.failure.status = status;
        }
        if self.subscribers.members() <= SERVED_AT_ONCE && self.queued.load(SeqCst) == 0 {
            return self.hand_out(&prefix, peer, message);
        }
        if let Ok(copy) = Queued::new(prefix, peer, message) {
            self.queued.fetch_add(1, SeqCst);
            self.queue.lock().push_back(copy);
        } else {
            self.missed[extra].fetch_add(1, SeqCst);
        }
        self.work.queue(self);
    }
}

impl Work for Captures {
    fn run(this: &Shared<Self>) {
        this.flush();
    }
}

impl Queued {
    fn new(prefix: Prefix, peer: &Address, payload: Payload<'_>) -> Result<Node<Self>, NoMemory> {
        let (mut mad, mut mad_length, mut message) = ([0; mad::SIZE], 0, None);
        match payload {
            Payload::Mad(bytes) => {
                mad_length = copy_to(&mut mad, 0, bytes).map_err(|_| NoMemory)?
            }
            Payload::Message(shared) => message = Some(shared.clone()),
        }
        let size = Node::<Self>::SIZE as u64;
        let shared = message.as_ref().map_or(0, |message| message.len() as u64);
        let charges = [
            CAPTURED.charge(size + shared, Priority::Essential)?,
            POOL.charge(size, Priority::Expendable)?,
        ];
        Node::new(Self {
            prefix,
            peer: *peer,
            mad,
            mad_length,
            message,
            _charges: charges,
        })
    }

    fn payload(&self) -> Payload<'_> {
        match &self.message {
            Some(message) => Payload::Message(message),
            None => Payload::Mad(&self.mad[..self.mad_length.min(mad::SIZE)]),
        }
    }
}

impl Shared<Inbox> {
    /// Starts, changes or stops the capture, and returns its totals.
    pub fn set_capture(&self, filter: Option<Capture>) -> CaptureTotals {
        let mut state = self.state.lock();
        state.capture = filter;
        state.records.capture_totals()
    }

    /// Counts messages that were missed. Their port and class are not known, so they count whatever those.
    fn count_missed(&self, flag: u32, count: u64) {
        let mut state = self.state.lock();
        if state
            .capture
            .is_some_and(|filter| filter.query.flags & flag == flag)
        {
            state.records.count_missed_captures(count);
        }
    }

    fn capture(&self, mut prefix: Prefix, class: u8, peer: &Address, message: Payload<'_>) {
        let mut state = self.state.lock();
        let limit = match &state.capture {
            Some(filter) if selects(filter, &prefix.captured, class) => match filter.snap_length {
                0 => usize::MAX,
                length => length as usize,
            },
            _ => return,
        };
        state.records.count_captured();
        prefix.captured.lost = state.records.capture_totals().lost;
        let header = Header {
            status: Status::CAPTURE,
            address: *peer,
            ..Default::default()
        };
        let info = RecordInfo {
            header,
            kind: Kind::Capture,
            context: 0,
        };
        let Some(prefix) = prefix.as_bytes().get(..prefix.captured.size as usize) else {
            return state
                .records
                .count_loss(Kind::Capture, None, Loss::TooLarge);
        };
        self.deliver(
            state,
            || RecordRef::excerpt(info, prefix, message, limit),
            None,
        );
    }
}

/// The place in [`EXTRAS`] of the flag that selects a direction.
fn extra_of(direction: Direction) -> usize {
    match direction {
        Direction::PACKET_SENT | Direction::PACKET_RECEIVED => 1,
        Direction::FAILED => 2,
        _ => 0,
    }
}

fn class_of(message: Payload<'_>) -> u8 {
    let head = match message {
        Payload::Mad(bytes) => bytes,
        Payload::Message(message) => message.chunks().next().unwrap_or_default(),
    };
    head.get(offset_of!(MadHeader, class)).copied().unwrap_or(0)
}

fn selects(filter: &Capture, message: &Captured, class: u8) -> bool {
    let has_class = filter.classes[usize::from(class >> 3)] >> (class & 7) & 1 == 1;
    let needed_flag = EXTRAS[extra_of(message.direction)];
    filter.query.flags & needed_flag == needed_flag
        && (filter.guid == 0 || filter.guid == message.guid)
        && (filter.port == 0 || filter.port == message.port)
        && (filter.classes == [0; 32] || has_class)
}
