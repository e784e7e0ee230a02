//! The driver's bookkeeping and validation. None of it needs a kernel or takes a lock.

pub mod backlog;
pub mod ids;
pub mod ledger;
pub mod limits;
pub mod message;
pub mod quota;
pub mod record;
pub mod sends;

#[cfg(test)]
mod tests;
