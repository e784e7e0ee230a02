//! Faults in the send gate, and in letting go of IBAL.

use super::{Fault, Search::*};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "the gate has no limit",
        file: "engine/gate.rs",
        find: "self.occupied == u64::MAX",
        replace: "false",
        caught_by: &[Races],
    },
    Fault {
        name: "a local MAD follows a stuck send",
        file: "engine/gate.rs",
        find: "self.occupied != 0 || self.lent >= MAX_LENT",
        replace: "false",
        caught_by: &[Races],
    },
    Fault {
        name: "a packet that is out still counts as inside",
        file: "engine/gate.rs",
        find: "self.occupied &= !(1 << (u32::from(index) % MAX_INSIDE));",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "a stalled queue is not restarted",
        file: "adapter/queue_pair.rs",
        find: "this.restart_queue();",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "a returned element is not put",
        file: "adapter/callbacks.rs",
        find: "element.put(loan);",
        replace: "core::mem::forget((loan, element));",
        caught_by: &[Races, SeededStorms],
    },
    Fault {
        name: "an unposted send keeps its route",
        file: "adapter/members.rs",
        find: "engine.for_each_inside(Loan::invalidate_route);",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "a service is destroyed while it transmits",
        file: "engine/agents.rs",
        find: "agent.filed_sends == 0 && self.gate.transmitter != id",
        replace: "true",
        caught_by: &[Races],
    },
    Fault {
        name: "a power-down does not wait for its packets",
        file: "adapter/members.rs",
        find: "self.drained.wait(Some(left));",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "a service with stuck packets is never destroyed",
        file: "adapter/members.rs",
        find: "drop(member.service.take()); stragglers += u32::from(is_stuck);",
        replace: "core::mem::forget(member.service.take()); stragglers += u32::from(is_stuck);",
        caught_by: &[Races],
    },
    Fault {
        name: "a listener outlives its claims",
        file: "adapter/listeners.rs",
        find: "entry.methods & needed == 0",
        replace: "false",
        caught_by: &[Races],
    },
    Fault {
        name: "a listener goes while it is needed",
        file: "adapter/listeners.rs",
        find: "needed |= other.methods | other.ack_methods();",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "IBAL is closed before its QPs are gone",
        file: "ibal/ca.rs",
        find: "this.qps.all_gone.wait(None);",
        replace: "",
        caught_by: &[Races],
    },
    Fault {
        name: "IBAL is closed before its interface is released",
        file: "ibal/ca.rs",
        find: "self.closer.queue(&self.closing);",
        replace: "Closing::run(&self.closing);",
        caught_by: &[Races, SeededStorms],
    },
    Fault {
        name: "ibbus is not dereferenced",
        file: "ibal/ca.rs",
        find: "unsafe { ntddk::ObfDereferenceObject(self.ibbus) };",
        replace: "",
        caught_by: &[Races],
    },
];
