//! A cable's bad days.

use std::time::Duration;

use winmad_sim_sched::{chance, random_below};

/// The longest that a reordered packet is held back, beyond the delay of all packets.
const MAX_HOLD_MICROSECONDS: usize = 2_000;

/// What befalls each packet on its way to an adapter. The default is a perfect wire.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The probability that it is lost.
    pub loss: f64,
    /// The probability that it arrives twice.
    pub repeat: f64,
    /// The probability that it is held back for up to 2 ms, so that later ones overtake it.
    pub reorder: f64,
    /// How long every packet takes.
    pub delay: Duration,
}

impl Faults {
    /// Draws one packet's fate: how long each copy of it that arrives takes.
    pub(super) fn draw(self) -> impl Iterator<Item = Duration> {
        let happens = |probability| probability > 0.0 && chance(probability);
        let copies = if happens(self.loss) {
            0
        } else {
            1 + usize::from(happens(self.repeat))
        };
        (0..copies).map(move |_| {
            let hold = if happens(self.reorder) {
                1 + random_below(MAX_HOLD_MICROSECONDS)
            } else {
                0
            };
            self.delay + Duration::from_micros(hold as u64)
        })
    }
}
