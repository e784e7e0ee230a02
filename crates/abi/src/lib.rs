//! What programs and the WinMad driver say to each other.
#![no_std]
