//! What an agent asks of its handle's inbox.

use super::counters::{AgentCounters, Loss};
use super::record::{Kind, Payload, RecordInfo, RecordRef};
use super::{Admitted, Inbox, Outcome};
use crate::kernel::{list::List, pool::NoMemory, shared::Shared};
use crate::state::quota::Account;
use crate::state::send::{Outgoing, SendError};
use winmad_abi::agents::Counters;
use winmad_abi::record::{Address, Header, Status};

/// One agent's end of an inbox.
///
/// The calls that end a send or bring a message can complete requests, so hold no spin lock.
pub struct Recipient {
    inbox: Shared<Inbox>,
    counters: Shared<AgentCounters>,
}

impl Recipient {
    pub fn new(inbox: Shared<Inbox>, id: u32) -> Result<Self, NoMemory> {
        let counters = Shared::new(AgentCounters::new(id))?;
        Ok(Self { inbox, counters })
    }

    pub fn id(&self) -> u32 {
        self.counters.id()
    }

    /// The serial of the agent's handle.
    pub fn handle(&self) -> u32 {
        self.inbox.handle
    }

    /// Where the agent's memory is charged.
    pub fn account(&self) -> Account {
        self.inbox.account
    }

    pub fn counters(&self) -> Counters {
        self.counters.snapshot()
    }

    pub(super) fn shared_counters(&self) -> &Shared<AgentCounters> {
        &self.counters
    }

    /// Whether the agent has been deregistered, so that its records are discarded.
    pub fn is_closed(&self) -> bool {
        self.counters.is_closed()
    }

    pub fn count_sent(&self) {
        self.counters.count_sent();
    }

    /// Reserves a send's outcome, if the handle has room for it.
    #[inline(always)]
    pub fn admit(&self, send: &Outgoing) -> Result<Admitted, SendError> {
        self.inbox.state.lock().records.admit(send, &self.counters)
    }

    /// Ends a send with no record, as its write is about to fail.
    #[inline(always)]
    pub fn withdraw(&self, outcome: Outcome) {
        self.inbox
            .state
            .lock()
            .records
            .release(outcome.into_record());
    }

    /// Ends a send that has had no response. If it expected one, that is a timeout.
    #[inline(always)]
    pub fn end_send(&self, outcome: Outcome, failure: Option<Status>) {
        match failure {
            None if outcome.header().timeout == 0 => self.withdraw(outcome),
            _ => self.fail(outcome, failure.unwrap_or(Status::TIMEOUT)),
        }
    }

    #[cold]
    fn fail(&self, outcome: Outcome, cause: Status) {
        let mut state = self.inbox.state.lock();
        state.records.fail(outcome.into_record(), cause);
        self.inbox.nudge(state, None);
    }

    /// Delivers a message from `peer`. With an outcome, it is the response to that send.
    #[inline(always)]
    pub fn receive(
        &self,
        peer: &Address,
        status: Status,
        message: Payload<'_>,
        outcome: Option<Outcome>,
    ) {
        self.counters.count_received();
        let reserved = outcome.map(Outcome::into_record);
        let (kind, context) = match &reserved {
            Some(request) => (Kind::Outcome, request.info.context),
            None => (Kind::Unsolicited, 0),
        };
        let peer = match &reserved {
            Some(request) if peer.grh_valid != 0 => {
                &source_of_response(peer, &request.info.header.address)
            }
            _ => peer,
        };
        self.inbox.deliver(
            self.inbox.state.lock(),
            #[inline(always)]
            || {
                let header = Header {
                    id: self.id().into(),
                    address: *peer,
                    status,
                    ..Default::default()
                };
                let info = RecordInfo {
                    header,
                    kind,
                    context,
                };
                RecordRef::new(info, Some(&self.counters), message)
            },
            reserved,
        );
    }

    /// Counts a message that arrived and cannot be delivered. If it was a response, its send fails.
    #[cold]
    pub fn lose(&self, loss: Loss, outcome: Option<Outcome>) {
        self.counters.count_received();
        let reserved = outcome.map(Outcome::into_record);
        let mut state = self.inbox.state.lock();
        state
            .records
            .lose(Kind::Unsolicited, Some(&self.counters), loss, reserved);
        self.inbox.nudge(state, None);
    }

    /// Discards the agent's records, now and from now on. Needs passive level.
    pub fn close(&self) {
        let mut state = self.inbox.state.lock();
        self.counters.close();
        while self.counters.backlog() > 0 && !state.records.is_closed() {
            let mut orphans = List::default();
            state.records.sweep(&mut orphans);
            state.unlocked(|| drop(orphans));
        }
        // The spare records go too, since the handle may now stay idle.
        let spare = state.records.take_spare();
        // One of the agent's records may have been holding up the rest.
        self.inbox.pump(state, None);
        drop(spare);
    }
}

/// Between two of this port's own GIDs, only the request tells a firmware reply's GRH from a swapped one.
#[cold]
fn source_of_response(from: &Address, to: &Address) -> Address {
    let mut source = *from;
    if to.grh_valid != 0 && from.lid == to.lid {
        source.gid = to.gid;
        source.gid_index = to.gid_index;
    }
    source
}
