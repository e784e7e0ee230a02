//! Turning captured messages into a file for Wireshark.

pub mod pcap;
mod segments;
