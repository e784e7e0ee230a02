//! Both runtimes keep the same promises, and the seeded one finds what luck would miss.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use winmad_sim_sched::{
    Condvar, Job, Local, Mutex, abort_run, concurrently, now, seeded, sleep, spawn, switch_point,
    try_seeded, wait_until_idle, yield_now,
};

fn in_both_runtimes(test: fn()) {
    test();
    (0..50).for_each(|seed| seeded(seed, test));
}

fn on_three_threads(body: impl Fn(u32) + Sync) {
    let body = &body;
    concurrently((0..3).map(|index| Box::new(move || body(index)) as Job));
}

#[test]
fn a_mutex_excludes_across_switches() {
    in_both_runtimes(|| {
        let total = Mutex::new(0);
        on_three_threads(|_| {
            let mut total = total.lock();
            let seen = *total;
            yield_now();
            *total = seen + 1;
        });
        assert_eq!(total.into_inner(), 3);
    });
}

#[test]
fn a_notification_ends_a_wait_and_so_does_a_deadline() {
    in_both_runtimes(|| {
        let shared = Arc::new((Mutex::new(false), Condvar::new()));
        let (flag, changed) = &*shared;
        let deadline = now() + Duration::from_millis(5);
        assert!(
            changed
                .wait_while_until(flag.lock(), deadline, |set| !*set)
                .1
        );
        assert!(now() >= deadline);

        let theirs = shared.clone();
        let setter = spawn("setter", move || {
            *theirs.0.lock() = true;
            theirs.1.notify_one();
            7
        });
        drop(changed.wait_while(flag.lock(), |set| !*set));
        assert_eq!(setter.join(), 7);
    });
}

#[test]
fn each_thread_has_its_own_local() {
    static MINE: Local<Cell<u32>> = Local::new();
    in_both_runtimes(|| {
        on_three_threads(|index| {
            assert_eq!(MINE.with(|mine| mine.replace(index + 1)), 0);
            yield_now();
            assert_eq!(MINE.with(Cell::get), index + 1);
        });
    });
}

#[test]
fn a_seed_repeats_its_schedule_and_seeds_reach_every_schedule() {
    let order = |seed| {
        let order = Mutex::new(Vec::new());
        let step_twice = |index| {
            order.lock().push(index);
            switch_point();
            order.lock().push(index);
        };
        seeded(seed, || on_three_threads(step_twice));
        order.into_inner()
    };
    assert!((0..100).all(|seed| order(seed) == order(seed)));
    assert_eq!((0..10_000).map(order).collect::<BTreeSet<_>>().len(), 90);
}

#[test]
fn the_virtual_clock_moves_only_when_every_thread_waits() {
    const DAY: Duration = Duration::from_secs(86_400);
    seeded(1, || {
        let sleeper = spawn("sleeper", || sleep(DAY));
        wait_until_idle();
        assert_eq!(now().since_start(), Duration::ZERO);
        sleeper.join();
        assert_eq!(now().since_start(), DAY);
    });
}

#[test]
fn a_lock_order_inversion_is_reported_with_its_places() {
    let invert = || {
        let locks = [Mutex::new(()), Mutex::new(())];
        on_three_threads(|index| {
            let _first = locks[index as usize % 2].lock();
            switch_point();
            let _second = locks[1 - index as usize % 2].lock();
        });
    };
    let failure = (0..100)
        .find_map(|seed| try_seeded(seed, invert).err())
        .unwrap();
    assert!(failure.message.starts_with("deadlock") && failure.message.contains(file!()));
    assert_eq!(try_seeded(failure.seed, invert), Err(failure));
}

#[test]
fn a_periodic_timer_does_not_hide_a_deadlock() {
    let failure = try_seeded(1, || {
        spawn("ticker", || {
            loop {
                sleep(Duration::from_secs(1));
            }
        })
        .join()
    });
    assert!(failure.unwrap_err().message.starts_with("deadlock"));
}

#[test]
fn a_panic_or_an_abort_on_any_thread_fails_the_run() {
    let panicked = try_seeded(3, || drop(spawn("other", || panic!("broken"))));
    assert_eq!(
        panicked.unwrap_err().to_string(),
        "with seed 3: thread 'other' panicked: broken"
    );
    let aborted = try_seeded(4, || spawn("other", || abort_run("stop".into())).join());
    assert_eq!(aborted.unwrap_err().message, "stop");
}
