//! A decision, and its reason in plain words.

use std::fmt;

use gpuscale_fleet::Doubt;
use jiff::{SignedDuration, Timestamp};

use crate::goal::{HOUR, Measure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    /// Those of them that it would keep with no hold.
    pub needed: u32,
    pub course: Course,
    pub basis: Basis,
    pub serving: u32,
    /// Serving pods with no reading.
    pub unread: u32,
    /// As in the ledger.
    pub lost: u32,
    pub cold_start: f64,
    /// Whether it is worth deciding again soon.
    pub awaits_second_sample: bool,
    pub timeliness: Timeliness,
    /// Whether a gateway still holds requests from when no pod was serving.
    pub is_waking: bool,
}

/// How an objective has fared since the last decision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeliness {
    /// The requests whose times have become known, and the late ones. A first token counts before
    /// its request ends, so at one moment more can be late than are judged.
    pub judged: f64,
    pub late: f64,
    /// Those of the late ones that failed, or were given up early. A wider margin would not have helped.
    pub failed: f64,
    /// Those of the others that a histogram does not prove to be in time.
    pub unproven: f64,
    pub obstacle: Option<Obstacle>,
}

/// The next of some bursts that keep a rhythm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DueBurst {
    pub period: f64,
    /// Since the epoch.
    pub time: f64,
    /// With those for the usual load.
    pub pods: u32,
}

/// Why no number of replicas meets an objective.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The engine's page does not have it.
    NotShown(Measure),
    /// The seconds that a token takes for a request that runs alone.
    SlowAlone(f64),
    /// The share of first tokens that are late at pods with no queue.
    SlowFirstTokens(f64),
    /// The share of requests that are late as whole answers, of an engine that times no first token.
    Unstreamed(f64),
    /// Every engine that holds requests has long got no further with them.
    Standstill,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Up,
    Down,
    Enough,
    Queueing,
    /// For so many more seconds.
    Holding {
        seconds: f64,
    },
    InDoubt(Doubt),
    AtMinimum,
    Scheduled,
    ForBurst(DueBurst),
    AtMaximum {
        wanted: u32,
    },
    /// The policy takes none of these courses itself.
    Sleep,
    Awake,
    Wake,
    Surge,
    EndOfSurge,
    GivenUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Nothing,
    Total {
        total: f64,
        target: f64,
    },
    /// By a gateway, while no pod serves.
    Held {
        requests: f64,
    },
    /// For bursts that may come at any time, with the usual load.
    Strays {
        pods: f64,
    },
    Burst(DueBurst),
    Batch {
        held: f64,
        at_once: f64,
    },
    /// For a course that does not follow from the load.
    Cause(&'static str),
    /// In requests at once.
    Forecast {
        expected: f64,
        margin: f64,
        waiting: f64,
        capacity: f64,
        cold_start: f64,
    },
}

impl Decision {
    /// One that the policy has no part in.
    pub fn for_cause(replicas: u32, course: Course, cause: &'static str) -> Self {
        Self {
            replicas,
            needed: replicas,
            course,
            basis: Basis::Cause(cause),
            serving: 0,
            unread: 0,
            lost: 0,
            cold_start: 0.0,
            awaits_second_sample: false,
            timeliness: Timeliness::default(),
            is_waking: false,
        }
    }
}

impl fmt::Display for DueBurst {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The last digits of a period are chance.
        let unit = if self.period < 600.0 {
            10.0
        } else if self.period < 3.0 * HOUR {
            60.0
        } else {
            600.0
        };
        let period = SignedDuration::from_secs(((self.period / unit).round() * unit) as i64);
        let time = Timestamp::from_second((self.time + 30.0) as i64).unwrap_or_default();
        let time = time.strftime("%H:%M");
        let pods = if self.pods == 1 { "1 pod".into() } else { format!("{} pods", self.pods) };
        write!(f, "a burst every {period:#}; the next is due at {time} UTC and needs {pods}")
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { replicas, serving, unread, lost, .. } = self;
        match self.course {
            Course::Up => write!(f, "up to {replicas}"),
            Course::Down => write!(f, "down to {replicas}"),
            Course::Enough => write!(f, "{replicas} is enough"),
            Course::Queueing => {
                write!(f, "keeping {replicas}, since more would not shorten the queues")
            }
            Course::Holding { seconds } => {
                write!(f, "keeping {replicas} for another {seconds:.0} s, in case the load returns")
            }
            Course::InDoubt(Doubt::Unread) => {
                write!(f, "keeping {replicas}, since it never scales down without readings")
            }
            Course::InDoubt(Doubt::Unseen) => {
                write!(f, "keeping {replicas}, since it may not see every pod")
            }
            Course::InDoubt(Doubt::NotServing) => {
                write!(f, "keeping {replicas}, of which only {serving} are serving")
            }
            Course::Sleep => write!(f, "asleep"),
            Course::Awake => write!(f, "awake at {replicas}"),
            Course::Wake => write!(f, "woken to {replicas}"),
            Course::Surge => write!(f, "up to {replicas} for a while"),
            Course::EndOfSurge => write!(f, "back to {replicas}"),
            Course::GivenUp if *replicas == 0 => write!(f, "asleep"),
            Course::GivenUp => write!(f, "down to {replicas}"),
            Course::AtMinimum => write!(f, "at minReplicas, {replicas}"),
            Course::Scheduled => return write!(f, "at {replicas}, for a schedule"),
            Course::ForBurst(burst) => return write!(f, "at {replicas}, for {burst}"),
            Course::AtMaximum { wanted } => {
                write!(f, "at maxReplicas, {replicas}, though it needs {wanted}")
            }
        }?;
        match self.basis {
            Basis::Nothing if *serving == 0 => write!(f, ": no pod is serving"),
            Basis::Nothing => write!(f, ": too few pods are read"),
            Basis::Held { requests } => {
                write!(f, ": no pod is serving, and the gateway holds {requests} requests")
            }
            Basis::Strays { pods } => {
                write!(
                    f,
                    ": bursts have come at no set times, and the next may need {pods:.1} pods"
                )
            }
            Basis::Burst(burst) => write!(f, ": {burst}"),
            Basis::Batch { held, at_once } => write!(
                f,
                ": {held:.0} batch requests are held, and {at_once:.1} must run at once to keep batchWait"
            ),
            Basis::Cause(cause) => write!(f, ": {cause}"),
            Basis::Total { total, target } => {
                write!(f, ": the total is {total:.2}, at a target of {target} for each pod")
            }
            Basis::Forecast { expected, margin, waiting, capacity, cold_start } => write!(
                f,
                ": in {cold_start:.0} s, when a new pod could be Ready, it expects {expected:.1} requests at once and \
                 allows for {margin:.1} more; {waiting:.0} are waiting, and a pod runs {capacity:.1}"
            ),
        }?;
        if *unread > 0 {
            write!(f, "; {unread} of {serving} serving pods have no reading")?;
        }
        if *lost > 0 {
            write!(f, "; {lost} failed pods do not count")?;
        }
        Ok(())
    }
}
