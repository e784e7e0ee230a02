//! What IBAL is given, and when.

use super::*;
use crate::engine::gate::MAX_INSIDE;
use crate::engine::route::Route;

fn stalled() -> Station {
    let mut station = Station::serving(RmppMode::DEFAULT, PLAIN);
    station.stuck = Some(Vec::new());
    station
}

fn get(tid: u64) -> Vec<u8> {
    message(PLAIN, method::GET, tid, 256)
}

impl Station {
    /// The TIDs of the packets that IBAL has been given since the last call.
    fn tids(&mut self) -> Vec<u32> {
        let wire = self.take_wire().into_iter();
        wire.map(|packet| packet.common.tid.get() as u32).collect()
    }

    fn give_back_oldest(&mut self, result: Result<(), Status>) {
        let oldest = self.stuck.as_mut().unwrap().remove(0);
        self.give_back(oldest, result);
        self.run();
    }

    pub(super) fn recover(&mut self) {
        for send in self.stuck.take().unwrap_or_default() {
            self.give_back(send, Ok(()));
        }
        self.run();
    }
}

#[test]
fn sixty_four_go_in_and_then_handles_take_turns_in_order() {
    let mut station = stalled();
    let other = station.join(RmppMode::DEFAULT, PLAIN, [0; 3], &[]);
    (0..100).for_each(|tid| station.write(&get(tid), (0, 0)));
    (200..203).for_each(|tid| station.write_to(other, PEER_LID, &get(tid), (0, 0)));
    assert_eq!(station.tids(), Vec::from_iter(0..MAX_INSIDE));
    station.recover();
    // The first to wait found the gate free of others, and so used up no turn.
    assert_eq!(station.tids()[..9], [64, 65, 200, 66, 201, 67, 202, 68, 69]);
    station.assert_comes_to_rest();
}

#[test]
fn a_local_mad_goes_in_alone_and_its_reply_opens_the_gate() {
    for timeout in [0, 100] {
        let mut station = stalled();
        station.write(&get(1), (0, 0));
        let local = message(class::PERFORMANCE, method::GET, 2, 256);
        station.write_to(0, OUR_LID, &local, (timeout, 0));
        station.write(&get(3), (0, 0));
        assert_eq!(station.tids(), [1]);
        station.give_back_oldest(Ok(()));
        let [local] = &station.take_wire()[..] else {
            panic!("it is not alone");
        };
        station.arrive(&reply(local));
        assert_eq!(station.tids(), [3]);
        assert_eq!(station.charged_writes(), 2, "IBAL has not returned it");
        station.recover();
        station.assert_comes_to_rest();
    }
}

#[test]
fn only_a_valid_directed_route_out_of_this_port_is_for_the_wire() {
    let port = LocalPort {
        number: 1,
        lid: OUR_LID,
        lmc: 0,
    };
    let (get, response) = (method::GET, method::GET_RESPONSE);
    for (method, pointer, count, exit, leaves) in [
        (get, 0, 2, 1, true),
        (get, 0, 0, 1, false),
        (get, 0, 2, 2, false),
        (get, 1, 2, 1, false),
        (get, 3, 2, 1, false),
        (get, 0, 64, 1, false),
        (response, 3, 2, 1, true),
        (response, 3, 2, 2, false),
        (response, 2, 2, 1, false),
    ] {
        let mut smp = message(class::SUBNET_DIRECTED, method, 1, 256);
        smp[6..8].copy_from_slice(&[pointer, count]);
        smp[32..36].fill(0xFF);
        smp[128..].fill(exit);
        let route = Route::of(&head(&smp), &address(0xFFFF), &port);
        assert_eq!(
            route == Route::Wire,
            leaves,
            "{method} {pointer} {count} {exit}"
        );
    }
}

#[test]
fn after_a_hardware_error_nothing_goes_in_until_all_are_out() {
    let mut station = stalled();
    (1..=3).for_each(|tid| station.write(&get(tid), (0, 0)));
    station.give_back_oldest(Err(Status::HARDWARE_ERROR));
    station.write(&get(4), (0, 0));
    station.give_back_oldest(Ok(()));
    assert_eq!(station.tids(), [1, 2, 3]);
    station.give_back_oldest(Ok(()));
    assert_eq!(station.tids(), [4]);
    assert_eq!(
        station.take_told()[0],
        Told::Failed(1, Status::HARDWARE_ERROR)
    );
}

#[test]
fn a_packet_that_stays_inside_for_100_ms_is_reported_ever_more_rarely_down_to_twice_a_second() {
    let mut station = stalled();
    station.write(&get(1), (0, 0));
    let mut reports = Vec::new();
    for ms in 1..=2000 {
        station.pass_ms(1);
        reports.extend(station.engine.take_stall().then_some(ms));
    }
    assert_eq!(reports, [100, 200, 400, 800, 1300, 1800]);
}

#[test]
fn a_wait_starts_only_when_its_packet_has_left_a_busy_gate() {
    let mut station = stalled();
    (0..100).for_each(|tid| station.write(&get(tid), (10, 0)));
    station.pass_ms(500);
    station.recover();
    station.assert_comes_to_rest();
    assert_eq!(station.wire.len(), 100);
    assert_eq!(station.told.len(), 100);
    assert!(station.told.iter().all(|told| told.0 == 510 * MILLISECOND));
}

#[test]
fn behind_a_stuck_gate_requests_time_out_and_those_inside_stay_charged() {
    let mut station = stalled();
    (0..100).for_each(|tid| station.write(&get(tid), (100, 1)));
    station.pass_ms(1000);
    let failures = Vec::from_iter((0..100).map(|tid| Told::Failed(tid, Status::TIMEOUT)));
    assert_eq!(station.take_told(), failures);
    assert_eq!(station.charged_writes(), MAX_INSIDE as usize);
    station.recover();
    station.assert_comes_to_rest();
    assert_eq!((station.wire.len(), station.told.len()), (64, 0));
}

#[test]
fn a_closed_agents_single_mads_still_go_out_and_then_it_is_retired() {
    for (wait_ms, sent) in [(500, 100), (1000, 64)] {
        let mut station = stalled();
        (0..100).for_each(|tid| station.write(&get(tid), (100, 5)));
        station.write(&message(SA, method::GET_MULTI, 100, 1000), (0, 0));
        station.close(0);
        assert_eq!(station.take_told().len(), 101);
        station.pass_ms(wait_ms);
        assert_eq!(station.engine.take_retired(), None);
        station.recover();
        assert_eq!(station.engine.take_retired(), Some(0));
        assert_eq!(station.engine.leave(station.agents[0]), Some(0));
        station.assert_comes_to_rest();
        assert_eq!(station.tids(), Vec::from_iter(0..sent));
    }
}
