//! The faults. Each is a slip that the compiler accepts.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a sent element is not put",
        file: "ibal/service.rs",
        find: "drop(element);",
        replace: "core::mem::forget(element);",
    },
    Fault {
        name: "a QP is destroyed asynchronously",
        file: "ibal/service.rs",
        find: "(self.qp, ib_sync_destroy)",
        replace: "(self.qp, None)",
    },
    Fault {
        name: "a refused send stays counted as in flight",
        file: "ibal/service.rs",
        find: "in_flight.fetch_sub(owed, SeqCst);",
        replace: "",
    },
    Fault {
        name: "an interface is not dereferenced",
        file: "ibal/interface.rs",
        find: "unsafe { dereference(self.header().Context) };",
        replace: "",
    },
    Fault {
        name: "a read completes under the spin lock",
        file: "inbox.rs",
        find: "drop(state); return read.fill(parcel).complete();",
        replace: "return read.fill(parcel).complete();",
    },
    Fault {
        name: "queuing a record wakes no read",
        file: "inbox.rs",
        find: "state.ledger.enqueue(record); pump(state, None);",
        replace: "state.ledger.enqueue(record);",
    },
    Fault {
        name: "a doorbell waits without a look at the ring",
        file: "inbox.rs",
        find: "outlets.park_doorbell(doorbell, wanted); pump(state, None);",
        replace: "outlets.park_doorbell(doorbell, wanted); drop(state);",
    },
    Fault {
        name: "a read overtakes a later CANCEL",
        file: "inbox.rs",
        find: "*read.0.stamp() != self.cancels()",
        replace: "false",
    },
    Fault {
        name: "a ring index is not checked",
        file: "rings.rs",
        find: "ring.geometry.holds(cursor.offset)",
        replace: "true",
    },
    Fault {
        name: "two records fill one place in a ring",
        file: "rings.rs",
        find: "self.filling || self.refresh()",
        replace: "self.refresh()",
    },
    Fault {
        name: "a byte of a short read is not written",
        file: "outlets.rs",
        find: "copy_prefix(self.0.output(), label.header.as_bytes());",
        replace: "copy_prefix(self.0.output(), &label.header.as_bytes()[..HEADER_SIZE - 1]);",
    },
    Fault {
        name: "pages are not unlocked",
        file: "kernel/pinned.rs",
        find: "unsafe { ntddk::MmUnlockPages(self.raw()) };",
        replace: "",
    },
    Fault {
        name: "an MDL is a page short",
        file: "kernel/pinned.rs",
        find: "size.div_ceil(8)",
        replace: "size.div_ceil(8) - 1",
    },
    Fault {
        name: "a process exits with its buffer",
        file: "buffers.rs",
        find: "driver.buffers.release(|buffer| *buffer.process == process);",
        replace: "",
    },
    Fault {
        name: "a buffer is registered after the close",
        file: "buffers.rs",
        find: "let mut table = self.table.lock(); table.check_room(client, range)?;",
        replace: "let mut table = self.table.lock();",
    },
    Fault {
        name: "an agent is registered after the close",
        file: "books/ledger.rs",
        find: "if self.closed { return Err(Refusal::HANDLE_CLOSED); }",
        replace: "",
    },
    Fault {
        name: "a capture starts after the close",
        file: "capture.rs",
        find: "filter.is_none() || closed",
        replace: "filter.is_none()",
    },
    Fault {
        name: "a failed registration is not undone",
        file: "agent.rs",
        find: ".inspect_err(|_| agent.tear_down())",
        replace: "",
    },
    Fault {
        name: "a deregistered agent's records stay",
        file: "agent.rs",
        find: "inbox.silence(self.id);",
        replace: "",
    },
    Fault {
        name: "a stale token ends another send",
        file: "books/sends.rs",
        find: "slot.generation.wrapping_add(1)",
        replace: "slot.generation",
    },
    Fault {
        name: "the backlog is served newest first",
        file: "books/backlog.rs",
        find: "self.records.push_back(record);",
        replace: "let mut older = core::mem::take(&mut self.records); self.records.push_back(record); while let Some(record) = older.pop_front() { self.records.push_back(record) }",
    },
    Fault {
        name: "a value is revoked under its users",
        file: "kernel/revocable.rs",
        find: "self.shut(); self.exchange(None, SHUT)",
        replace: "self.state.store(SHUT, SeqCst); self.exchange(None, SHUT)",
    },
    Fault {
        name: "an allocation is not checked",
        file: "kernel/pool.rs",
        find: "place.is_null()",
        replace: "false",
    },
    Fault {
        name: "an allocation is too small",
        file: "kernel/pool.rs",
        find: "alloc(Layout::new::<T>())",
        replace: "alloc(Layout::from_size_align_unchecked(size_of::<T>().max(24) - 16, 8))",
    },
    Fault {
        name: "a reference is freed one early",
        file: "kernel/shared.rs",
        find: "Ordering::Release) == 1",
        replace: "Ordering::Release) <= 2",
    },
    Fault {
        name: "a WDFDEVICE_INIT is not freed",
        file: "kernel/control.rs",
        find: "!self.0.is_null()",
        replace: "false",
    },
    Fault {
        name: "IsSM is not cleared",
        file: "roster.rs",
        find: "ca.set_is_sm(port, false)",
        replace: "ca.set_is_sm(port, true)",
    },
    Fault {
        name: "agents stay down after sleep",
        file: "filter.rs",
        find: "roster.resume_all(adapter);",
        replace: "",
    },
];
