//! One registration: a handle's use of a port's QP0 or QP1.

use crate::adapter::Adapter;
use crate::books::ledger::Loss;
use crate::books::message::{Fault, Outgoing, Tracking, oui_matches};
use crate::books::quota::{Charge, Priority};
use crate::books::record::{Kind, Label};
use crate::books::sends::Token;
use crate::capture;
use crate::client::Client;
use crate::driver::POOL;
use crate::ibal::{Arrival, Envelope, MadHandler, Service};
use crate::kernel::pool::{NoMemory, copy_prefix};
use crate::kernel::revocable::{Borrow, Revocable};
use crate::kernel::{process::ProcessId, shared::Shared};
use crate::roster::Refused;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use winmad_abi::adapters::{AdapterInfo, AdapterState};
use winmad_abi::agents::{AgentInfo, AgentState, Counters};
use winmad_abi::notice::Direction;
use winmad_abi::record::{Address, Header, MAX_TIMEOUT_MS, Status};
use winmad_abi::register::{Refusal, Registration};

/// An estimate of the pool that an agent takes, here and in IBAL.
const AGENT_COST: u64 = 4096;

pub struct Agent {
    pub id: u32,
    pub registration: Registration,
    pub process: ProcessId,
    pub client: Shared<Client>,
    pub adapter: Shared<Adapter>,
    /// Open while the agent can send. The adapter's roster opens and closes it.
    pub service: Revocable<Service>,
    /// The other counters are in the client's ledger, whose lock is not held as a send goes out.
    sent: AtomicU64,
    _charge: Charge,
}

impl Agent {
    /// Registers an agent for the current process, and returns its id.
    pub fn register(client: &Shared<Client>, registration: &Registration) -> Result<u32, Refused> {
        let adapter = find_adapter(client, registration)?;
        let id = client
            .inbox
            .with_ledger(|ledger| ledger.reserve_id())
            .map_err(|refusal| match refusal {
                Refusal::TOO_MANY_AGENTS => Refused::new(refusal, client.driver.limits.agents),
                _ => refusal.into(),
            })?;
        let agent = Self::new(id, client, adapter, registration)
            .inspect_err(|NoMemory| client.inbox.with_ledger(|ledger| ledger.release_id(id)))?;
        client
            .inbox
            .with_ledger(|ledger| ledger.join(id, agent.clone()));
        let added = agent.adapter.roster.lock().add(&agent);
        let confirm = |()| {
            client
                .inbox
                .with_ledger(|ledger| Ok(ledger.confirm(id, agent.clone())?))
        };
        added
            .and_then(confirm)
            .map(|()| id)
            .inspect_err(|_| agent.tear_down())
    }

    fn new(
        id: u32,
        client: &Shared<Client>,
        adapter: Shared<Adapter>,
        registration: &Registration,
    ) -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            id,
            registration: Registration {
                reserved: [0; _],
                ..*registration
            },
            process: ProcessId::current(),
            client: client.clone(),
            adapter,
            service: Revocable::empty(),
            sent: AtomicU64::new(0),
            _charge: POOL.charge(AGENT_COST, Priority::Normal)?,
        })
    }

    /// Returns whether the id was that of a live agent.
    pub fn deregister(client: &Client, id: u32) -> bool {
        client
            .inbox
            .with_ledger(|ledger| ledger.dismiss(id))
            .inspect(|agent| agent.tear_down())
            .is_some()
    }

    /// The id is freed last, so that nothing of this agent's can be taken for its successor's.
    fn tear_down(&self) {
        let inbox = &self.client.inbox;
        inbox.silence(self.id);
        self.adapter.roster.lock().remove(self);
        inbox.fail_sends(self.id, Status::CANCELLED);
        inbox.with_ledger(|ledger| ledger.release_id(self.id));
    }

    /// Hands a message to IBAL. `read_rest` copies out whatever follows its head.
    pub fn send(
        &self,
        send: &Outgoing,
        token: Token,
        read_rest: impl FnOnce(&mut [u8]),
    ) -> Result<Tracking, Fault> {
        let (tracking, header) = (send.check()?, &send.header);
        let service = self.service()?;
        let envelope = Envelope {
            address: &header.address,
            source_gid: self.check_indices(&header.address)?,
            timeout_ms: header.timeout.min(MAX_TIMEOUT_MS),
            retries: header.retries,
            token: (tracking == Tracking::Tracked).then_some(token),
        };
        let mut prepared = service.prepare(header.length).map_err(|_| Fault::NoRoom)?;
        read_rest(copy_prefix(prepared.message(), send.head()));
        self.sent.fetch_add(1, Relaxed);
        capture::observe(
            self,
            Direction::SENT,
            &header.address,
            prepared.message(),
            header.length,
        );
        prepared.send(&envelope).map_err(|error| {
            if error.is_shortage() {
                Fault::NoRoom
            } else {
                Fault::BadAddress
            }
        })?;
        Ok(tracking)
    }

    fn service(&self) -> Result<Borrow<'_, Service>, Fault> {
        if self.adapter.is_removed() {
            return Err(Fault::AdapterRemoved);
        }
        let revived = || {
            self.adapter
                .is_active()
                .then(|| self.adapter.roster.lock().revive(self))?;
            self.service.borrow()
        };
        self.service
            .borrow()
            .or_else(revived)
            .ok_or(Fault::AdapterDown)
    }

    /// Returns the source GID, if there is a GRH. IBAL would send garbage for a bad P_Key index.
    fn check_indices(&self, address: &Address) -> Result<Option<[u8; 16]>, Fault> {
        let uses_pkey_index = self.registration.qpn != 0 && address.pkey_index != 0;
        if !uses_pkey_index && address.grh_valid == 0 {
            return Ok(None);
        }
        let checked = self.adapter.with_port(self.registration.port, |port| {
            let gid = port.gids.get(usize::from(address.gid_index))?;
            (!uses_pkey_index || address.pkey_index < port.info.pkey_count).then_some(*gid)
        });
        checked
            .flatten()
            .map(|gid| (address.grh_valid != 0).then_some(gid))
            .ok_or(Fault::Malformed)
    }

    /// The address to which a reply should go.
    fn peer(&self, arrival: &Arrival<'_>) -> Address {
        let (source, sent_to) = arrival.source();
        let Some(sent_to) = sent_to else {
            return source;
        };
        let ours = self.adapter.with_port(self.registration.port, |port| {
            let index_of = |gid| u8::try_from(port.gids.iter().position(|ours| *ours == gid)?).ok();
            // A reply from this adapter's own firmware has the request's GRH, unswapped.
            let echoed = || Some((index_of(source.gid)?, sent_to));
            index_of(sent_to)
                .map(|index| (index, source.gid))
                .or_else(echoed)
        });
        ours.flatten().map_or(source, |(gid_index, gid)| Address {
            gid_index,
            gid,
            ..source
        })
    }

    pub fn info(&self, counters: Counters) -> AgentInfo {
        let state = if self.adapter.is_removed() {
            AgentState::REMOVED
        } else if self.service.is_open() {
            AgentState::ACTIVE
        } else if self.adapter.is_active() {
            AgentState::LOST
        } else {
            AgentState::SUSPENDED
        };
        AgentInfo {
            size: size_of::<AgentInfo>() as u32,
            state,
            process: self.process.0,
            handle: self.client.serial,
            id: self.id.into(),
            registration: self.registration,
            counters: Counters {
                sent: self.sent.load(Relaxed),
                ..counters
            },
        }
    }
}

impl MadHandler for Shared<Agent> {
    fn received(&self, arrival: &Arrival<'_>) {
        let (token, address) = (arrival.token(), self.peer(arrival));
        let header = Header {
            id: self.id.into(),
            address,
            status: Status(arrival.status()),
            ..Default::default()
        };
        let kind = if token.is_some() {
            Kind::Outcome
        } else {
            Kind::Unsolicited
        };
        let message = arrival.message(self.client.driver.limits.message_bytes);
        let (seen, length) = message.map_or_else(
            |length| (arrival.head().as_slice(), length),
            |all| (all, all.len() as u32),
        );
        capture::observe(self, Direction::RECEIVED, &address, seen, length);
        let message = match message {
            _ if token.is_none() && !oui_matches(&self.registration, arrival.head()) => {
                Err(Loss::OtherOui)
            }
            message => message.map_err(|_| Loss::TooLarge),
        };
        self.client.inbox.receive(
            Label {
                header,
                kind,
                agent: self.id,
                context: 0,
            },
            message,
            token,
        );
    }

    fn send_ended(&self, token: Token, failure: Option<Status>) {
        self.client.inbox.end_send(token, failure);
    }
}

/// Checks a registration in the order that the C driver does.
fn find_adapter(client: &Client, registration: &Registration) -> Result<Shared<Adapter>, Refused> {
    if registration.qpn.get() > 1 {
        return Err(Refusal::BAD_QP.into());
    }
    // A filter that is installed twice has the GUID twice.
    let mut refused = Refusal::NO_SUCH_ADAPTER.into();
    for adapter in client
        .driver
        .adapters
        .iter()
        .filter(|adapter| !adapter.is_removed())
    {
        let status = adapter.status.lock();
        let (AdapterInfo { guid, state, .. }, ports) = (status.info, status.ports.len());
        drop(status);
        match state {
            _ if guid != registration.guid || guid == 0 => {}
            AdapterState::ACTIVE if (1..=ports).contains(&registration.port.into()) => {
                return Ok(adapter);
            }
            AdapterState::ACTIVE => return Err(Refused::new(Refusal::NO_SUCH_PORT, ports as u32)),
            _ => refused = Refused::new(Refusal::ADAPTER_NOT_ACTIVE, state.0),
        }
    }
    Err(refused)
}
