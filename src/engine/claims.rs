//! Which agent gets an unsolicited MAD.
//!
//! IBAL has one owner for each class, version and method, and knows no OUI. So the driver's
//! listeners own the methods there, and these claims decide among its agents.

use super::agents::Agent;
use super::packet::Packet;
use super::table::{Id, Key};
use super::{Engine, Host};
use winmad_abi::mad::{class, method};
use winmad_abi::register::Registration;

/// The most agents with methods in one class and version, since each unsolicited MAD may look at all.
pub const MAX_CLAIMS: usize = 256;
/// As in IBAL, method 0 goes to its latest claimant, and 127 to nobody.
const EXCLUSIVE_METHODS: u128 = u128::MAX >> 1 & !1;
const EVERY_VENDOR: u32 = 0;

/// What IBAL routes by, beside the method.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Family {
    pub class: u8,
    pub version: u8,
}

/// The unsolicited MADs that an agent asks for.
#[derive(Clone, Copy)]
pub struct Claim {
    pub family: Family,
    pub methods: u128,
    oui: u32,
}

/// Where an unsolicited MAD belongs.
pub(super) enum Claimant<'a, H: Host> {
    Agent(Id, &'a Agent<H>),
    /// This agent has claimed the method, but for another vendor.
    OtherVendor(Id),
    Nobody,
}

impl Family {
    pub fn new(class: u8, version: u8) -> Self {
        let class = match class {
            class::SUBNET_DIRECTED => class::SUBNET_LID_ROUTED,
            other => other,
        };
        Self { class, version }
    }

    fn key(self) -> Key {
        [self.class.into(), self.version.into(), 0]
    }
}

impl Claim {
    pub fn new(registration: &Registration) -> Self {
        Self {
            family: Family::new(registration.class, registration.version),
            methods: registration.methods.mask(),
            oui: if class::has_oui(registration.class) {
                let [a, b, c] = registration.oui;
                u32::from_be_bytes([0, a, b, c])
            } else {
                EVERY_VENDOR
            },
        }
    }

    /// The lowest method that the two cannot both have, on one port and QP.
    pub fn contested_method(&self, other: &Self) -> Option<u32> {
        let vendors_overlap = self.is_for(other.oui) || other.is_for(self.oui);
        let contested = self.methods & other.methods & EXCLUSIVE_METHODS;
        if self.family != other.family || !vendors_overlap || contested == 0 {
            return None;
        }
        Some(contested.trailing_zeros())
    }

    /// The methods that are not claimed, but with which the ACKs for the agent's responses come.
    pub fn ack_methods(&self) -> u128 {
        let if_claimed = |request: u8, ack: u8| (self.methods >> request & 1) << ack;
        let mut acks = 0;
        if class::standard_rmpp_header_size(self.family.class).is_some() {
            acks |= if_claimed(method::SET, method::GET);
        }
        if self.family.class == class::SUBNET_ADMIN {
            acks |= if_claimed(method::GET_TRACE_TABLE, method::GET_TABLE);
        }
        acks & !self.methods
    }

    #[inline(always)]
    fn has(&self, method: u8) -> bool {
        let word = if method < 64 {
            self.methods as u64
        } else {
            (self.methods >> 64) as u64
        };
        word >> (method % 64) & 1 == 1
    }

    #[inline(always)]
    fn is_for(&self, oui: u32) -> bool {
        self.oui == EVERY_VENDOR || self.oui == oui
    }
}

impl<H: Host> Engine<H> {
    /// The agents that have methods in a family, and their claims.
    pub fn claims(&self, family: Family) -> impl Iterator<Item = (&H::Agent, &Claim)> {
        let agents = self.agents.find(&family.key());
        agents.map(|(_, agent)| (&agent.handle, &agent.claim))
    }

    /// Starts giving an agent its unsolicited MADs. The caller has checked its claim against the
    /// family's others, of which there are fewer than [`MAX_CLAIMS`].
    pub fn claim(&mut self, id: Id) {
        if let Some(agent) = self.agents.get(id).filter(|agent| agent.claim.methods != 0) {
            self.agents.index(id, agent.claim.family.key());
        }
    }

    #[inline(always)]
    pub(super) fn claimant(&self, packet: &Packet) -> Claimant<'_, H> {
        let header = &packet.common;
        let family = Family::new(header.class, header.class_version);
        let method = header.method & !method::RESPONSE;
        let oui = u32::from_be_bytes(packet.oui_word()) & 0xFF_FFFF;
        let mut found = Claimant::Nobody;
        for (id, agent) in self.agents.find(&family.key()) {
            if !agent.claim.has(method) {
                continue;
            }
            if agent.claim.is_for(oui) {
                found = Claimant::Agent(id, agent);
                if method != 0 {
                    return found;
                }
            } else if matches!(found, Claimant::Nobody) {
                found = Claimant::OtherVendor(id);
            }
        }
        found
    }
}
