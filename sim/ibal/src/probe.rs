//! What a test can see of IBAL.

use winmad_sim_fabric::{Grh, MAD_SIZE, Mad};

use crate::Ibal;
use crate::element::Element;
use crate::objects::Type;

/// What clients hold at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Handles of every type.
    pub objects: usize,
    /// MAD services.
    pub services: usize,
    /// Elements that have not been put, whoever owns them.
    pub elements: usize,
    /// Sends that have not ended.
    pub sends: usize,
    /// References to either interface of any adapter.
    pub references: usize,
}

/// An element as `send_mad` accepted it. Not all of this shows on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submitted {
    /// The first 256 bytes of its buffer.
    pub mad: Mad,
    /// Its GRH, if that was valid.
    pub grh: Option<Grh>,
    /// Its `timeout_ms`.
    pub timeout_ms: u32,
}

#[derive(Default)]
pub(crate) struct Probe {
    submitted: Option<Vec<Submitted>>,
}

impl Probe {
    pub fn note_send(&mut self, mut element: Element) {
        if let Some(submitted) = &mut self.submitted {
            submitted.push(Submitted {
                mad: *element
                    .buffer()
                    .first_chunk::<MAD_SIZE>()
                    .expect("no buffer is shorter"),
                grh: element.peer().address.grh,
                timeout_ms: element.fields().timeout_ms,
            });
        }
    }
}

impl Ibal {
    /// Counts what clients hold.
    pub fn census(&self) -> Census {
        let state = self.0.state.lock();
        Census {
            objects: state.objects.iter().count(),
            services: state
                .objects
                .iter()
                .filter(|(_, object)| object.type_() == Type::Service)
                .count(),
            elements: state.pool.len(),
            sends: state.sends.len(),
            references: state
                .adapters
                .0
                .iter()
                .map(|adapter| adapter.al_references + adapter.verbs_references)
                .sum(),
        }
    }

    /// Runs `action`, and returns the sends that were accepted meanwhile.
    pub fn submitted_during(&self, action: impl FnOnce()) -> Vec<Submitted> {
        self.0.state.lock().probe.submitted = Some(Vec::new());
        action();
        self.0
            .state
            .lock()
            .probe
            .submitted
            .take()
            .unwrap_or_default()
    }
}
