//! Records on their way to a handle's reader: the backlog, waiting reads, rings and captures.

pub mod backlog;
pub mod counters;
pub mod record;
pub mod records;

pub use counters::Loss;
pub use record::Payload;
pub use records::{Admitted, Outcome, SendCharge};

#[cfg(windows)]
mod capture;
#[cfg(windows)]
mod delivery;
#[cfg(windows)]
mod events;
#[cfg(windows)]
mod readers;
#[cfg(windows)]
mod receive_ring;
#[cfg(windows)]
mod recipient;
#[cfg(windows)]
mod requests;
#[cfg(windows)]
mod rings;

#[cfg(windows)]
pub use {
    capture::Captures,
    delivery::Inbox,
    events::{Events, RemovalReserve},
    recipient::Recipient,
    rings::Rings,
};

#[cfg(test)]
mod tests;
