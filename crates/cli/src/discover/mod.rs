//! Mapping a fabric with directed-route SMPs, many at a time.

mod fabric;
pub mod formats;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashMap;

use anyhow::Result;
use winmad_client::{Record, Ring, Status};

pub use self::fabric::Fabric;
use self::walk::{Answer, Query, Walk};
use crate::requester::{self, Destination, Requester};
use crate::wire::summary;

/// How many SMPs are outstanding unless the user says otherwise.
pub const WINDOW: usize = 64;

/// Maps the fabric with up to `window` SMPs outstanding. `show` is given the nodes and
/// links so far.
pub fn explore(
    requester: &mut Requester,
    window: usize,
    mut show: impl FnMut(usize, usize),
) -> Result<Fabric> {
    let ring = Ring::new(&requester.device)?;
    let mut walk = Walk::new();
    let mut outstanding: HashMap<u64, Query> = HashMap::new();
    let mut context = 0;
    loop {
        while outstanding.len() < window
            && let Some(query) = walk.next_query()
        {
            context += 1;
            let to = Destination::Path(query.route.clone());
            let request = requester.smp(query.attribute, query.modifier, &to)?;
            ring.queue(&request.with_context(context))?;
            outstanding.insert(context, query);
        }
        if outstanding.is_empty() {
            match walk.start_another_round() {
                true => continue,
                false => return Ok(walk.finish()),
            }
        }

        // Waking for a part of the window saves requests, and the rest keeps the fabric busy.
        ring.wait(outstanding.len().div_ceil(2) as u32, None)?;
        while let Some(record) = ring.try_receive()? {
            let (message, is_response) = match record {
                Record::Mad(response) => (response, true),
                Record::Failed(failure) if failure.status == Status::ADAPTER_GONE => {
                    return Err(requester.explain(&failure));
                }
                Record::Failed(failure) => (failure.message, false),
                _ => continue,
            };
            let Some(query) = outstanding.remove(&message.context) else {
                continue;
            };
            let data = requester::attribute(&message).filter(|_| is_response);
            let answer = match (&data, summary::status(&message.data)) {
                (Some(data), 0) => Answer::Data(data),
                (Some(_), status) => Answer::Refused(status),
                (None, _) => Answer::Silence,
            };
            walk.answer(query, answer);
        }
        let (nodes, links) = walk.progress();
        show(nodes, links);
    }
}
