//! A MAD's header, decoded for one line of output.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use winmad_client::mad::{self, class};

use super::names::{self, CLASSES, METHODS};
use super::smp;
use super::{Hex, Route};

#[derive(Debug, Serialize)]
pub struct Summary {
    pub class: Hex<u8>,
    pub class_version: u8,
    pub method: Cow<'static, str>,
    pub attribute: Cow<'static, str>,
    pub modifier: u32,
    pub status: Hex<u16>,
    pub tid: Hex<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Route>,
    pub length: usize,
}

impl Summary {
    /// `message` may be only the start of one that has `length` bytes.
    pub fn new(message: &[u8], length: usize) -> Self {
        let header = mad::header_of(message);
        let is_directed = header.class == class::SUBNET_DIRECTED;
        Self {
            class: Hex(header.class),
            class_version: header.class_version,
            method: METHODS.show(header.method),
            attribute: names::attributes(header.class).show(header.attribute),
            modifier: header.modifier.get(),
            status: Hex(status(message)),
            tid: Hex(header.tid.get()),
            path: is_directed.then(|| smp::route(message)).flatten(),
            length,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = CLASSES.show(self.class.0);
        write!(f, "class {class} {}({})", self.method, self.attribute)?;
        if self.modifier != 0 {
            write!(f, " modifier {:#x}", self.modifier)?;
        }
        if let Some(path) = &self.path {
            write!(f, " path {path}")?;
        }
        write!(f, " tid {:#x}", self.tid.0)?;
        if self.length != mad::SIZE {
            write!(f, " {} bytes", self.length)?;
        }
        if self.status.0 != 0 {
            write!(f, ": {}", names::status(self.class.0, self.status.0))?;
        }
        Ok(())
    }
}

/// A message's status, without the direction bit of a directed route.
pub fn status(message: &[u8]) -> u16 {
    let header = mad::header_of(message);
    match header.class {
        class::SUBNET_DIRECTED => header.status.get() & !smp::RETURNING,
        _ => header.status.get(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_message_makes_one_line(mut message in vec(any::<u8>(), 2..300), directed: bool) {
            if directed {
                message[1] = class::SUBNET_DIRECTED;
            }
            let line = Summary::new(&message, message.len()).to_string();
            prop_assert!(line.starts_with("class ") && !line.contains(char::is_control));
        }
    }
}
