//! Random numbers that follow the seed when there is one.

use crate::scheduler;

/// A uniformly distributed number.
pub fn random() -> u64 {
    scheduler::current().map_or_else(|| fastrand::u64(..), |scheduler| scheduler.random())
}

/// A number in `0..bound`, or 0 if that is empty.
pub fn random_below(bound: usize) -> usize {
    ((u128::from(random()) * bound as u128) >> 64) as usize
}

/// True with the given probability.
pub fn chance(probability: f64) -> bool {
    probability > 0.0 && ((random() >> 11) as f64) < probability * (1u64 << 53) as f64
}
