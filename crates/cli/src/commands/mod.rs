//! One file for each command: its options, its examples and what it does.

pub mod agents;
pub mod bench;
pub mod capture;
pub mod discover;
pub mod doctor;
pub mod list;
mod message;
pub mod query;
pub mod register;
pub mod sa;
pub mod send;
pub mod watch;
