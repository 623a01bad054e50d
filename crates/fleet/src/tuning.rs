//! Every figure that was chosen, and not measured or derived. `scripts/vary-tuning.py` changes one at
//! a time, and shows what that does in the simulation.

use std::sync::OnceLock;

static IN_FORCE: OnceLock<Tuning> = OnceLock::new();

pub fn tuning() -> &'static Tuning {
    IN_FORCE.get_or_init(Tuning::default)
}

macro_rules! tuning {
    ($($(#[$reason:meta])* $name:ident: $value:expr,)*) => {
        #[derive(Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Tuning {
            $($(#[$reason])* pub $name: f64,)*
        }

        impl Default for Tuning {
            fn default() -> Self {
                Self { $($name: $value,)* }
            }
        }
    };
}

impl Tuning {
    /// For an experiment. It fails once a rule has been run.
    pub fn put_in_force(self) -> Result<(), Box<Self>> {
        IN_FORCE.set(self).map_err(Box::new)
    }
}

tuning! {
    // The time scales that all rules share, in seconds.
    /// Smooths a gauge. What is over sooner is chance.
    moment: 5.0,
    /// A queue or a gap of this length is no chance.
    lasting: 10.0,
    /// An HPA's period, and about one request.
    brief: 15.0,
    /// Readings follow a change within this: dcgm-exporter collects every 30 s.
    settling: 30.0,
    /// The shortest study of the pods that is believed, and the shortest hold.
    study: 60.0,
    /// What is usual for a pod is measured over this. It is also a usual cold start.
    recent: 120.0,
    /// Of a pod's capacity, and of the errors of forecasts.
    memory: 400.0,
    /// A start may take this long if it needs a new node.
    slow_start: 600.0,
    /// Of what changes only with the clients' habits.
    long_memory: 1800.0,

    // Evidence.
    /// The events that a rate or a share must rest on.
    enough: 10.0,
    /// The same for late requests, where waiting for more would hide a miss.
    few: 3.0,
    /// A count this many times over its support needs a second sample.
    spike: 2.0,
    /// Pods have room to spare if it is this many times the root of their load, which varies so much.
    spare_room: 0.8,
    /// A pod that takes this many cold starts is not counted on.
    overdue_starts: 3.0,
    /// An engine has hung after this many of its peers' pauses between two completions,
    hung_pauses: 12.0,
    /// and for as long as this many of their requests take.
    hung_requests: 4.0,
    /// An unread pod counts at up to this many times the usual. The others may have taken its load.
    usual_room: 1.2,

    // The forecast.
    /// It has four averages. Each remembers this many times as long as the one before.
    memory_step: 2.45,
    /// The standard errors by which a quicker one must be higher to be believed,
    significant_rise: 1.5,
    /// or lower,
    significant_fall: 1.8,
    /// or for a trend to be followed.
    significant_trend: 1.1,
    /// The part of the present excess of running requests that lasts for a cold start.
    persistence: 0.4,
    /// Ended requests may stand in for work that was not seen, up to this many standard deviations
    /// of what runs. Counts show a rise sooner, but cannot tell `/tokenize` from an answer.
    count_band: 3.0,
    /// While the load rises, work leads the completions, and a request seems longer by this part.
    ramp_error: 0.15,

    // The margin, in standard deviations of the forecast.
    /// For a goal of 1% late, before any debt or credit.
    margin: 2.05,
    /// In real traffic, each further such margin leaves about 1/e as many requests late.
    margin_per_e: 0.8,
    /// For each factor of e in a long cold start, since more of the error is then in rare surges.
    margin_for_start: 0.35,
    /// For each unit of the debt's pressure.
    margin_for_debt: 0.65,
    /// Credit counts for more, since a small fleet must give up a whole pod to spend any.
    margin_for_credit: 1.85,
    /// The hold keeps the highest need, which is a margin too. So this may be under 0.
    least_margin: -1.5,
    /// The part of the allowance that is spent. The rest is for a surge that cannot be made up for.
    aim: 0.87,
    /// The hours' worth of debt up to which the margin grows in step with it.
    linear_debt: 4.0,
    /// Beyond this many hours' worth, every start is taken to need a new node, where some have.
    deep_debt: 2.0,
    /// One pod's load has a longer tail than a normal distribution, so its variance counts for more.
    tail: 1.3,
    /// A router minds the load if its choices are no fuller than this part of chance's,
    mindful_routing: 0.6,
    /// and is blind to it from this part on.
    blind_routing: 0.9,
    /// An engine batches if a full pod's answers take this many times a lone one's.
    batching: 1.2,
    /// Its room for the latest burst grows by e to this power, for each unit of the debt's pressure.
    burst_room_growth: 0.3,

    // From the load to replicas.
    /// Room over the arrivals, for a queue to drain, a burst to pass or a capacity to be found out.
    headroom: 1.1,
    /// The part of the queued work that further pods should clear in one cold start.
    backlog_share: 0.4,
    /// A backlog that a shortage has left adds at most this part of the load.
    backlog_limit: 0.15,
    /// A replica is kept until this much of it is spare.
    dead_band: 0.15,
    /// It goes after it has been spare for this many cold starts, since getting it back costs one.
    hold_starts: 2.5,
    /// A total this part over a `target` is not yet a reason for another replica.
    tolerance: 0.03,
    /// A metric's newest sample is believed, less this many of its usual changes.
    jitters: 4.0,

    // Bursts.
    /// The usual traffic is of this many seconds. Bursts that are closer are one event.
    quiet: 180.0,
    /// A burst begins this many standard deviations over the usual arrivals,
    burst_onset: 5.0,
    /// and ends at this many.
    burst_end: 2.0,
    /// What lasts for more seconds than this is the usual traffic now.
    longest_burst: 1200.0,
    /// One that is this many times as long or as large as those that are known is something else.
    outlasting: 1.5,
    /// However alike they have been, the next may differ by this part.
    burst_error: 0.06,
    /// Pods are Ready this many of a rhythm's usual errors before its time.
    rhythm_jitters: 2.5,
    /// The logarithm of how unlikely it must be that a rhythm is chance.
    rhythm_evidence: 3.5,
    /// Strays get a floor if they make this many times the requests late that may be,
    floor_share: 2.0,
    /// or half of that with this many hours' worth of debt,
    floor_debt: 12.0,
    /// until none has come for this many of their gaps.
    floor_gaps: 8.0,
    /// As `margin` and `margin_for_debt`, in standard deviations of the bursts' sizes. Those have a
    /// long tail, as when a job runs twice.
    burst_margin: 2.4,
    burst_margin_for_debt: 1.2,

    // What a pod can do.
    /// Pods with a lasting queue that run under this part of their capacity prove it wrong.
    refuted_under: 0.8,
    /// A guess at how tokens slow down counts as much as loads that differ by this part.
    guess_weight: 0.15,
    /// The weight of what pods show while they take over lost ones' load, with a flood of prompts.
    trust_after_loss: 0.02,
    /// That line is believed this many times above or below what the pods have shown.
    reach: 3.0,
    /// A pod whose tokens take this many times as long as that line says is reading a long prompt.
    held_up: 2.0,
    /// With each so many hours' worth of new debt, a pod is taken to manage 1/e as much in time.
    capacity_debt: 1.0,

    // While most of the prompts are cached. A fleet whose caches overflow has several times the work
    // within a minute, so it keeps away from that edge.
    /// In place of `aim` and `least_margin`.
    warm_aim: 0.5,
    least_warm_margin: 1.5,
    /// The least room over the load, once a pod has been seen full.
    warm_headroom: 0.2,
    /// The part of the pods that stays for `recent`.
    warm_pods_kept: 0.9,

    // Batch requests.
    /// The part of a pod that they may fill, and what each hour's worth of debt takes off that.
    batch_part: 0.9,
    batch_part_for_debt: 0.1,
}
