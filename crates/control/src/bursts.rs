//! The policy's memory of bursts, as a status has it.

use gpuscale_api::autoscaler::{self as api, Bursts, GpuAutoscaler, Stray};
use gpuscale_policy::{
    Burst, BurstMemory, BurstOutlook, BurstSight, BurstSize, Policy, Rhythm, UsualTraffic,
};
use jiff::Timestamp;

use crate::input::Now;
use crate::stored::{self, round};

pub fn stored(autoscaler: &GpuAutoscaler) -> BurstMemory {
    let Some(bursts) = stored::status(autoscaler).and_then(|it| it.bursts.as_ref()) else {
        return BurstMemory::default();
    };
    BurstMemory {
        rhythms: bursts.rhythms.iter().filter_map(read_rhythm).collect(),
        strays: bursts.strays.iter().filter_map(read_stray).collect(),
        usual: bursts.usual.map(|api::UsualTraffic { rate, day_rate, pods, dispersion }| {
            UsualTraffic { rate, day_rate, pods, dispersion }
        }),
    }
}

/// `None` while it remembers none.
pub fn to_store(policy: &Policy, now: Now) -> Option<Bursts> {
    let BurstMemory { rhythms, strays, usual } = policy.burst_memory();
    let UsualTraffic { rate, day_rate, pods, dispersion } = usual?;
    Some(Bursts {
        expected: describe(policy.burst_outlook(now.since_epoch())),
        rhythms: rhythms.iter().map(write_rhythm).collect(),
        strays: strays.iter().map(write_stray).collect(),
        usual: Some(api::UsualTraffic {
            rate: round(rate),
            day_rate: round(day_rate),
            pods: round(pods),
            dispersion: round(dispersion),
        }),
    })
}

fn describe(BurstOutlook { due, floor }: BurstOutlook) -> Vec<String> {
    let floor = floor.filter(|pods| *pods > 1);
    let floor = floor.map(|pods| format!("bursts at no set times; it keeps {pods} pods for them"));
    due.iter().map(ToString::to_string).chain(floor).collect()
}

fn read_rhythm(it: &api::Rhythm) -> Option<Rhythm> {
    Some(Rhythm {
        period: it.period_seconds,
        last: read_time(&it.last)?,
        jitter: it.jitter_seconds,
        runs: it.runs.into(),
        trust: it.trust.into(),
        size: BurstSize {
            seconds: it.seconds,
            requests: it.requests,
            pods: it.pods,
            pods_variance: it.pods_deviation.powi(2),
            weight: it.sized_runs.into(),
        },
        surprise: None,
        is_doubted: false,
    })
}

fn write_rhythm(it: &Rhythm) -> api::Rhythm {
    api::Rhythm {
        period_seconds: round(it.period),
        last: write_time(it.last),
        jitter_seconds: round(it.jitter),
        runs: it.runs as u32,
        sized_runs: it.size.weight as u32,
        trust: it.trust as u32,
        seconds: it.size.seconds.round(),
        requests: it.size.requests.ceil(),
        pods: round(it.size.pods),
        pods_deviation: round(it.size.pods_variance.sqrt()),
    }
}

fn read_stray(&Stray { ref time, seconds, requests, pods, late, cold }: &Stray) -> Option<Burst> {
    Some(Burst {
        start: read_time(time)?,
        seconds,
        requests,
        pods,
        late,
        was_cold: cold == Some(true),
        sight: BurstSight::Clear,
    })
}

fn write_stray(it: &Burst) -> Stray {
    Stray {
        time: write_time(it.start),
        seconds: it.seconds.round(),
        requests: it.requests.ceil(),
        pods: round(it.pods),
        late: it.late.round(),
        cold: it.was_cold.then_some(true),
    }
}

fn read_time(text: &str) -> Option<f64> {
    Some(text.parse::<Timestamp>().ok()?.as_second() as f64)
}

fn write_time(seconds: f64) -> String {
    Timestamp::from_second(seconds as i64).unwrap_or_default().to_string()
}
