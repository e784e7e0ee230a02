//! Faults in matching, retries and RMPP.

use super::{Fault, Search::*};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a last segment's length is believed",
        file: "engine/assembly.rs",
        find: "claimed.min(PAYLOAD)",
        replace: "claimed",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a message in the wrong layout is not rebuilt",
        file: "engine/endings.rs",
        find: "!assembly.needs_rebuilding()",
        replace: "true",
        caught_by: &[Fuzz, Races],
    },
    Fault {
        name: "an IBAL peer is sent the standard layout",
        file: "engine/segments.rs",
        find: "ack.is_ibals_ack()",
        replace: "false",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a sender passes its window",
        file: "engine/segments.rs",
        find: "self.window = window;",
        replace: "self.window = window.saturating_add(1);",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a last segment keeps the first one's bytes as padding",
        file: "engine/segments.rs",
        find: "padding.fill(0);",
        replace: "",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "the final ACK is not sent",
        file: "engine/transfers.rs",
        find: "self.acknowledge(id, true); return self.complete_transfer(id);",
        replace: "return self.complete_transfer(id);",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a repeated segment is added again",
        file: "engine/transfers.rs",
        find: "number <= received",
        replace: "false",
        caught_by: &[Fuzz, SeededStorms],
    },
    Fault {
        name: "a malformed segment is taken",
        file: "engine/transfers.rs",
        find: "arrival.packet.check()",
        replace: "Ok::<(), Violation>(())",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a wait ends a tick early",
        file: "engine/sends.rs",
        find: "since.saturating_add(self.wait.start(awaited))",
        replace: "since.saturating_add(self.wait.start(awaited)).saturating_sub(16_000)",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "the last retry is left out",
        file: "engine/wait.rs",
        find: "u64::from(retries) + 1",
        replace: "u64::from(retries).max(1)",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "a request goes to another vendor",
        file: "engine/claims.rs",
        find: "agent.claim.is_for(oui)",
        replace: "true",
        caught_by: &[Fuzz, Races],
    },
    Fault {
        name: "a STOP does not end its send",
        file: "engine/arrivals.rs",
        find: "is_sending || ends_request",
        replace: "false",
        caught_by: &[Fuzz],
    },
    Fault {
        name: "an early timer is not started again",
        file: "adapter/queue_pair.rs",
        find: "this.around.timer.expire_by(engine.deadline()); Self::run(this, engine);",
        replace: "if steps > 0 { Self::run(this, engine); }",
        caught_by: &[Races],
    },
];
