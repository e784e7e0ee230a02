//! A handle's records: those reserved for its sends, those in its backlog, and the spare ones.
//!
//! A send reserves the record that would report its failure, so reporting it cannot fail. That
//! record is an owned [`Outcome`], which is what gives each send exactly one.

use super::backlog::Backlog;
use super::counters::{AgentCounters, Loss};
use super::record::{Kind, Record, RecordRef};
use crate::kernel::list::{List, Node};
use crate::kernel::{pool::NoMemory, shared::Shared};
use crate::state::limits::{CAPTURED, Limits};
use crate::state::quota::{Account, Priority};
use crate::state::send::{Outgoing, SendError};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::{hint::cold_path, mem::take};
use winmad_abi::record::{Header, Status};
use winmad_abi::{NtStatus, ioctl::Options, notice::CaptureTotals};

/// Records kept for reuse, so that steady traffic allocates nothing.
const MAX_SPARE_RECORDS: usize = 128;

/// A send for which the handle has room.
pub struct Admitted {
    pub outcome: Outcome,
    pub charge: SendCharge,
}

/// The record that is reserved for a send's response or failure.
#[must_use = "a send ends when its outcome is given back"]
pub struct Outcome(Node<Record>);

impl Outcome {
    /// The send's header, as it was written.
    pub fn header(&self) -> &Header {
        &self.0.info.header
    }

    /// The send's first 256 bytes, or all of a shorter one.
    pub fn head(&self) -> &[u8] {
        self.0.inline_data()
    }

    /// Ends the send, and yields the record.
    pub fn into_record(self) -> Node<Record> {
        if let Some(agent) = self.0.agent() {
            agent.send_ended();
        }
        self.0
    }
}

/// A send counts against its handle's limits until this is dropped.
pub struct SendCharge {
    sends: Shared<Sends>,
    length: u32,
}

impl Drop for SendCharge {
    #[inline(always)]
    fn drop(&mut self) {
        self.sends.count.fetch_sub(1, Relaxed);
        self.sends.bytes.fetch_sub(self.length.into(), Relaxed);
    }
}

/// A handle's outstanding sends. They rise only under the inbox's lock.
#[derive(Default)]
struct Sends {
    count: AtomicUsize,
    bytes: AtomicU64,
}

pub struct Records {
    backlog: Backlog,
    spare: List<Record>,
    /// Records that are too heavy to free under the lock.
    litter: List<Record>,
    /// One record for each adapter, so that its removal can always be reported.
    for_removals: List<Record>,
    lost_events: u32,
    sends: Shared<Sends>,
    options: Options,
    captures: CaptureTotals,
    closed: bool,
    limits: Limits,
    account: Account,
}

/// The handle's settings and totals.
impl Records {
    pub fn new(limits: Limits, account: Account) -> Result<Self, NoMemory> {
        Ok(Self {
            backlog: Backlog::default(),
            spare: List::default(),
            litter: List::default(),
            for_removals: List::default(),
            lost_events: 0,
            sends: Shared::new(Sends::default())?,
            options: Options::empty(),
            captures: CaptureTotals::default(),
            closed: false,
            limits,
            account,
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Refuses everything from now on. Returns the records, to be freed outside the lock.
    pub fn close(&mut self) -> impl Sized + use<> {
        self.closed = true;
        let lists = [&mut self.spare, &mut self.litter, &mut self.for_removals].map(take);
        (take(&mut self.backlog), lists)
    }

    pub fn options(&self) -> Options {
        self.options
    }

    pub fn set_options(&mut self, options: Options) {
        self.options = options;
    }

    pub fn capture_totals(&self) -> CaptureTotals {
        self.captures
    }

    pub fn count_captured(&mut self) {
        self.captures.matched += 1;
    }

    pub fn count_missed_captures(&mut self, count: u64) {
        self.captures.matched += count;
        self.captures.lost += count;
    }

    pub fn lost_events(&self) -> u32 {
        self.lost_events
    }

    pub fn count_loss(&mut self, kind: Kind, agent: Option<&Shared<AgentCounters>>, loss: Loss) {
        match kind {
            Kind::Capture => self.captures.lost += 1,
            Kind::Event => self.lost_events = self.lost_events.saturating_add(1),
            Kind::Unsolicited | Kind::Outcome => {}
        }
        if let Some(agent) = agent {
            agent.count_loss(loss);
        }
        #[cfg(windows)]
        crate::kernel::log::trace(crate::kernel::log::Trace::Dropped {
            id: agent.map_or(0, |agent| agent.id()),
            reason: loss.reason(),
        });
    }
}

/// Sends.
impl Records {
    /// Takes responsibility for a send's outcome, if the handle has room for it.
    #[inline(always)]
    pub fn admit(
        &mut self,
        send: &Outgoing,
        agent: &Shared<AgentCounters>,
    ) -> Result<Admitted, SendError> {
        if !self.wants(Some(agent)) {
            return Err(SendError::UnknownAgent);
        }
        let (length, limits) = (send.header.length, &self.limits);
        if length > limits.message_bytes
            || self.sends.count.load(Relaxed) >= limits.sends
            || self.sends.bytes.load(Relaxed) + u64::from(length) > limits.send_bytes
            || self.backlog.is_clogged(limits)
        {
            return Err(SendError::OverLimit);
        }
        let outcome = Outcome(self.failure_record(send, Some(agent))?);
        agent.send_began();
        let sends = self.sends.clone();
        sends.count.fetch_add(1, Relaxed);
        sends.bytes.fetch_add(length.into(), Relaxed);
        let charge = SendCharge { sends, length };
        Ok(Admitted { outcome, charge })
    }

    /// Reports the failure of a send that was not admitted.
    pub fn reject(
        &mut self,
        send: &Outgoing,
        agent: Option<&Shared<AgentCounters>>,
        cause: Status,
    ) -> Result<(), NtStatus> {
        if self.closed {
            return Err(NtStatus::FILE_CLOSED);
        }
        if self.backlog.is_clogged(&self.limits) {
            return Err(NtStatus::QUOTA_EXCEEDED);
        }
        let record = self.failure_record(send, agent.filter(|agent| !agent.is_closed()))?;
        self.fail(record, cause);
        Ok(())
    }

    /// Queues a send's reserved record, as its failure.
    pub fn fail(&mut self, mut record: Node<Record>, cause: Status) {
        if let Some(agent) = record.agent() {
            agent.count_failure(cause);
        }
        record.info.header.status = if self.options.contains(Options::EXACT_STATUS) {
            cause
        } else {
            Status::TIMEOUT
        };
        self.push(record);
    }

    #[inline(always)]
    fn failure_record(
        &mut self,
        send: &Outgoing,
        agent: Option<&Shared<AgentCounters>>,
    ) -> Result<Node<Record>, NoMemory> {
        let mut record = self.blank_record(Priority::Essential)?;
        record.fill_as_failure(send, agent);
        Ok(record)
    }
}

/// The backlog.
impl Records {
    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Whether there is still anyone to read that agent's records.
    pub fn wants(&self, agent: Option<&Shared<AgentCounters>>) -> bool {
        !self.closed && agent.is_none_or(|agent| !agent.is_closed())
    }

    /// Queues a copy of a record, in `reserved` if it answers a send, or counts it as lost.
    pub fn enqueue(&mut self, source: &RecordRef<'_>, reserved: Option<Node<Record>>) {
        let kind = source.info.kind;
        if !self.backlog.has_room(&source.info, &self.limits) {
            return self.lose(kind, source.agent, Loss::BacklogFull, reserved);
        }
        let Ok(mut record) = reserved.map_or_else(|| self.record_for(source), Ok) else {
            return self.lose(kind, source.agent, Loss::NoMemory, None);
        };
        match record.fill(source) {
            Ok(()) => self.push(record),
            Err(_) => {
                let reserved = (kind == Kind::Outcome).then_some(record);
                self.lose(kind, source.agent, Loss::TooLarge, reserved);
            }
        }
    }

    /// Makes sure of a record for the removal of each of that many adapters.
    pub fn reserve_for_removals(&mut self, adapters: usize) -> Result<(), NoMemory> {
        while self.for_removals.len() < adapters && !self.closed {
            self.for_removals
                .push_back(Record::new(self.account, Priority::Overdraft)?);
        }
        Ok(())
    }

    /// Queues the event of an adapter's removal, whatever the limits.
    pub fn enqueue_removal(&mut self, event: &RecordRef<'_>) {
        if let Some(mut record) = self.for_removals.pop_back()
            && record.fill(event).is_ok()
        {
            self.push(record);
        }
    }

    /// Counts a loss. A lost response still ends its send, as a failure.
    pub fn lose(
        &mut self,
        kind: Kind,
        agent: Option<&Shared<AgentCounters>>,
        loss: Loss,
        reserved: Option<Node<Record>>,
    ) {
        self.count_loss(kind, agent, loss);
        if let Some(record) = reserved {
            self.fail(record, Status::OVER_LIMIT);
        }
    }

    pub fn dequeue(&mut self) -> Option<Node<Record>> {
        self.backlog.pop()
    }

    /// Removes one record that nobody is to read, and returns whether there was one: the newest
    /// expendable one of a backlog that is over a limit, or else a first one whose agent has gone.
    pub fn discard_one(&mut self) -> bool {
        if let Some(evicted) = self.backlog.evict(&self.limits) {
            self.count_loss(evicted.info.kind, evicted.agent(), Loss::BacklogFull);
            self.recycle(evicted);
            return true;
        }
        if self.backlog.front().is_some_and(Record::is_orphan)
            && let Some(orphan) = self.backlog.pop()
        {
            self.recycle(orphan);
            return true;
        }
        false
    }

    /// Looks at a few more records, and moves those whose agent has gone to `orphans`.
    pub fn sweep(&mut self, orphans: &mut List<Record>) {
        const STEPS: usize = 32;
        for _ in 0..STEPS {
            for orphan in self.backlog.sweep().into_iter().flatten() {
                orphans.push_back(orphan);
            }
        }
    }

    /// Keeps a record for reuse, or frees it, or leaves it for `take_litter`.
    pub fn recycle(&mut self, mut record: Node<Record>) {
        if !record.is_light() {
            self.litter.push_back(record);
        } else {
            record.clear();
            self.release(record);
        }
    }

    /// Keeps for reuse, or frees, a record that holds no message: such as one that a send has not needed.
    #[inline(always)]
    pub fn release(&mut self, record: Node<Record>) {
        if self.spare.len() < MAX_SPARE_RECORDS && !self.closed {
            self.spare.push_back(record);
        } else {
            cold_path();
        }
    }

    pub fn has_litter(&self) -> bool {
        !self.litter.is_empty()
    }

    /// Returns the heavy records that are done with, to be freed at passive level.
    pub fn take_litter(&mut self) -> List<Record> {
        take(&mut self.litter)
    }

    /// Returns the spare records, to be freed outside the lock.
    pub fn take_spare(&mut self) -> List<Record> {
        take(&mut self.spare)
    }

    fn record_for(&mut self, source: &RecordRef<'_>) -> Result<Node<Record>, NoMemory> {
        let kind = source.info.kind;
        if kind != Kind::Capture {
            return self.blank_record(kind.priority());
        }
        let share = CAPTURED.charge(source.footprint(), Priority::Essential)?;
        let mut record = self.blank_record(kind.priority())?;
        record.set_share(share);
        Ok(record)
    }

    fn push(&mut self, record: Node<Record>) {
        if self.wants(record.agent()) {
            self.backlog.push(record);
        } else if !record.is_light() {
            // A light one is freed, so that a departed agent's sends leave no spare records behind.
            self.litter.push_back(record);
        }
    }

    #[inline(always)]
    fn blank_record(&mut self, priority: Priority) -> Result<Node<Record>, NoMemory> {
        match self.spare.pop_back() {
            Some(record) => Ok(record),
            None => Record::new(self.account, priority),
        }
    }
}
