//! The fields of a subnet management packet that follow the common header.

use super::Route;

/// The status bit of a directed-route SMP on its way back.
pub const RETURNING: u16 = 0x8000;

const HOP_COUNT: usize = 7;
const M_KEY: usize = 24;
const ROUTE_LIDS: usize = 32;
/// Entry 0 of the initial path, at 128, is unused.
const FIRST_HOP: usize = 129;

pub fn set_m_key(smp: &mut [u8], key: u64) {
    smp[M_KEY..][..8].copy_from_slice(&key.to_be_bytes());
}

/// Directs an SMP all the way along `route`, with no part routed by LID.
pub fn set_route(smp: &mut [u8], route: &Route) {
    let hops = route.hops();
    smp[HOP_COUNT] = hops.len() as u8;
    smp[ROUTE_LIDS..][..4].fill(0xff);
    smp[FIRST_HOP..][..hops.len()].copy_from_slice(hops);
}

/// The initial path of a directed-route SMP, if it is a possible one.
pub fn route(smp: &[u8]) -> Option<Route> {
    let count = usize::from(*smp.get(HOP_COUNT)?);
    let hops = smp.get(FIRST_HOP..FIRST_HOP + count)?;
    hops.iter()
        .try_fold(Route::default(), |route, &port| route.then(port))
}
