//! Packets that never leave the port.
//!
//! IBAL gives an SMInfo to a subnet manager on the same port, and any other to the firmware. If
//! nobody takes an SMInfo, IBAL loses the element that it made for it, and the adapter's removal then
//! stops the machine. So such a packet is withheld.

use super::claims::Claimant;
use super::gate::Withheld;
use super::packet::{self, Packet};
use super::route::{self, Route};
use super::table::Id;
use super::{Engine, Host};
use winmad_abi::mad::{MadHeader, class};
use winmad_abi::record::Address;

const SM_INFO: u16 = 0x20;

/// Whether IBAL would give this packet to a subnet manager, if it is local.
#[inline]
pub fn is_sm_info(packet: &Packet) -> bool {
    packet.common.attribute == SM_INFO
        && match packet.common.class {
            class::SUBNET_LID_ROUTED => true,
            class::SUBNET_DIRECTED => route::ends_where_it_starts(packet),
            _ => false,
        }
}

impl<H: Host> Engine<H> {
    /// Whether an SMInfo is a local request that only another client of IBAL could take.
    pub fn needs_foreign_manager(&self, sm_info: &Packet, to: &Address) -> bool {
        !sm_info.common.is_response()
            && Route::of(sm_info, to, &self.port) == Route::Local
            && !matches!(self.claimant(sm_info), Claimant::Agent(..))
    }

    /// Checks a departing local packet, and returns whether the firmware may reply to it.
    #[inline(never)]
    pub(super) fn prepare_local(&self, id: Id, packet: &Packet) -> Result<bool, Withheld> {
        let is_response = packet.common.is_response();
        let Some(send) = self.sends.get(id).filter(|_| is_sm_info(packet)) else {
            return Ok(!is_response);
        };
        // The one local response is a TrapRepress, which IBAL routes by a TID that may name nobody.
        if is_response
            || !send.has_foreign_manager && self.needs_foreign_manager(packet, &send.address)
        {
            return Err(Withheld::NoReceiver);
        }
        Ok(false)
    }

    /// Lets the reply to a closed agent's local request open the gate, as it would have before.
    #[cold]
    pub(super) fn receive_for_closed(&mut self, agent: Id, reply: &MadHeader, source: &Address) {
        if let Some(mode) = self.agents.get(agent).map(|agent| agent.info.mode)
            && let key = packet::request_key(agent, mode, reply)
            && let Some(id) = self.waiting_request(mode, &key, source)
            && let Some(send) = self.sends.get_mut(id).filter(|send| send.outcome.is_none())
        {
            self.gate.let_out_if_answered(send);
            self.end(id);
        }
    }
}
