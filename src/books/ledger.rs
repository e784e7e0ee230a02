//! Everything that one handle owns and is owed: its agents, its sends and its backlog.
//!
//! A send reserves the record that would report its failure, so reporting it cannot fail. That
//! record leaves [`Sends`] exactly once, which is what gives each send exactly one outcome.

use super::backlog::Backlog;
use super::ids::Ids;
use super::limits::Limits;
use super::message::{Fault, Outgoing};
use super::quota::{Charge, Priority, Quota};
use super::record::{Kind, Label, Parcel, Record};
use super::sends::{Sends, Token};
use crate::kernel::list::{List, Node};
use crate::kernel::pool::NoMemory;
use winmad_abi::notice::CaptureTotals;
use winmad_abi::record::Status;
use winmad_abi::register::Refusal;
use winmad_abi::{NtStatus, agents::Counters, ioctl::Options, mad};

/// Records kept for reuse, so that steady traffic allocates nothing.
const MAX_SPARE_RECORDS: usize = 1024;
/// An estimate of what IBAL allocates for a send, beyond the message.
const IBAL_SEND_OVERHEAD: u64 = 512;

/// An id, from the start of its registration to the end of its teardown.
struct Seat<A> {
    phase: Phase<A>,
    counters: Counters,
}

enum Phase<A> {
    Reserved,
    /// It can already get MADs and answer them, but only its registration may undo it.
    Joining(A),
    Live(A),
    /// Whatever still arrives for it is discarded.
    Leaving,
}

struct PendingSend {
    failure: Node<Record>,
    length: u32,
    _charge: Charge,
}

/// Why something that arrived was not queued.
#[derive(Clone, Copy)]
pub enum Loss {
    BacklogFull,
    NoMemory,
    OtherOui,
    TooLarge,
    Late,
}

/// `A` is a reference to an agent.
pub struct Ledger<A> {
    pub options: Options,
    pub captures: CaptureTotals,
    seats: Ids<Seat<A>>,
    sends: Sends<PendingSend>,
    send_bytes: u64,
    backlog: Backlog,
    spare: List<Record>,
    closed: bool,
    limits: Limits,
    pool: &'static Quota,
}

/// Agents.
impl<A: Clone> Ledger<A> {
    pub fn new(limits: Limits, pool: &'static Quota) -> Self {
        Self {
            options: Options::empty(),
            captures: CaptureTotals::default(),
            seats: Ids::default(),
            sends: Sends::default(),
            send_bytes: 0,
            backlog: Backlog::default(),
            spare: List::default(),
            closed: false,
            limits,
            pool,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Refuses everything from now on. Returns the records, to be freed outside the lock.
    pub fn close(&mut self) -> (Backlog, List<Record>) {
        self.closed = true;
        (
            core::mem::take(&mut self.backlog),
            core::mem::take(&mut self.spare),
        )
    }

    pub fn reserve_id(&mut self) -> Result<u32, Refusal> {
        if self.seats.live() >= self.limits.agents {
            return Err(Refusal::TOO_MANY_AGENTS);
        }
        let seat = Seat {
            phase: Phase::Reserved,
            counters: Counters::default(),
        };
        self.seats
            .insert(seat)
            .map_err(|NoMemory| Refusal::NO_MEMORY)
    }

    pub fn join(&mut self, id: u32, agent: A) {
        self.set_phase(id, Phase::Joining(agent));
    }

    /// Ends a registration. If the handle closed meanwhile, this fails and the caller undoes it.
    pub fn confirm(&mut self, id: u32, agent: A) -> Result<(), Refusal> {
        if self.closed {
            return Err(Refusal::HANDLE_CLOSED);
        }
        self.set_phase(id, Phase::Live(agent));
        Ok(())
    }

    /// Starts a deregistration. Only one caller gets the agent.
    pub fn dismiss(&mut self, id: u32) -> Option<A> {
        let Phase::Live(agent) = &self.seats.get(id)?.phase else {
            return None;
        };
        let agent = agent.clone();
        self.set_phase(id, Phase::Leaving);
        Some(agent)
    }

    /// Discards an agent's records, and any that come later. Returns them, to be freed outside the lock.
    pub fn silence(&mut self, id: u32) -> List<Record> {
        self.set_phase(id, Phase::Leaving);
        match self.counters(id) {
            Some(counters) if counters.backlog > 0 => self.backlog.purge(id),
            _ => List::default(),
        }
    }

    /// For when the agent is silenced, and has no sends and no callbacks left.
    pub fn release_id(&mut self, id: u32) {
        self.seats.remove(id);
    }

    /// The first live agent whose id is above `id`.
    pub fn agent_after(&self, id: u32) -> Option<(A, Counters)> {
        self.seats.after(id).find_map(|seat| match &seat.phase {
            Phase::Live(agent) => Some((agent.clone(), seat.counters)),
            _ => None,
        })
    }

    pub fn counters(&mut self, id: u32) -> Option<&mut Counters> {
        self.seats.get_mut(id).map(|seat| &mut seat.counters)
    }

    fn agent(&self, id: u64) -> Option<(u32, &A)> {
        let id = id.try_into().ok()?;
        match &self.seats.get(id)?.phase {
            Phase::Joining(agent) | Phase::Live(agent) => Some((id, agent)),
            Phase::Reserved | Phase::Leaving => None,
        }
    }

    fn set_phase(&mut self, id: u32, phase: Phase<A>) {
        if let Some(seat) = self.seats.get_mut(id) {
            seat.phase = phase;
        }
    }

    fn count(&mut self, id: u32, change: impl FnOnce(&mut Counters)) {
        if let Some(counters) = self.counters(id) {
            change(counters);
        }
    }
}

/// Sends.
impl<A: Clone> Ledger<A> {
    /// Takes responsibility for a send's outcome.
    pub fn admit(&mut self, send: &Outgoing) -> Result<(Token, A), Fault> {
        let (id, agent) = self
            .agent(send.header.id)
            .filter(|_| !self.closed)
            .ok_or(Fault::UnknownAgent)?;
        let (agent, length, limits) = (agent.clone(), send.header.length, &self.limits);
        if length > limits.message_bytes
            || self.sends.outstanding() >= limits.sends
            || self.send_bytes + u64::from(length) > limits.send_bytes
            || self.backlog.is_clogged(limits)
        {
            return Err(Fault::NoRoom);
        }
        let token = self.track(send, id).map_err(|NoMemory| Fault::NoRoom)?;
        self.send_bytes += u64::from(length);
        self.count(id, |counters| counters.outstanding += 1);
        Ok((token, agent))
    }

    fn track(&mut self, send: &Outgoing, id: u32) -> Result<Token, NoMemory> {
        let length = send.header.length;
        let charge = self.pool.charge(
            u64::from(length).max(mad::SIZE as u64) + IBAL_SEND_OVERHEAD,
            Priority::Normal,
        )?;
        let failure = self.failure_record(send, id)?;
        self.sends.insert(PendingSend {
            failure,
            length,
            _charge: charge,
        })
    }

    /// Reports the failure of a send that was not admitted.
    pub fn reject(&mut self, send: &Outgoing, cause: Status) -> Result<(), NtStatus> {
        if self.closed {
            return Err(NtStatus::FILE_CLOSED);
        }
        if self.backlog.is_clogged(&self.limits) {
            return Err(NtStatus::QUOTA_EXCEEDED);
        }
        let id = self.agent(send.header.id).map_or(0, |(id, _)| id);
        let record = self.failure_record(send, id)?;
        self.fail(record, cause);
        Ok(())
    }

    /// Ends a send, and gives its failure record to the first caller only.
    pub fn settle(&mut self, token: Token) -> Option<Node<Record>> {
        let PendingSend {
            failure, length, ..
        } = self.sends.take(token)?;
        self.send_bytes -= u64::from(length);
        self.count(failure.label.agent, |counters| counters.outstanding -= 1);
        Some(failure)
    }

    /// Queues a failure record.
    pub fn fail(&mut self, mut record: Node<Record>, cause: Status) {
        self.count(record.label.agent, |counters| match cause {
            Status::TIMEOUT => counters.timed_out += 1,
            _ => counters.failed += 1,
        });
        record.label.header.status = if self.options.contains(Options::EXACT_STATUS) {
            cause
        } else {
            Status::TIMEOUT
        };
        self.enqueue(record);
    }

    /// An agent's next outstanding send.
    pub fn send_after(&mut self, previous: Option<Token>, id: u32) -> Option<Token> {
        self.counters(id)
            .filter(|counters| counters.outstanding > 0)?;
        self.sends
            .find(previous, |send| send.failure.label.agent == id)
    }

    fn failure_record(&mut self, send: &Outgoing, agent: u32) -> Result<Node<Record>, NoMemory> {
        let label = Label {
            header: send.header,
            kind: Kind::Outcome,
            agent,
            context: send.context,
        };
        let mut record = self.blank_record(Priority::Essential)?;
        record.fill(&Parcel::new(label, [send.head(), &[]]), None);
        Ok(record)
    }
}

/// Records.
impl<A: Clone> Ledger<A> {
    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// Whether there is still anyone to read it.
    pub fn wants(&self, label: &Label) -> bool {
        !self.closed && (label.agent == 0 || self.agent(label.agent.into()).is_some())
    }

    pub fn has_room(&self, label: &Label) -> bool {
        self.backlog.has_room(label, &self.limits)
    }

    pub fn blank_record(&mut self, priority: Priority) -> Result<Node<Record>, NoMemory> {
        self.spare
            .pop_back()
            .map_or_else(|| Record::new(self.pool, priority), Ok)
    }

    pub fn recycle(&mut self, mut record: Node<Record>) {
        if self.spare.len() < MAX_SPARE_RECORDS && !self.closed {
            record.take_large();
            self.spare.push_back(record);
        }
    }

    /// For a record that the backlog has room for.
    pub fn enqueue(&mut self, record: Node<Record>) {
        if !self.wants(&record.label) {
            return self.recycle(record);
        }
        self.count(record.label.agent, |counters| {
            counters.backlog += 1;
            counters.backlog_peak = counters.backlog_peak.max(counters.backlog);
        });
        self.backlog.push(record);
        while let Some(evicted) = self.backlog.evict(&self.limits) {
            self.count(evicted.label.agent, |counters| counters.backlog -= 1);
            self.count_loss(&evicted.label, Loss::BacklogFull);
            self.recycle(evicted);
        }
    }

    pub fn dequeue(&mut self) -> Option<Node<Record>> {
        let record = self.backlog.pop()?;
        self.count(record.label.agent, |counters| counters.backlog -= 1);
        Some(record)
    }

    pub fn count_loss(&mut self, label: &Label, loss: Loss) {
        self.captures.lost += u64::from(label.kind == Kind::Capture);
        self.count(label.agent, |counters| {
            *match loss {
                Loss::BacklogFull => &mut counters.dropped_backlog_full,
                Loss::NoMemory => &mut counters.dropped_no_memory,
                Loss::OtherOui => &mut counters.dropped_other_oui,
                Loss::TooLarge => &mut counters.dropped_too_large,
                Loss::Late => &mut counters.dropped_late,
            } += 1;
        });
    }
}
