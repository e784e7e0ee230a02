//! One adapter's device stack below the filter: `ibbus` and the adapter's own driver.

use std::sync::Arc;

use winmad_ibal_sys as sys;
use winmad_sim_fabric::Hca;
use winmad_sim_nt::{InterfaceQuery, LowerDriver, NtStatus, PowerDown, PowerUp};

use crate::adapter::{Adapter, Health};
use crate::engine::{Context, Interrupts, Model};
use crate::objects::Type;
use crate::send::Work;
use crate::state::{Effect, Effects, State};
use crate::{Ibal, Misuse, tables};

/// How many sends of a queue are taken to be in the hardware, rather than waiting in IBAL.
const POSTED_SENDS: usize = 128;

/// What kind of ports an adapter has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ports {
    /// Those of the wire.
    #[default]
    InfiniBand,
    /// Those of the wire, listed as RoCE. They refuse a send without a GRH.
    Roce,
    /// Plain Ethernet: there is no verbs interface, and AL's `ca_guid` is 0.
    EthernetOnly,
    /// Both interfaces answer, and `query_ca` lists no port.
    None,
}

/// What a stack offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackOptions {
    /// The AL interface's version. Up to 12 it has the GUID of 2008. Only 19 can be called.
    pub al_version: u16,
    /// The verbs interface's version. Only 0x0207 can be called.
    pub verbs_version: u16,
    /// Its ports.
    pub ports: Ports,
    /// Whether sends that a dead adapter had posted are called back after AL is released, or never.
    pub late_callbacks: bool,
}

impl Default for StackOptions {
    fn default() -> Self {
        Self {
            al_version: sys::AL_INTERFACE_VERSION,
            verbs_version: sys::RDMA_INTERFACE_VERBS_VERSION,
            ports: Ports::default(),
            late_callbacks: false,
        }
    }
}

/// The drivers below a filter on one adapter, from its arrival to its removal.
pub struct Stack {
    model: Arc<Model>,
    adapter: usize,
}

impl Ibal {
    /// A stack for an adapter that has just been plugged in.
    pub fn add_stack(&self, hca: Arc<dyn Hca>, options: StackOptions) -> Arc<Stack> {
        let adapter = Adapter::new(hca, options);
        let adapters = &mut self.0.state.lock().adapters.0;
        adapters.push(adapter);
        Arc::new(Stack {
            model: self.0.clone(),
            adapter: adapters.len() - 1,
        })
    }
}

impl Stack {
    /// Makes sends queue, neither transmitted nor completed, until [`Self::resume`].
    pub fn stall(&self) {
        self.with(|adapter| adapter.health = Health::Stalled);
    }

    /// Ends a stall.
    pub fn resume(&self) {
        self.model.change(Context::Dpc, |state, effects| {
            state.adapters.0[self.adapter].health = Health::Working;
            for qp in state.adapters.qps(self.adapter) {
                if state.adapters[qp].sends.claim() {
                    effects.push(Effect::Transmit(qp));
                }
            }
        });
    }

    /// Makes the next `count` transmit completions errors. Their packets still go out.
    pub fn fail_transmits(&self, count: usize) {
        self.with(|adapter| adapter.failing_transmits = count);
    }

    fn with<R>(&self, change: impl FnOnce(&mut Adapter) -> R) -> R {
        change(&mut self.model.state.lock().adapters.0[self.adapter])
    }
}

impl LowerDriver for Stack {
    unsafe fn query_interface(&self, query: &InterfaceQuery) -> NtStatus {
        // SAFETY: the caller's promise about the query's buffer.
        self.with(|adapter| unsafe { tables::query(self.adapter, adapter, query) })
    }

    fn power_up(&self, _: PowerUp) {
        let (model, index) = (&self.model, self.adapter);
        let (hca, port_count) =
            self.with(|adapter| (adapter.hca.clone(), adapter.ports.len() as u8));
        hca.attach(Arc::new(Interrupts {
            model: model.this.clone(),
            adapter: index,
        }));
        (1..=port_count).for_each(|port| model.read_port(index, port));
        self.with(|adapter| {
            adapter.has_started = true;
            adapter.is_registered = adapter.ca_guid() != 0;
        });
        model.pnp.run(move |model| model.announce_arrival(index));
    }

    fn power_down(&self, _: PowerDown) {
        let (model, index) = (&self.model, self.adapter);
        if !model.wait_patiently(|state| state.adapters.0[index].al_references > 0) {
            let message = "the AL interface is still referenced as its adapter stops, so ibbus waits for ever";
            model.report(Misuse::EndlessWait, message.into());
        }
        let had_stuck_sends =
            model.change(Context::Dpc, |state, effects| state.flush(index, effects));
        model.change(Context::System, |state, effects| {
            state.deregister(index, had_stuck_sends, effects)
        });
        model.pnp.run(move |model| model.announce_departure(index));
        self.with(|adapter| adapter.hca.clone()).detach();
    }

    fn unplug(&self) {
        self.with(|adapter| adapter.health = Health::Dead);
    }

    fn remove(&self) {
        self.with(|adapter| adapter.is_removed = true);
    }
}

impl State {
    /// Stops the adapter's queues, and says whether it died with clients' sends in them.
    fn flush(&mut self, index: usize, effects: &mut Effects) -> bool {
        let adapter = &mut self.adapters.0[index];
        adapter.is_registered = false;
        let is_dead = adapter.health == Health::Dead;
        let called_back = if adapter.options.late_callbacks {
            POSTED_SENDS
        } else {
            0
        };
        let had_stuck_sends = is_dead && self.sends.values().any(|send| send.qp.adapter == index);
        for qp in self.adapters.qps(index) {
            self.adapters[qp].arrivals.take_all();
            for work in self.adapters[qp]
                .sends
                .take_all()
                .into_iter()
                .take(called_back)
            {
                if let Work::Client(send) = work {
                    self.finish(send, sys::IB_WCS_WR_FLUSHED_ERR, effects);
                }
            }
        }
        had_stuck_sends
    }

    /// Destroys what clients have left on the adapter. Only stuck sends excuse leaving anything.
    fn deregister(&mut self, index: usize, is_excused: bool, effects: &mut Effects) {
        let sends: Vec<_> = self
            .sends
            .iter()
            .filter(|(_, send)| send.qp.adapter == index)
            .map(|(&id, _)| id)
            .collect();
        sends.into_iter().for_each(|send| self.discard(send));
        let root_type = if is_excused { Type::Al } else { Type::Ca };
        let left = self
            .objects
            .iter()
            .filter(|(_, object)| object.adapter == Some(index) && object.type_() == root_type);
        let left: Vec<_> = left.map(|(handle, _)| handle).collect();
        let has_registration = |&root| {
            self.objects
                .subtree(root)
                .iter()
                .any(|(_, object)| object.type_() == Type::Pnp && !object.is_dying)
        };
        let leak = match is_excused {
            true if left.iter().any(has_registration) => Some("port events are still registered"),
            false if !left.is_empty() => Some("a CA handle is still open"),
            _ => None,
        };
        effects.extend(
            leak.map(|leak| Effect::Report(Misuse::Leak, format!("{leak} as its adapter stops"))),
        );
        left.into_iter().for_each(|root| self.remove_subtree(root));
        if is_excused {
            self.free_orphans();
        }
    }
}
