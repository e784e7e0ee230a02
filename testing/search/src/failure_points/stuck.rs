//! The scenarios in which an adapter, or IBAL's queue above it, does not let a send go.

use winmad_testkit::*;

use super::trial::{Stage, Trial};
use crate::assert_clean;
use crate::peer::Fate;

/// More than the 256 sends that an adapter holds on QP0.
const MORE_THAN_FIT: u64 = 300;

/// An agent leaves with a send stuck in the adapter, which then resumes.
pub fn stall(trial: &Trial) {
    trial.on_stage(
        |stage @ &Stage {
             rig,
             ref session,
             agent,
             ..
         }| {
            let (lower, leaver) = (rig.lower(0).expect("it is plugged in"), rig.open());
            let id = leaver.agent(rig.on(0));
            lower.stall();
            leaver.send(&Message::request(id, NOBODY, 0));
            stage.failing(|| {
                session.write(agent, Fate::Answered);
                sleep_ms(300);
                leaver.close();
                lower.resume();
            });
            session.journal(|journal| journal.allow_any_outcome());
        },
    );
}

/// IBAL forgets to post a send, and no other comes to remind it.
pub fn stranded_send(trial: &Trial) {
    trial.on_stage(
        |stage @ &Stage {
             rig,
             ref session,
             agent,
             ..
         }| {
            rig.lower(0).expect("it is plugged in").strand_sends(1);
            stage.failing(|| {
                session.write(agent, Fate::Answered);
                sleep_ms(2000);
            });
        },
    );
}

pub fn full_gate(trial: &Trial) {
    remove_after(trial, |_, lower, client, id| {
        lower.stall();
        for tid in 0..MORE_THAN_FIT {
            client.send(&remote_smp(id, tid));
        }
    });
}

pub fn local_mad(trial: &Trial) {
    remove_after(trial, |rig, lower, client, id| {
        lower.stall();
        client.send(&remote_smp(id, 0));
        client.send(&Message::directed(id, &[], PORT_INFO));
        client.send(&remote_smp(id, 2));
        let in_ibal = rig.ibal().census().sends;
        assert_eq!(in_ibal, 1, "a MAD did not wait its turn at the gate");
    });
}

pub fn barred_post(trial: &Trial) {
    remove_after(trial, |_, lower, client, id| {
        lower.bar_before_next_post();
        client.send(&remote_smp(id, 0));
    });
}

/// The firmware takes 10 s to fail a command, which the removal must wait out.
pub fn slow_firmware(trial: &Trial) {
    remove_after(trial, |_, lower, client, id| {
        lower.hang_firmware();
        client.send(&Message::directed(id, &[], PORT_INFO));
        client.send(&remote_smp(id, 0));
    });
}

/// The removal takes longer to reach `ibbus`, which flushes the send, than a close of IBAL would wait.
pub fn late_flush(trial: &Trial) {
    let rig = &trial.boot();
    let client = rig.open();
    let id = client.agent(rig.on(0).qp0());
    rig.lower(0).expect("it is plugged in").stall();
    client.send(&remote_smp(id, 0));
    settle();
    let pause = rig.kernel().pause_after("EvtDeviceD0Exit");
    let delay = || {
        pause.wait_until_reached();
        sleep_ms(180_000);
        pause.resume();
    };
    trial.failing(rig, || {
        race(|| rig.remove(0).expect("it is plugged in"), delay);
    });
    client.close();
    assert_clean(&rig.shutdown());
}

fn remote_smp(id: u64, tid: u64) -> Message {
    Message::request(id, lid(1), tid)
        .class(class::SUBNET_LID_ROUTED)
        .timeout(100, 0)
}

/// Has an agent on QP0 get its sends stuck, and then removes the adapter while calls fail.
/// Every send must end in a failure record.
fn remove_after(trial: &Trial, get_stuck: impl FnOnce(&Rig, &ibal::Stack, &Client, u64)) {
    let rig = &trial.boot();
    let client = rig.open();
    let id = client.agent(rig.on(0).qp0());
    get_stuck(rig, &rig.lower(0).expect("it is plugged in"), &client, id);
    settle();
    let sent = client.agents()[0].counters.sent;
    trial.failing(rig, || rig.remove(0).expect("it is plugged in"));
    let records = client.drain();
    assert!(
        records.len() as u64 == sent
            && records
                .iter()
                .all(|record| record.header.status.is_failure()),
        "{sent} stuck sends gave {:?}",
        summaries(&records)
    );
    client.close();
    assert_clean(&rig.shutdown());
}
