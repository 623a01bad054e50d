//! For pods that find no GPU: who holds the GPUs, and how to get them.

use std::cmp::Reverse;

use gpuscale_api::metrics::Row;
use serde_json::{Value, json};

use crate::autoscaler::Autoscaler;
use crate::cluster::{Cluster, text};
use crate::top::rows;

const HOLDERS_NAMED: usize = 5;
const MORE_GPUS: &str = "Add GPU nodes, or lower maxReplicas to what the cluster has.";
const TAKE_PRIORITY: &str = "\
With a higher PriorityClass than the holders', its pods would evict theirs:
kubectl create priorityclass gpu-serving --value=100000
and in its pod template:
priorityClassName: gpu-serving";

/// `pending` is one of the target's pods that find no GPU.
pub async fn fix(
    cluster: &Cluster,
    autoscaler: &Autoscaler,
    target: &Value,
    pending: &Value,
) -> String {
    if waits_for_its_own_gpus(target) {
        return replace_in_place(autoscaler);
    }
    let priority = match text(&pending["spec"]["priorityClassName"]) {
        "" => TAKE_PRIORITY.to_owned(),
        class => format!(
            "Its PriorityClass, {class}, lets it evict only pods of a lower one. Lower the \
             holders' if they matter less."
        ),
    };
    format!("{}\n{MORE_GPUS}\n{priority}", holders(cluster, autoscaler).await)
}

/// A Deployment in a rollout, which has every replica that it wants, and has given up none for the
/// new pods.
fn waits_for_its_own_gpus(target: &Value) -> bool {
    let count = |field: &str| target["status"][field].as_u64().unwrap_or(0);
    target["kind"] == "Deployment"
        && count("updatedReplicas") < count("replicas")
        && target["spec"]["replicas"].as_u64().is_some_and(|it| count("availableReplicas") >= it)
}

fn replace_in_place(Autoscaler { namespace, target, .. }: &Autoscaler) -> String {
    let patch = json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}});
    format!(
        "Its rollout is stuck: the new pod waits for a GPU that an old one holds, and no old one \
         may go first. Let one go, which leaves a replica fewer while the new one starts:\n\
         kubectl patch -n {namespace} deployment/{} -p '{patch}'",
        target.name
    )
}

/// As far as the caller may see.
async fn holders(cluster: &Cluster, autoscaler: &Autoscaler) -> String {
    if let Ok(all) = rows(cluster, None, "gpuworkloads", "").await {
        return format!("GPUs are held by {}.", largest_others(all, autoscaler));
    }
    let namespace = &autoscaler.namespace;
    match rows(cluster, Some(namespace), "gpuworkloads", "").await {
        Ok(own) => format!(
            "In {namespace}, GPUs are held by {}. You cannot see the other namespaces.",
            largest_others(own, autoscaler)
        ),
        Err(why) => format!("Who holds the GPUs cannot be seen: {why}"),
    }
}

/// Those with idle GPUs come first, as the likeliest to give some up.
fn largest_others(mut workloads: Vec<Row>, autoscaler: &Autoscaler) -> String {
    let is_target = |row: &Row| {
        row.namespace == autoscaler.namespace
            && row.kind == autoscaler.target.kind
            && row.name == autoscaler.target.name
    };
    workloads.retain(|row| row.gpus > 0 && !is_target(row));
    workloads.sort_by_key(|row| Reverse((row.idle_gpus, row.gpus)));
    let named: Vec<String> = workloads.iter().take(HOLDERS_NAMED).map(describe).collect();
    match workloads.len() - named.len() {
        _ if named.is_empty() => "no other workload".into(),
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

fn describe(Row { namespace, kind, name, gpus, idle_gpus, .. }: &Row) -> String {
    let idle = if *idle_gpus > 0 { format!(", {idle_gpus} idle") } else { String::new() };
    format!("{}/{name} in {namespace} ({gpus}{idle})", kind.to_lowercase())
}
