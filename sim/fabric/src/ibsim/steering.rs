//! Receiving on the processor that sends, as a network stack steers a flow.
//!
//! A response meets all that its request left in the driver and in IBAL. On another processor,
//! fetching that takes longer than handling the packet.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

/// A move is dear, so the senders must have stayed on one processor for this many arrivals.
const PATIENCE: u32 = 16;

/// The processor from which an adapter last sent.
pub struct Sender(AtomicUsize);

/// Where the thread that receives is, and where the sender has been lately.
#[derive(Default)]
pub struct Follower {
    bound_to: Option<usize>,
    seen: usize,
    times_seen: u32,
}

impl Sender {
    const NONE: usize = usize::MAX;

    pub fn new() -> Self {
        Self(Self::NONE.into())
    }

    pub fn note_this_thread(&self) {
        self.0.store(sched_getcpu(), Relaxed);
    }
}

impl Follower {
    /// Binds this thread, and those that it starts, to the sender's processor if that has settled.
    pub fn follow(&mut self, sender: &Sender) {
        if let Some(processor) = self.next_move(sender.0.load(Relaxed)) {
            let mut set = CpuSet::new();
            set.set(processor);
            // If it is refused, only speed is lost.
            let _ = sched_setaffinity(None, &set);
        }
    }

    fn next_move(&mut self, sender: usize) -> Option<usize> {
        if sender >= CpuSet::MAX_CPU || self.bound_to == Some(sender) {
            self.times_seen = 0;
            return None;
        }
        if sender != self.seen {
            (self.seen, self.times_seen) = (sender, 0);
        }
        self.times_seen += 1;
        if self.times_seen < PATIENCE {
            return None;
        }
        self.bound_to = Some(sender);
        self.bound_to
    }
}

#[test]
fn it_moves_once_to_a_sender_that_settles_and_never_after_one_that_hops() {
    let mut follower = Follower::default();
    let mut moves = |senders: &[usize]| {
        let arrivals = senders.iter().cycle().take(100);
        Vec::from_iter(arrivals.filter_map(|&sender| follower.next_move(sender)))
    };
    assert_eq!(moves(&[Sender::NONE]), []);
    assert_eq!(moves(&[3]), [3]);
    assert_eq!(moves(&[3, 1, 1, 2]), []);
    assert_eq!(moves(&[1]), [1]);
}
