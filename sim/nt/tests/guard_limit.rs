//! Guard pages run out for a whole process, so this test has one to itself.

#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "kernel/bench.rs"]
mod bench;

use winmad_sim_nt::{GuardPages, Options, Rule};

#[test]
fn beyond_the_limit_on_mappings_red_zones_take_over() {
    let bench = bench::Bench::with(Options {
        guard_pages: GuardPages::All,
        ..Options::default()
    });
    for _ in 0..40_000 {
        bench.run("leak_pool", 0, 0);
    }
    assert_eq!(bench.kernel.counters().pool_blocks, 40_000);
    bench.run("overrun", 32, 0);
    let found: Vec<_> = bench
        .kernel
        .findings()
        .iter()
        .map(|found| (found.rule, found.fatal))
        .collect();
    assert_eq!(found, [(Rule::Overrun, false)]);
}
