//! Whether ordinary faults make it scale wrongly, or cost a request. Each seed gives two worlds: an
//! hour of steady load, and 40 minutes of bursts behind a gateway.
//!
//! `SEEDS=0..20000` chooses the seeds, and `SEEDS=17` with `--nocapture` shows one's timelines.
//! `TUNING='{"margin": 3}'` changes constants.
#![allow(clippy::unwrap_used)]

mod ahead;
mod bursts;
mod steady;

use std::ops::Range;
use std::sync::{Mutex, Once};

use gpuscale_fleet::Tuning;

fn seeds(usual: Range<u64>) -> Range<u64> {
    static TUNED: Once = Once::new();
    if let Ok(text) = std::env::var("TUNING") {
        TUNED.call_once(|| serde_json::from_str::<Tuning>(&text).unwrap().put_in_force().unwrap());
    }
    let Ok(text) = std::env::var("SEEDS") else { return usual };
    let number = |text: &str| text.parse().expect("SEEDS is a number, or a range such as 0..500");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// What `run` makes of each number, in their order. It takes all cores.
fn for_each<T: Send>(numbers: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let left = Mutex::new(numbers);
    let results = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(number) = { left.lock().unwrap().next() } {
                    let result = run(number);
                    results.lock().unwrap().push((number, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
