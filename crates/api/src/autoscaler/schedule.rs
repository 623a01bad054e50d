//! A floor under the replicas, by the clock.

use kube::KubeSchema;
use kube::core::Rule;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, KubeSchema, Deserialize, Serialize)]
#[x_kube(validation = Rule::new("self.start != self.end").message("start and end are the same"))]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// When its pods are to be Ready, as in a CronJob: "0 8 * * 1-5" is 8:00 on weekdays.
    #[schemars(length(max = 128))]
    #[x_kube(validation = is_cron())]
    pub start: String,
    /// It holds from each start until the next of these.
    #[schemars(length(max = 128))]
    #[x_kube(validation = is_cron())]
    pub end: String,
    /// Such as Europe/Berlin. UTC if left out.
    #[schemars(length(min = 1, max = 64))]
    // An unknown zone makes the rule fail to evaluate.
    #[x_kube(validation = Rule::new("timestamp('2026-01-01T00:00:00Z').getHours(self) >= 0")
        .message("must name a time zone, such as Europe/Berlin"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    #[schemars(range(min = 1))]
    pub min_replicas: i32,
}

fn is_cron() -> Rule {
    let values = [
        "[0-5]?[0-9]",
        "[01]?[0-9]|2[0-3]",
        "0?[1-9]|[12][0-9]|3[01]",
        "0?[1-9]|1[0-2]|[a-z]{3}",
        "0?[0-7]|[a-z]{3}",
    ];
    let field = |value: &str| {
        let item = format!("([*?]|({value})(-({value}))?)(/[0-9]+)?");
        format!("{item}(,{item})*")
    };
    let fields = values.map(field).join(" +");
    Rule::new(format!("self.matches('(?i)^ *({fields}|@[a-z]+) *$')")).message(
        "must be a minute (0-59), an hour (0-23), a day (1-31), a month (1-12) and a weekday (0-7), \
         as in 0 8 * * 1-5",
    )
}
