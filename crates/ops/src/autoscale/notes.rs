//! What else must change, for the GpuAutoscaler to work and for no request to be lost.

use gpuscale_api::gateway::SHARED_LABEL;
use serde_json::Value;

use super::workload::Workload;
use crate::cluster::{Cluster, items, printable, text};
use crate::pod_template::{advice, selects};

pub async fn gather(cluster: &Cluster, workload: &Workload) -> Vec<String> {
    let mut notes = of_hpas(workload);
    notes.extend(lack_of_controller(cluster).await);
    notes.extend(of_gateway(cluster, workload).await);
    if let Some((engine, flag)) = workload.engine.zip(workload.missing_switch()) {
        notes.push(format!("{} shows its requests only with {flag}. Add that.", engine.name));
    }
    if workload.replicas == 0 && workload.wishes.min != Some(0) {
        notes.push("It has 0 replicas, which pauses a GpuAutoscaler. Scale it to 1.".into());
    }
    notes.extend(advice(workload.template()));
    notes
}

fn of_hpas(workload: &Workload) -> Vec<String> {
    let hpas = match &workload.hpas {
        Ok(hpas) => hpas,
        Err(why) => return vec![format!("An HPA on it must go. None could be looked for: {why}")],
    };
    let notes = hpas.iter().map(|hpa| {
        format!(
            "Its HPA, {}, must go. Until then the GpuAutoscaler changes nothing.\nkubectl delete -n {} {}",
            printable(&hpa.summary()),
            hpa.namespace,
            hpa.source()
        )
    });
    notes.collect()
}

/// Not everyone may read the server's Deployment.
async fn lack_of_controller(cluster: &Cluster) -> Option<String> {
    let server = cluster.server_pod().await?;
    let has_it = items(&server["containers"][0]["args"]).contains(&"--controller".into());
    (!has_it).then(|| "Nothing acts on it until the chart has controller.enabled=true.".into())
}

async fn of_gateway(cluster: &Cluster, workload: &Workload) -> Vec<String> {
    let (name, namespace) = (workload.name(), workload.namespace());
    let may_sleep = workload.wishes.min == Some(0);
    let Some(gateway) = &workload.wishes.gateway else {
        let note = format!(
            "It sleeps only behind a gateway. Give --gateway, or after applying it:\n\
             gpuscale expose {name} -n {namespace} --service SERVICE"
        );
        return Vec::from_iter(may_sleep.then_some(note));
    };
    let mut notes = Vec::new();
    if !has_apparent_port(workload.template()) {
        notes
            .push("Its pods do not say on which port they serve. Add port to spec.gateway.".into());
    }
    let Ok(services) = cluster.list("/api/v1", Some(namespace), "services", "").await else {
        return notes;
    };
    if !services.iter().any(|it| it["spec"]["selector"][SHARED_LABEL] == *gateway) {
        notes.push(format!(
            "{namespace} has no shared gateway {gateway}. Add it to the chart's gateways, or:\n\
             gpuscale expose --shared {gateway} -n {namespace} | kubectl apply -f -"
        ));
    }
    for service in services.iter().filter(|it| may_sleep && selects(it, workload.template())) {
        notes.push(format!(
            "A request to Service {} wakes nothing, so move its clients to {gateway}-gateway.",
            text(&service["metadata"]["name"])
        ));
    }
    notes
}

/// As the gateway finds it: the only one, or the one that a readiness probe asks.
fn has_apparent_port(pod: &Value) -> bool {
    let containers = || items(&pod["spec"]["containers"]).iter();
    let is_probed = |it: &Value| {
        ["httpGet", "tcpSocket"].iter().any(|way| it["readinessProbe"][way].is_object())
    };
    pod.is_null()
        || containers().flat_map(|it| items(&it["ports"])).count() == 1
        || containers().filter(|it| is_probed(it)).count() == 1
}
