//! What an engine's counters say of its pace.

use gpuscale_fleet::progress::{Counts, Progress, pace_when_full};

#[test]
fn a_counter_that_jumps_is_no_flood_of_quick_requests() {
    let mut engine = Progress::default();
    for time in (0..100).map(f64::from) {
        let completed = 4.0 * time + if time < 50.0 { 0.0 } else { 1e9 };
        engine.add(Counts {
            time,
            running: 8.0,
            waiting: 1.0,
            completed,
            refused: 0.0,
            tokens: None,
        });
    }
    let pace = pace_when_full(&[engine]).unwrap();
    assert!((4.0..6.0).contains(&pace) && engine.arrivals < 5.0, "{engine:?}");
}
