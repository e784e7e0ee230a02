//! OpenSM while the fabric and the machine change under it.

use winmad_sim_fabric::Topology;

use crate::machine::{Machine, field, lid, wait_until};

fn wait_for_nodes(machine: &Machine, count: usize) {
    wait_until(&format!("the administrator lists {count} nodes"), || {
        machine
            .attempt("saquery NR")
            .matches("NodeRecord dump")
            .count()
            == count
    });
}

#[test]
fn a_pulled_link_is_swept_again() {
    let machine = Machine::boot(Topology::small(), "--sm");
    let far = lid(&machine.discover(), "host0003");
    for (pulled, spare) in [(3, 4), (4, 3)] {
        machine.run(&format!(
            r#"winmad-sim event fabric 'Unlink "sw0"[{pulled}]'"#
        ));
        wait_until("the route avoids the link", || {
            machine
                .attempt(&format!("ibtracert 1 {far}"))
                .contains(&format!("\n[{spare}] -> switch"))
        });
        machine.run(&format!(
            r#"winmad-sim event fabric 'ReLink "sw0"[{pulled}]'"#
        ));
        machine.wait_until_all_active();
    }
    machine.run(r#"winmad-sim event fabric 'Unlink "host0003"'"#);
    wait_for_nodes(&machine, 5);
}

#[test]
fn a_higher_priority_takes_over_and_hands_back_when_it_stops() {
    let machine = Machine::boot(Topology::small(), "--node host0000 --node host0003");
    let wait_for_master = |name: &str| {
        let lid = lid(&machine.discover(), name);
        wait_until(&format!("{name} is the master"), || {
            let sm = machine.attempt("sminfo -t 200");
            sm.contains(&format!("sm lid {lid} ")) && sm.contains("SMINFO_MASTER")
        });
        wait_for_nodes(&machine, 6);
        assert_eq!(
            field(&machine.run("smpquery -D portinfo 0,1,2"), "SMLid"),
            lid.to_string()
        );
    };
    let _first = machine.start_opensm(0, 1);
    machine.wait_until_all_active();
    wait_for_master("host0000");

    let mut second = machine.start_opensm(1, 9);
    wait_for_master("host0003");
    assert!(second.stop(), "OpenSM ends cleanly");
    wait_for_master("host0000");
}

#[test]
fn the_subnet_is_managed_again_after_sleep() {
    let machine = Machine::boot(Topology::small(), "");
    let mut opensm = machine.start_opensm(0, 0);
    machine.wait_until_all_active();
    for event in ["sleep && winmad-sim event wake", "rebalance 0"] {
        // The far link comes back in Init, and only a subnet manager can make it active.
        machine.run(&format!(
            r#"winmad-sim event fabric 'Unlink "host0003"' && winmad-sim event {event}"#
        ));
        machine.run(r#"winmad-sim event fabric 'ReLink "host0003"'"#);
        machine.wait_until_all_active();
        wait_for_nodes(&machine, 6);
    }
    assert!(opensm.stop(), "OpenSM ends cleanly");
}

#[test]
fn the_adapter_can_be_taken_from_a_running_opensm() {
    for event in ["remove", "pull"] {
        let machine = Machine::boot(Topology::small(), "--node host0000 --node host0003");
        let mut first = machine.start_opensm(0, 0);
        machine.wait_until_all_active();
        machine.run(&format!("winmad-sim event {event} 0"));
        assert_eq!(machine.run("ibstat -l").lines().count(), 1);
        assert!(first.is_running() && first.stop(), "OpenSM ends cleanly");

        machine.run("winmad-sim event add 0 && rm -r opensm0");
        let _second = machine.start_opensm(0, 0);
        machine.wait_until_all_active();
    }
}
