//! The driver's copy of a port's attributes, which sends and events rely on.

use crate::ibal::PortAttributes;
use crate::kernel::pool::{NoMemory, copy_prefix, try_concat};
use alloc::vec::Vec;
use winmad_abi::notice::EventKind;
use winmad_abi::{adapters::PortInfo, be};

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Changes: u8 {
        const STATE = 1;
        const LID = 2;
        const SM = 4;
        const PKEYS = 8;
        const GIDS = 16;
    }
}

const EVENTS: [(Changes, EventKind); 5] = [
    (Changes::STATE, EventKind::PORT_STATE),
    (Changes::LID, EventKind::PORT_LID),
    (Changes::SM, EventKind::PORT_SM),
    (Changes::PKEYS, EventKind::PORT_PKEYS),
    (Changes::GIDS, EventKind::PORT_GIDS),
];

pub struct Port {
    pub info: PortInfo,
    pub gids: Vec<[u8; 16]>,
    pub pkeys: Vec<be::U16>,
    unreported: Changes,
}

impl Port {
    pub fn new(attributes: &PortAttributes<'_>) -> Result<Self, NoMemory> {
        let (gids, pkeys) = (
            try_concat(&[attributes.gids])?,
            try_concat(&[attributes.pkeys])?,
        );
        Ok(Self {
            info: attributes.info,
            gids,
            pkeys,
            unreported: Changes::empty(),
        })
    }

    pub fn attributes(&self) -> PortAttributes<'_> {
        PortAttributes {
            info: self.info,
            gids: &self.gids,
            pkeys: &self.pkeys,
        }
    }

    /// IBAL reports changes that did not happen and omits some that did, so this compares.
    /// The tables' sizes are the hardware's, and stay as they are.
    pub fn update(&mut self, newer: &PortAttributes<'_>) {
        self.note_differences(newer);
        self.info = PortInfo {
            gid_count: self.info.gid_count,
            pkey_count: self.info.pkey_count,
            ..newer.info
        };
        copy_prefix(&mut self.gids, newer.gids);
        copy_prefix(&mut self.pkeys, newer.pkeys);
    }

    pub fn note_differences(&mut self, other: &PortAttributes<'_>) {
        let (ours, theirs, mut changes) = (&self.info, &other.info, Changes::empty());
        changes.set(Changes::STATE, ours.state != theirs.state);
        changes.set(
            Changes::LID,
            (ours.lid, ours.lmc) != (theirs.lid, theirs.lmc),
        );
        changes.set(
            Changes::SM,
            (ours.sm_lid, ours.sm_sl) != (theirs.sm_lid, theirs.sm_sl),
        );
        changes.set(Changes::PKEYS, self.pkeys != other.pkeys);
        changes.set(Changes::GIDS, self.gids != other.gids);
        self.unreported |= changes;
    }

    pub fn take_change(&mut self) -> Option<EventKind> {
        let &(change, kind) = EVENTS
            .iter()
            .find(|(change, _)| self.unreported.contains(*change))?;
        self.unreported -= change;
        Some(kind)
    }
}
