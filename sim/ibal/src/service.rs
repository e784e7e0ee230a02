//! MAD services: one client's callbacks on one queue pair.

use std::collections::{BTreeMap, BTreeSet};

use winmad_ibal_sys as sys;
use winmad_sim_sched::Instant;

use crate::adapter::QpId;
use crate::element::Element;
use crate::objects::{Handle, Kind, Type};
use crate::receive::TransferKey;
use crate::rmpp::{Reassembly, ServiceType};
use crate::routing::Route;
use crate::send::SendId;
use crate::state::State;
use crate::{Error, Result};

pub(crate) type MadCallback =
    unsafe extern "win64" fn(service: Handle, context: usize, element: Element);

/// Where a service's MADs go. A send keeps a copy, because it can outlive the service.
#[derive(Clone, Copy)]
pub(crate) struct Callbacks {
    pub context: usize,
    pub send: MadCallback,
    pub receive: MadCallback,
}

pub(crate) struct Service {
    pub qp: QpId,
    pub pd: Handle,
    pub al: Handle,
    pub service_type: ServiceType,
    pub callbacks: Callbacks,
    pub number: u32,
    pub jitter: u32,
    pub claims: Vec<Route>,
    /// The sends that can be matched, by the client's half of the TID and then by age.
    pub sends: BTreeSet<(u32, SendId)>,
    /// Each partial message, and when it will have been idle for too long.
    pub transfers: BTreeMap<TransferKey, (Reassembly, Instant)>,
}

impl Service {
    pub fn oldest_send(&self, client_tid: u32) -> Option<SendId> {
        let &(tid, send) = self.sends.range((client_tid, SendId::default())..).next()?;
        (tid == client_tid).then_some(send)
    }
}

impl State {
    pub fn add_service(
        &mut self,
        qp_handle: Handle,
        service_type: ServiceType,
        callbacks: Callbacks,
        claims: Vec<Route>,
    ) -> Result<Handle> {
        let Kind::Qp(qp) = self.check(qp_handle, Type::Qp)?.kind else {
            unreachable!("its type was checked")
        };
        let [_, pd, _, al] = self.objects.lineage(qp_handle).collect::<Vec<_>>()[..] else {
            unreachable!("a QP is under a PD, a CA and an AL")
        };
        let routes = &mut self.adapters[qp].routes;
        if routes.conflicts(&claims) {
            return Err(Error::Status(sys::IB_INSUFFICIENT_MEMORY));
        }
        let service = Service {
            qp,
            pd,
            al,
            service_type,
            callbacks,
            number: routes.next_number(),
            jitter: winmad_sim_sched::random() as u32,
            claims: claims.clone(),
            sends: BTreeSet::new(),
            transfers: BTreeMap::new(),
        };
        let handle = self.objects.insert(
            Kind::Service(Box::new(service)),
            Some(qp_handle),
            Some(qp.adapter),
            0,
        );
        routes.add(handle, &claims);
        Ok(handle)
    }
}
