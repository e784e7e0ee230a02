//! The bounds on what other hosts can make the engine hold.

use super::assembly::WINDOW;
use super::table::{Id, Table};
use crate::kernel::pool::NoMemory;

/// Open transfers that nobody asked for, from one host and from all.
pub const MAX_TRANSFERS_OF_A_HOST: u32 = 64;
pub const MAX_TRANSFERS: u32 = 4096;
/// The segments that windows invite, from one host and from all. QP1 has 1,024 receive buffers.
const WINDOWS_OF_A_HOST: u32 = 2 * WINDOW;
const WINDOWS: u32 = 8 * WINDOW;

/// What some open transfers hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub transfers: u32,
    pub bytes: u64,
    /// Segments that a window has invited, and that have not come.
    pub invited: u32,
}

/// One host's requests, or its responses.
pub(super) struct Peer {
    usage: Usage,
    solicited: bool,
}

pub(super) struct Peers {
    pub table: Table<Peer>,
    unsolicited: Usage,
    invited: u32,
    pool_bytes: u64,
}

impl Usage {
    fn replace(&mut self, old: &Self, new: &Self) {
        self.transfers = self.transfers + new.transfers - old.transfers;
        self.bytes = self.bytes + new.bytes - old.bytes;
        self.invited = self.invited + new.invited - old.invited;
    }
}

impl Peers {
    pub fn new(pool_bytes: u64, seed: u64) -> Result<Self, NoMemory> {
        Ok(Self {
            table: Table::new(512, seed)?,
            unsolicited: Usage::default(),
            invited: 0,
            pool_bytes,
        })
    }

    /// Finds or adds a host. It goes again when a [`change`](Self::change) leaves it with no transfer.
    pub fn find(&mut self, host: u64, solicited: bool) -> Result<Id, NoMemory> {
        let key = [host, solicited.into(), 0];
        if let Some((id, _)) = self.table.find_first(&key) {
            return Ok(id);
        }
        let usage = Usage::default();
        let id = self.table.insert(Peer { usage, solicited })?;
        self.table.index(id, key);
        Ok(id)
    }

    /// Counts a transfer as holding `new`, in place of what it was `counted` as.
    pub fn change(&mut self, id: Id, counted: &mut Usage, new: Usage) {
        let Some(peer) = self.table.get_mut(id) else {
            return;
        };
        peer.usage.replace(counted, &new);
        if !peer.solicited {
            self.unsolicited.replace(counted, &new);
        }
        self.invited = self.invited + new.invited - counted.invited;
        *counted = new;
        if peer.usage.transfers == 0 {
            self.table.remove(id);
        }
    }

    /// Whether a host holds more than its share. The number of its responses is bounded by our requests.
    pub fn is_over_its_share(&self, id: Id) -> bool {
        match self.table.get(id) {
            Some(Peer { usage, solicited }) if *solicited => usage.bytes > self.pool_bytes / 2,
            Some(Peer { usage, .. }) => {
                usage.transfers > MAX_TRANSFERS_OF_A_HOST || usage.bytes > self.pool_bytes / 8
            }
            None => false,
        }
    }

    /// Whether all the transfers that nobody asked for hold too much.
    pub fn are_over_the_total(&self) -> bool {
        self.unsolicited.transfers > MAX_TRANSFERS || self.unsolicited.bytes > self.pool_bytes / 4
    }

    /// How many more segments a host's next window can invite. It is never 0, so no transfer stands still.
    pub fn window_for(&self, id: Id) -> u32 {
        let invited = self.table.get(id).map_or(0, |peer| peer.usage.invited);
        let of_the_host = WINDOWS_OF_A_HOST.saturating_sub(invited);
        let of_all = WINDOWS.saturating_sub(self.invited) / 4;
        of_the_host.min(of_all).clamp(1, WINDOW)
    }
}
