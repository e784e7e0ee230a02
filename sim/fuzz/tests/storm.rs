//! Short storms.

use std::time::Duration;

use winmad_fuzz::storm;
use winmad_sim_machine::nt::Image;

fn image() -> Image {
    Image::open(winmad_cross::image().unwrap()).unwrap()
}

#[test]
fn every_request_has_one_outcome_under_seeded_schedules() {
    let image = image();
    for seed in 0..4 {
        let report = storm::run_seeded(&image, seed, 8).unwrap();
        println!("{report}");
        let counts = [
            report.answered,
            report.failed,
            report.disruptions,
            report.failed_allocations,
        ];
        assert!(!counts.contains(&0), "too little happened: {report}");
    }
}

#[test]
fn every_request_has_one_outcome_on_real_threads() {
    let report = storm::run(&image(), 0, Duration::from_secs(2)).unwrap();
    println!("{report}");
    assert!(report.disruptions > 0, "too little happened: {report}");
}
