//! One autoscaler's links, in the order in which they depend on each other. A metric's walk ends at
//! a broken one.

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason, ConditionStatus, LastDecision};
use gpuscale_api::metrics::Answer;
use gpuscale_api::reason::Reason;
use gpuscale_core::catalog::{Names, Origin};
use gpuscale_core::query::RECOMMENDATION_LIMIT_MS;
use jiff::{SignedDuration, Timestamp};

use super::check::{Check, Link, Status, UPGRADE};
use super::findings::Findings;
use super::gateway::Gateway;
use super::installation::{Installation, Unavailable};
use super::{advice, ahead, conditions, objective, packing, remedy, start, value};
use crate::autoscaler::{Autoscaler, Definition, Metric, Own, Subject};
use crate::cluster::Cluster;

/// The links that gpuscale's own answer tells of.
const FROM_POD_TO_METRIC: [Link; 4] = [Link::Pods, Link::Source, Link::Readings, Link::Metric];

/// Of any other, it may not be known which pod would go.
const DRAINABLE_KINDS: [&str; 3] = ["Deployment", "ReplicaSet", "StatefulSet"];

/// Within which a controller that has just been installed has become the leader, and written a status.
const FIRST_STEP: SignedDuration = SignedDuration::from_secs(15);

pub async fn walk(
    cluster: &Cluster,
    installation: &Installation,
    autoscaler: &Autoscaler,
    all: &[Autoscaler],
) -> Vec<Check> {
    if let Some(skipped) = reason_to_skip(installation, autoscaler) {
        return vec![skipped];
    }
    let findings = match Findings::gather(cluster, installation, autoscaler).await {
        Ok(findings) => findings,
        Err(check) => return vec![check],
    };
    let mut checks = findings.checks.clone();
    if let Definition::Own(own) = &autoscaler.definition {
        checks.push(controller(autoscaler, own));
    }
    let gateway = Gateway::find(&findings, all).await;
    checks.extend(gateway.checks(&findings).await);
    // There is no reading until a pod serves, and the gateway holds the requests until then.
    let rests = autoscaler.is_asleep() || gateway.is_waking(&findings);
    for metric in autoscaler.metrics.iter().filter(|_| !rests) {
        checks.extend(walk_metric(&findings, metric).await);
    }

    // Advice on an autoscaler that does not work at all would only distract.
    if !checks.iter().any(Check::is_broken) {
        checks.extend(
            conditions::check(&findings)
                .into_iter()
                .filter(|it| !(rests && it.link == Link::Readings)),
        );
        checks.extend(ahead::check(&findings));
        checks.extend(objective::check(&findings));
        checks.extend(start::check(&findings));
        checks.extend(packing::check(&findings).await);
        checks.extend(advice::on_rivals(autoscaler, all));
        checks.extend(advice::on_target(&findings));
        // An HPA does not wait for a gateway.
        let is_drainable = DRAINABLE_KINDS.contains(&autoscaler.target.kind.as_str());
        let is_undrained = gateway.is_absent() || autoscaler.is_hpa() || !is_drainable;
        checks.extend(advice::on_streams(&findings, !is_undrained));
    }
    checks
}

fn reason_to_skip(installation: &Installation, autoscaler: &Autoscaler) -> Option<Check> {
    // Such as KEDA's, whose target may rightly be at zero.
    let is_foreign = |metric: &Metric| {
        metric.subject == Subject::External
            && installation.api(metric.group()).is_ok_and(|api| !api.is_ours)
            && Names::default().resolve(&metric.name).is_none()
    };
    if let Definition::Unreadable(why) = &autoscaler.definition {
        Some(Check::skipped(Link::Controller, format!("this release cannot read it: {why}")))
    } else if autoscaler.metrics.is_empty() {
        let message = "it scales on CPU or memory, which metrics-server provides";
        Some(Check::skipped(Link::Metric, message))
    } else if autoscaler.metrics.iter().all(is_foreign) {
        let message = "its metrics come from another adapter, and not from gpuscale";
        Some(Check::skipped(Link::Api, message))
    } else {
        None
    }
}

fn controller(autoscaler: &Autoscaler, own: &Own) -> Check {
    let status = own.status.clone().unwrap_or_default();
    match (status.condition(&ConditionKind::Active), &status.last_decision) {
        // The advice on rivals says this.
        (Some(active), _) if active.reason == ConditionReason::OtherAutoscaler => {
            Check::ok(Link::Controller, "it stands back")
        }
        (Some(active), _) if active.status == ConditionStatus::False => {
            let fix = autoscaler.edit_command();
            Check::broken(Link::Controller, &active.reason, &active.message, fix)
        }
        (_, Some(decision)) if is_recent(decision) => Check::ok(Link::Controller, &decision.reason),
        (None, None) if autoscaler.created.is_some_and(|it| age(it) < FIRST_STEP) => {
            Check::skipped(Link::Controller, "it is too new to have a decision; ask again soon")
        }
        _ => Check::broken(
            Link::Controller,
            "NoController",
            "no controller has decided on it lately",
            format!("{UPGRADE} --set controller.enabled=true"),
        ),
    }
}

fn is_recent(decision: &LastDecision) -> bool {
    decision.time.parse().is_ok_and(|time| age(time).as_millis() <= RECOMMENDATION_LIMIT_MS.into())
}

fn age(time: Timestamp) -> SignedDuration {
    Timestamp::now().duration_since(time)
}

async fn walk_metric(findings: &Findings<'_>, metric: &Metric) -> Vec<Check> {
    let installation = findings.installation;
    // A GpuAutoscaler asks no API, and KEDA asks the server itself.
    let asks_api = findings.autoscaler.is_hpa() && !metric.is_direct;
    let api = asks_api.then(|| installation.api(metric.group()));
    let api = match api.transpose() {
        Ok(api) => api,
        // With no server at all, that is the one fault.
        Err(Unavailable::NotRegistered(check)) if !installation.can_ask() => {
            return vec![Check::skipped(Link::Api, check.message)];
        }
        Err(Unavailable::NotRegistered(check) | Unavailable::Broken(check)) => return vec![check],
    };
    let answer = value::explain(findings, metric).await;
    let is_known = answer
        .as_ref()
        .is_ok_and(|answer| !answer.values.is_empty() || Names::default().knows(&answer.metric));
    if let Some(api) = api.as_ref().filter(|_| answer.as_ref().is_ok_and(|it| it.forwarded)) {
        let message = format!("{} is answered by the adapter behind gpuscale", metric.name);
        return vec![Check::ok(Link::Api, message), value::check(findings, metric, api).await];
    }
    if !is_known && api.as_ref().is_some_and(|api| !api.is_ours) {
        let message = format!("{} comes from another adapter, and not from gpuscale", metric.name);
        return vec![Check::skipped(Link::Api, message)];
    }
    let mut checks = Vec::from_iter(api.as_ref().map(|api| api.check.clone()));
    match &answer {
        Ok(answer) => checks.extend(links(findings, metric, answer)),
        Err(why) => checks.extend(
            FROM_POD_TO_METRIC.map(|link| Check::unchecked(link, "ask gpuscale about it", why)),
        ),
    }
    if checks.iter().any(Check::is_broken) {
        return checks;
    }
    if let Some(api) = &api {
        checks.push(value::check(findings, metric, api).await);
    }
    if let Ok(answer) = &answer {
        checks.extend(advice::on_metric(findings, metric, answer));
    }
    checks
}

fn links(findings: &Findings<'_>, metric: &Metric, answer: &Answer) -> Vec<Check> {
    let fault = fault(findings, metric, answer);
    let mut checks = Vec::new();
    for link in FROM_POD_TO_METRIC {
        match &fault {
            Some(fault) if fault.link == link => checks.push(fault.clone()),
            // For a name that is no metric of pods, the links before say nothing.
            _ if answer.metric.is_empty() && link != Link::Metric => {}
            _ => checks.push(Check::ok(link, why_it_holds(link, findings, metric, answer))),
        }
        if checks.iter().any(Check::is_broken) {
            break;
        }
    }
    checks
}

/// The serving pods that have no value.
fn lacking(answer: &Answer) -> impl Iterator<Item = (&String, &Reason)> {
    answer.unread.iter().filter(|(_, reason)| remedy::link(&reason.code) != Link::Pods)
}

/// One that only some of the pods have is a warning.
fn fault(findings: &Findings<'_>, metric: &Metric, answer: &Answer) -> Option<Check> {
    if let Some(reason) = &answer.reason {
        return Some(remedy::broken(findings, &metric.name, reason));
    }
    let (pod, reason) = lacking(answer).next()?;
    let count = lacking(answer).count();
    let serving = count + answer.read;
    let message = format!("{count} of {serving} pods have no value; pod {pod}: {}", reason.message);
    let check = remedy::broken(findings, &metric.name, &Reason { message, ..reason.clone() });
    Some(Check { status: Status::Warning, ..check })
}

fn why_it_holds(link: Link, findings: &Findings<'_>, metric: &Metric, answer: &Answer) -> String {
    let serving = lacking(answer).count() + answer.read;
    let of_engine = value::metric_of(answer).is_some_and(|it| it.origin() == Origin::Engine);
    let age = answer.age_seconds.unwrap_or(0.0).ceil();
    match link {
        Link::Pods if of_engine => format!("{serving} serving"),
        Link::Pods => format!("{serving} serving, with GPUs"),
        Link::Source if of_engine => findings.engine.as_deref().unwrap_or("their own pages").into(),
        Link::Source => "their nodes have one".into(),
        Link::Readings if answer.read == 0 => "attributed".into(),
        Link::Readings => format!("attributed, and at most {age:.0} s old"),
        _ => format!("{} exists there", metric.name),
    }
}
