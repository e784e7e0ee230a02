//! Every request ends exactly once: with its response, or with a failure record.

use std::time::Duration;

use winmad_abi::record::Header;

use winmad_testkit::fabric::Faults;
use winmad_testkit::nt::{Calls, When};
use winmad_testkit::*;

/// A client on adapter 0 and a server on adapter 1.
fn pair(rig: &Rig) -> (Client, u64, Client) {
    let (client, server) = (rig.open(), rig.open());
    let id = client.agent(rig.on(0));
    server.agent(rig.on(1).serving(PLAIN, [GET]));
    (client, id, server)
}

#[test]
fn an_unanswered_request_comes_back_as_written_after_its_retries() {
    scenario(|rig| {
        let ((client, id, _server), wire) = (pair(rig), rig.wiretap());
        let request = Message::request(id, NOBODY, 0xAAAA_AAAA_0000_0007)
            .sized(100)
            .timeout(200, 3);
        let request = request.address(|address| address.service_level = 3);
        let start = sched::now();
        client.send(&request);

        let mut expected = Message {
            header: Header {
                status: Status::TIMEOUT,
                length: 100,
                ..request.header
            },
            ..request
        };
        expected.head_mut().tid = 7.into();
        assert_eq!(client.receive(), expected);
        assert!((800..1200).contains(&start.elapsed().as_millis()));
        assert_eq!(wire.take().len(), 4);
        assert_eq!(rig.ibal().census().elements, 0);
        client.expect_nothing();
    });
}

#[test]
fn a_timeout_is_never_early_and_at_most_a_tick_late() {
    const TICK: Duration = Duration::from_micros(15_625);
    scenario(|rig| {
        let client = rig.open();
        let id = client.agent(rig.on(0));
        // IBAL returns a packet of the second class only at a tick, since it may be local.
        for class in [PLAIN, class::PERFORMANCE] {
            for (pause, timeout) in [(0, 1), (3, 15), (7, 16), (11, 100), (0, 125), (14, 60_000)] {
                sleep_ms(pause);
                let start = sched::now();
                client.send(
                    &Message::request(id, NOBODY, 1)
                        .class(class)
                        .timeout(timeout, 0),
                );
                sleep_ms(u64::from(timeout) - 1);
                assert_eq!(client.receive().summary(), (Status::TIMEOUT, 1));
                let late = start
                    .elapsed()
                    .checked_sub(Duration::from_millis(timeout.into()));
                assert!(
                    late.is_some_and(|late| late <= TICK),
                    "{timeout} ms: {late:?}"
                );
            }
        }
    });
}

#[test]
fn a_send_with_no_timeout_yields_no_response_however_soon_that_comes() {
    Setup::new().seeds(20).run(|rig| {
        let (client, wire) = (rig.open(), rig.wiretap());
        let id = client.agent(rig.on(0).qp0());
        for (path, attribute) in [(&[][..], NODE_INFO), (&[], PORT_INFO), (&[1], NODE_INFO)] {
            client.send(&Message::directed(id, path, attribute).timeout(0, 0));
        }
        client.expect_nothing();
        assert_eq!(wire.take().len(), 1);
    });
}

#[test]
fn a_response_written_with_a_timeout_is_sent_and_then_times_out() {
    scenario(|rig| {
        let (client, id, server) = pair(rig);
        client.send(&Message::request(id, lid(1), 1).timeout(100, 0));
        let request = server.receive();
        server.send(&request.reply().timeout(50, 0));
        assert_eq!(client.only_record().summary(), (Status::RECEIVED, 1));
        assert_eq!(
            server.only_record().summary(),
            (Status::TIMEOUT, request.tid())
        );
    });
}

#[test]
fn a_send_that_fails_for_another_reason_is_a_timeout_too() {
    scenario(|rig| {
        let client = rig.open();
        let id = client.agent(rig.on(0).qp0());
        let wrong_port = Message::directed(id, &[2], NODE_INFO);
        client.send(&wrong_port);
        client.send(&wrong_port.timeout(0, 0));
        assert_eq!(summaries(&client.drain()), [(Status::TIMEOUT, 1); 2]);
        let counters = client.agents()[0].counters;
        assert_eq!(
            (counters.failed, counters.timed_out),
            (2, 0),
            "the cause is kept"
        );
    });
}

#[test]
fn wrong_busy_repeated_and_late_responses_leave_one_outcome() {
    scenario(|rig| {
        let (client, id, server) = pair(rig);
        client.send(&Message::request(id, lid(1), 1).timeout(100, 0));
        let reply = server.receive().reply();
        let (mut wrong, mut busy) = (reply.clone(), reply.clone());
        wrong.head_mut().tid += 1;
        busy.head_mut().status = 1.into();
        [&wrong, &busy]
            .into_iter()
            .for_each(|message| server.send(message));
        assert_eq!(client.drain(), []);
        (0..3).for_each(|_| server.send(&reply));
        assert_eq!(client.only_record().summary(), (Status::RECEIVED, 1));

        client.send(&Message::request(id, lid(1), 2).timeout(100, 0));
        let late = server.receive().reply();
        assert_eq!(client.receive().summary(), (Status::TIMEOUT, 2));
        server.send(&late);
        client.expect_nothing();
    });
}

#[test]
fn requests_with_one_tid_have_an_outcome_each() {
    scenario(|rig| {
        let (client, id, server) = pair(rig);
        (0..3).for_each(|_| client.send(&Message::request(id, lid(1), 1).timeout(100, 0)));
        server.send(&server.receive().reply());
        assert_eq!(
            summaries(&client.all_records()),
            [
                (Status::RECEIVED, 1),
                (Status::TIMEOUT, 1),
                (Status::TIMEOUT, 1)
            ]
        );
    });
}

#[test]
fn a_response_that_is_followed_by_a_transmit_error_is_the_only_outcome() {
    scenario(|rig| {
        let client = rig.open();
        let id = client.agent(rig.on(0).qp0());
        rig.lower(0).unwrap().fail_transmits(2);
        client.send(&Message::directed(id, &[], NODE_INFO));
        assert_eq!(client.only_record().summary(), (Status::RECEIVED, 1));
        client.send(&Message::request(id, NOBODY, 2));
        assert_eq!(client.only_record().summary(), (Status::TIMEOUT, 2));
    });
}

#[test]
fn a_control_packet_of_the_programs_own_ends_like_any_send() {
    Setup::new().parameter(parameters::MAX_SENDS, 2).run(|rig| {
        let ((client, id, _server), wire) = (pair(rig), rig.wiretap());
        let mut mistaken_for_an_ack = Message::request(id, NOBODY, 1).class(VENDOR);
        mistaken_for_an_ack.mad[25] = 2;
        for _ in 0..10 {
            client.send(&mistaken_for_an_ack);
            assert_eq!(
                wire.take().len(),
                1,
                "earlier ones do not count against the limit"
            );
        }
        client.expect_nothing();
        for _ in 0..10 {
            client.send(&mistaken_for_an_ack.clone().timeout(100, 0));
            assert_eq!(client.only_record().summary(), (Status::TIMEOUT, 1));
        }
        assert_eq!(client.agents()[0].counters.outstanding, 0);
    });
}

#[test]
fn a_write_that_meets_any_failure_fails_or_has_one_outcome() {
    scenario(|rig| {
        let (client, id, _server) = pair(rig);
        let mut statuses = Vec::new();
        let failed = rig.at_each_failure(|| {
            let tid = statuses.len() as u64;
            statuses.push(client.try_send(&Message::request(id, NOBODY, tid).timeout(100, 0)));
        });
        let accepted = (0..)
            .zip(&statuses)
            .filter(|(_, status)| status.is_success());
        let mut outcomes = summaries(&client.all_records());
        outcomes.sort_by_key(|&(_, tid)| tid);
        assert_eq!(
            outcomes,
            Vec::from_iter(accepted.map(|(tid, _)| (Status::TIMEOUT, tid)))
        );
        assert!(!failed.is_empty());
    });
}

#[test]
fn a_write_that_ibal_has_no_element_for_yields_a_record() {
    scenario(|rig| {
        let (client, id, _server) = pair(rig);
        let write = || client.send(&Message::request(id, lid(1), 1).timeout(100, 0));
        // It is tried at once, and again in its turn.
        assert_eq!(
            rig.failing(Calls::Named("get_mad"), When::Always, write),
            ["get_mad"; 2]
        );
        assert_eq!(client.only_record().summary(), (Status::TIMEOUT, 1));
    });
}

#[test]
fn outcomes_arrive_with_no_memory_to_be_had() {
    scenario(|rig| {
        let (client, id, _server) = pair(rig);
        let wire = rig.wiretap();
        (0..200).for_each(|tid| client.send(&Message::request(id, NOBODY, tid).timeout(100, 0)));
        rig.failing(Calls::Allocations, When::Always, || {
            for mut request in wire.take().into_iter().take(100) {
                request.mad[3] = GET_RESPONSE;
                rig.inject(0, &request.reply(request.mad));
            }
            sleep_ms(1000);
        });
        assert_eq!(
            Vec::from_iter(client.drain().iter().map(Message::tid)),
            Vec::from_iter(0..200)
        );
    });
}

#[test]
fn every_request_ends_once_on_a_fabric_that_loses_repeats_and_reorders() {
    Setup::new().seeds(10).run(|rig| {
        let (client, id, server) = pair(rig);
        rig.fabric.set_faults(Faults {
            loss: 0.4,
            repeat: 0.3,
            reorder: 0.3,
            delay: Duration::from_millis(8),
        });
        (0..100).for_each(|tid| client.send(&Message::request(id, lid(1), tid).timeout(20, 1)));
        for _ in 0..20 {
            sleep_ms(5);
            server
                .drain()
                .iter()
                .for_each(|request| server.send(&request.reply()));
        }
        let mut outcomes = summaries(&client.all_records());
        outcomes.sort_by_key(|&(_, tid)| tid);
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(|&(_, tid)| tid)),
            Vec::from_iter(0..100)
        );
        for status in [Status::RECEIVED, Status::TIMEOUT] {
            assert!(outcomes.iter().any(|outcome| outcome.0 == status));
        }
    });
}
