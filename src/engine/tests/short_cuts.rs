//! The short cuts against the general calls, and what the late filing of sends must not change.

use super::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

#[derive(Clone, Debug)]
enum Step {
    /// An agent writes a burst: a class, a method, a first TID, a LID, a timeout and a count.
    Write(usize, (u8, u8), u64, u16, u32, u64),
    /// A packet that has been sent is answered, with this status and this byte 26.
    Answer(Index, u16, u8),
    Request((u8, u8)),
    Pass(u64),
    Stall,
    GiveBack(Index, bool),
    Recover,
    Close(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let kind = || {
        let classes = vec![
            PLAIN,
            PLAIN,
            SA,
            VENDOR,
            class::PERFORMANCE,
            class::COMMUNICATION,
        ];
        (
            select(classes),
            select(vec![0x01, 0x01, 0x02, 0x07, 0x14, 0x81]),
        )
    };
    let (lid, timeout) = (
        select(vec![PEER_LID, PEER_LID, OUR_LID]),
        select(vec![0, 50, 50, 3000]),
    );
    let count = select(vec![1, 1, 1, 1, 2, 40, 70]);
    prop_oneof![
        40 => (0..2usize, kind(), 0..4u64, lid, timeout, count)
            .prop_map(|(a, b, c, d, e, f)| Step::Write(a, b, c, d, e, f)),
        60 => (any::<Index>(), select(vec![0, 0, 0, 1]), select(vec![0, 0, 0, 1]))
            .prop_map(|(a, b, c)| Step::Answer(a, b, c)),
        10 => kind().prop_map(Step::Request),
        8 => select(vec![1, 20, 60, 150, 4000]).prop_map(Step::Pass),
        4 => Just(Step::Stall),
        10 => (any::<Index>(), prop::bool::weighted(0.8)).prop_map(|(a, b)| Step::GiveBack(a, b)),
        6 => Just(Step::Recover),
        1 => (0..2usize).prop_map(Step::Close),
    ]
}

impl Station {
    fn take(&mut self, step: &Step, refusals: &mut Vec<Option<Rejection>>) {
        match *step {
            Step::Write(agent, (class, method), first, lid, timeout, count) => {
                for tid in first..first + count {
                    let header = Header {
                        address: address(lid),
                        timeout,
                        retries: 1,
                        ..Default::default()
                    };
                    let bytes = message(class, method, 7 << 32 | tid, 256);
                    refusals.push(self.try_write(agent, header, &bytes).err());
                }
            }
            Step::Answer(which, status, flags) if !self.wire.is_empty() => {
                let latest = &self.wire[self.wire.len().saturating_sub(8)..];
                let mut answer = reply(&which.get(latest).1);
                (answer.common.status, answer.rmpp.flags) = (status.into(), flags);
                self.arrive(&answer);
            }
            Step::Answer(..) => {}
            Step::Request((class, method)) => self.arrive(&head(&message(class, method, 9, 256))),
            Step::Pass(ms) => self.pass_ms(ms),
            Step::Stall => _ = self.stuck.get_or_insert_default(),
            Step::GiveBack(which, has_left) => {
                if let Some(kept) = self.stuck.as_mut().filter(|kept| !kept.is_empty()) {
                    let send = kept.remove(which.index(kept.len()));
                    self.give_back(send, has_left.then_some(()).ok_or(Status::HARDWARE_ERROR));
                    self.run();
                }
            }
            Step::Recover => self.recover(),
            Step::Close(agent) => self.close(agent),
        }
    }
}

/// All that an observer can see of a run.
fn transcript(
    mode: RmppMode,
    steps: &[Step],
    takes_short_cuts: bool,
) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut station = Station::serving(mode, PLAIN);
    station.join(mode, VENDOR, OUI, &[0x01]);
    station.takes_short_cuts = takes_short_cuts;
    let mut refusals = Vec::new();
    for step in steps {
        station.take(step, &mut refusals);
    }
    station.recover();
    station.assert_comes_to_rest();
    let wire = station
        .wire
        .iter()
        .map(|(time, packet)| (*time, *packet.bytes()));
    let infos = [0, 1].map(|agent| station.info(agent).as_bytes().to_vec());
    (
        Vec::from_iter(wire),
        station.may_be_local,
        station.told,
        refusals,
        infos,
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(192))]

    #[test]
    fn the_short_cuts_change_no_packet_no_outcome_and_no_time(
        mode in 0..3u32,
        steps in prop::collection::vec(step(), 0..120),
    ) {
        let [short, long] = [true, false].map(|takes| transcript(RmppMode(mode), &steps, takes));
        prop_assert_eq!(short, long);
    }
}

#[test]
fn a_plain_exchange_takes_the_short_cuts_in_every_mode_and_after_a_timer() {
    for mode in [RmppMode::DEFAULT, RmppMode::STANDARD, RmppMode::USER] {
        let mut station = Station::serving(mode, PLAIN);
        for pause_ms in [0, 200] {
            station.write(&message(PLAIN, method::GET, 1, 256), (1000, 0));
            let request = station.take_wire().remove(0);
            station.pass_ms(pause_ms);
            station.arrive(&request);
            station.arrive(&reply(&request));
        }
        assert_eq!((station.short_cuts_taken, station.told.len()), (6, 4));
        station.assert_comes_to_rest();
    }
}

#[test]
fn closing_fails_filed_and_recent_sends_in_the_order_of_their_writes() {
    let mut station = Station::serving(RmppMode::DEFAULT, PLAIN);
    for tid in 0..300 {
        station.write(&message(PLAIN, method::GET, tid, 256), (1000, 0));
        station.pass_ms(if tid == 100 { 200 } else { 0 });
    }
    station.close(0);
    let failures = Vec::from_iter((0..300).map(|tid| Told::Failed(tid, Status::CANCELLED)));
    assert_eq!(station.take_told(), failures);
    assert_eq!(station.engine.take_retired(), Some(0));
}

#[test]
fn a_recent_send_times_out_on_time_among_later_and_longer_ones() {
    for others in [0, 63, 64, 200] {
        let mut station = Station::serving(RmppMode::DEFAULT, PLAIN);
        station.write(&message(PLAIN, method::GET, 0, 256), (10, 1));
        (1..=others)
            .for_each(|tid| station.write(&message(PLAIN, method::GET, tid, 256), (5000, 0)));
        station.pass_ms(1000);
        assert_eq!(
            station.told,
            [(20 * MILLISECOND, 0, Told::Failed(0, Status::TIMEOUT))]
        );
    }
}
