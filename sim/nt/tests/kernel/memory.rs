//! Locking and mapping a process's pages.

use winmad_sim_nt::{NtStatus, Protection};

use crate::bench::Bench;

const PAGE: usize = 4096;

#[test]
fn the_kernel_sees_locked_pages_at_another_address() {
    let bench = Bench::new();
    for (size, skip) in [(PAGE, 0), (3 * PAGE, 100), (1 << 30, 0)] {
        let memory = bench.process.allocate(size);
        let view = bench.run("pin", memory.address() + skip, size - skip);
        assert!(view != memory.address() + skip && view % PAGE == skip);
        assert_eq!(bench.kernel.counters().locked_pages, (size / PAGE) as u64);
        memory.write(size - 1, &[41]);
        bench.run("increment_pinned", size - skip - 1, 0);
        assert_eq!(memory.read(size - 1, 1), [42]);
        bench.run("unpin", 0, 0);
    }
    assert_eq!(bench.kernel.counters().locked_pages, 0);
    bench.finish();
}

#[test]
fn a_range_may_span_allocations_and_outlives_their_addresses() {
    let bench = Bench::new();
    let [low, high] =
        [0x10_0000, 0x10_1000].map(|address| bench.process.allocate_at(address, PAGE));
    bench.run("pin", low.address() + PAGE - 1, 2);
    bench.process.unmap(low.address(), 2 * PAGE);
    bench.run("increment_pinned", 1, 0);
    assert_eq!(high.read(0, 1), [1]);
    bench.run("unpin", 0, 0);
    bench.finish();
}

#[test]
fn a_bad_range_raises_into_the_drivers_handler() {
    let bench = Bench::new();
    let memory = bench.process.allocate(5 * PAGE);
    let page = |index| memory.address() + index * PAGE;
    bench.process.protect(page(1), 1, Protection::ReadOnly);
    bench.process.unmap(page(3), PAGE);
    let foreign = bench.kernel.create_process(7, true).allocate(PAGE);
    for (address, len) in [
        (0, 1),
        (page(0), PAGE + 1),
        (page(2), 3 * PAGE),
        (page(4), PAGE + 1),
        (foreign.address(), 1),
        (0xFFFF_8000_0000_0000, PAGE),
        (usize::MAX - 10, PAGE),
    ] {
        let status = bench.start("pin", address, len).wait().status;
        assert_eq!(
            status,
            NtStatus::ACCESS_VIOLATION,
            "{len} bytes at {address:#x}"
        );
    }
    bench.run("pin", page(2), PAGE);
    bench.run("unpin", 0, 0);
    bench.finish();
}

#[test]
fn shared_memory_must_be_aligned_and_backed() {
    let bench = Bench::new();
    let empty = || std::fs::File::open("/dev/null").unwrap().into();
    let error = |address| {
        bench
            .process
            .map_shared(address, PAGE, empty())
            .unwrap_err()
            .to_string()
    };
    assert!(error(0x10_0001).contains("start on a page"));
    assert!(error(0x10_0000).contains("shorter"));
    bench.finish();
}
