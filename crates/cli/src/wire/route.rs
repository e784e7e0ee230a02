//! Directed routes.

use std::fmt;

use serde::{Serialize, Serializer};

/// The ports by which an SMP leaves each node on its way. The empty route names the local node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route(Vec<u8>);

impl Route {
    pub const MAX_HOPS: usize = 63;

    pub fn hops(&self) -> &[u8] {
        &self.0
    }

    /// This route and one hop more, if an SMP has room for it.
    pub fn then(&self, port: u8) -> Option<Self> {
        (self.0.len() < Self::MAX_HOPS).then(|| Self([&self.0[..], &[port]].concat()))
    }
}

/// As the diagnostics write it, with the local node first: `0,1,7`.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        self.0.iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

impl Serialize for Route {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
