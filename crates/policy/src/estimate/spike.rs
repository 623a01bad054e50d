//! Keeps one wrong sample out of the estimates (safety rule 2).
//!
//! A figure is believed if something bears it out: what any pod has lately been believed to have,
//! the pod's own last samples, or another pod's sample of now. A real rise is borne out by its
//! second sample.

/// The seconds over which a believed peak fades.
const MEMORY: f64 = 60.0;

/// How far over its support a figure may be.
#[derive(Clone, Copy)]
pub enum Room {
    None,
    /// For small counts, whose chance peaks are the load. They are averaged before they are used.
    ForChance,
}

/// What the fleet says of one figure.
#[derive(Clone, Copy, Default)]
pub struct Support {
    believed_peak: f64,
    second_highest: f64,
}

impl Support {
    /// `present` are the pods' raw figures, or none if pods cannot vouch for each other.
    pub fn begin_look(&mut self, seconds: f64, present: impl Iterator<Item = f64>) {
        self.believed_peak *= (1.0 - seconds / MEMORY).max(0.5);
        self.second_highest = second_highest(present);
    }
}

/// 0 for fewer than two.
pub fn second_highest(figures: impl Iterator<Item = f64>) -> f64 {
    let mut highest = 0.0_f64;
    let mut second = 0.0_f64;
    for figure in figures {
        second = second.max(figure.min(highest));
        highest = highest.max(figure);
    }
    second
}

/// One figure of one pod.
#[derive(Clone, Copy, Default)]
pub struct Vetted {
    /// Newest first.
    raw: [f64; 4],
    believed: Option<f64>,
}

impl Vetted {
    pub fn add(&mut self, raw: f64, fleet: &mut Support, room: Room) {
        let support = self.highest_lately().max(fleet.believed_peak).max(fleet.second_highest);
        let limit = match room {
            Room::None => support,
            Room::ForChance => 2.0 * support + 4.0,
        };
        let believed = if raw <= limit { raw } else { self.believed.unwrap_or(support) };
        self.raw.rotate_right(1);
        self.raw[0] = raw;
        self.believed = Some(believed);
        fleet.believed_peak = fleet.believed_peak.max(believed);
    }

    pub fn believed(&self) -> f64 {
        self.believed.unwrap_or(0.0)
    }

    pub fn newest(&self) -> f64 {
        self.raw[0]
    }

    /// Of the raw samples, so one that is wrongly low does not count.
    pub fn highest_lately(&self) -> f64 {
        self.raw.into_iter().fold(0.0, f64::max)
    }
}
