//! The state, width and speed of a link.

use std::fmt;

use serde::{Serialize, Serializer};

/// Defines a field whose values have names. An unknown value shows as `?` and its number.
macro_rules! named_field {
    ($(#[$doc:meta])* $name:ident { $($value:literal => $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u8);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.pad($text),)*
                    other => f.pad(&format!("?{other}")),
                }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

named_field! {
    /// A port's logical state.
    State { 1 => "Down", 2 => "Init", 3 => "Armed", 4 => "Active", 5 => "ActiveDefer" }
}

named_field! {
    /// A port's physical state.
    PhysicalState {
        1 => "Sleep", 2 => "Polling", 3 => "Disabled", 4 => "Training", 5 => "LinkUp",
        6 => "ErrorRecovery", 7 => "PhyTest",
    }
}

named_field! {
    /// The number of lanes, in PortInfo's encoding.
    Width { 1 => "1x", 2 => "4x", 4 => "8x", 8 => "12x", 16 => "2x" }
}

named_field! {
    /// The speed of a lane: PortInfo's basic speed in the low half, or its extended one in
    /// the high.
    Speed {
        0x01 => "SDR", 0x02 => "DDR", 0x04 => "QDR", 0x08 => "FDR10",
        0x10 => "FDR", 0x20 => "EDR", 0x40 => "HDR", 0x80 => "NDR",
    }
}

impl State {
    pub const ACTIVE: Self = Self(4);

    /// Whether SMPs can cross the link.
    pub fn has_link(self) -> bool {
        self.0 >= 2
    }
}

impl Speed {
    pub const QDR: Self = Self(0x04);
    pub const FDR10: Self = Self(0x08);
}

/// The bytes of an encoded MTU.
pub fn mtu_bytes(code: u8) -> Option<u16> {
    (1..=5).contains(&code).then(|| 128 << code)
}
