//! Copies of the traffic, for handles that ask.
//!
//! A copy is an expendable record in the capturing handle's own inbox, so a slow capture fills
//! only its own backlog.

use crate::agent::Agent;
use crate::client::Client;
use crate::kernel::{shared::Shared, system};
use winmad_abi::notice::{Capture, CaptureTotals, Captured, Direction};
use winmad_abi::{NtStatus, record::Address};

/// Starts, changes or stops a handle's capture.
pub fn configure(client: &Shared<Client>, request: Capture) -> Result<CaptureTotals, NtStatus> {
    let filter = (request.query.flags & Capture::STOP == 0).then_some(request);
    if filter.is_some() {
        client.driver.capturing.insert(client)?;
    }
    *client.capture_filter.lock() = filter;
    let (totals, closed) = client
        .inbox
        .with_ledger(|ledger| (ledger.captures, ledger.is_closed()));
    // Cleanup may have run before the insertion.
    if filter.is_none() || closed {
        client.driver.capturing.remove(client);
    }
    Ok(totals)
}

/// `message` is all that there is to show of one whose size is `length`.
#[inline]
pub fn observe(agent: &Agent, direction: Direction, peer: &Address, message: &[u8], length: u32) {
    if !agent.client.driver.capturing.is_empty() {
        copy_to_captures(agent, direction, peer, message, length);
    }
}

#[cold]
fn copy_to_captures(
    agent: &Agent,
    direction: Direction,
    peer: &Address,
    message: &[u8],
    length: u32,
) {
    let registration = &agent.registration;
    let mut captured = Captured {
        size: size_of::<Captured>() as u32,
        length,
        time: system::now(),
        guid: registration.guid,
        process: agent.process.0,
        handle: agent.client.serial,
        id: agent.id,
        port: registration.port,
        qpn: registration.qpn.get() as u8,
        direction,
        ..Default::default()
    };
    agent.adapter.with_port(registration.port, |port| {
        captured.lid = port.info.lid;
        captured.pkey = port
            .pkeys
            .get(usize::from(peer.pkey_index))
            .copied()
            .unwrap_or_default();
        captured.gid = port
            .gids
            .get(usize::from(peer.gid_index))
            .copied()
            .unwrap_or_default();
    });
    let class = message.get(1).copied().unwrap_or_default();
    for client in agent.client.driver.capturing.iter() {
        let filter = *client.capture_filter.lock();
        if let Some(filter) = filter.filter(|filter| selects(filter, &captured, class)) {
            let kept = message
                .get(..filter.snap_length as usize)
                .filter(|kept| !kept.is_empty());
            client
                .inbox
                .capture(peer, captured, kept.unwrap_or(message));
        }
    }
}

fn selects(filter: &Capture, message: &Captured, class: u8) -> bool {
    (filter.guid == 0 || filter.guid == message.guid)
        && (filter.port == 0 || filter.port == message.port)
        && (filter.classes == [0; 32]
            || filter.classes[usize::from(class >> 3)] >> (class & 7) & 1 == 1)
}
