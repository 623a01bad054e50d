//! One autoscaler's links, in the order in which they depend on each other. A metric's walk ends at
//! a broken one.

use gpuscale_core::metric::Names;
use gpuscale_core::overview::{Answer, Reason, Row};
use gpuscale_core::pod::blames_gpus;
use gpuscale_core::query::RECOMMENDATION_LIMIT_MS;
use serde::Deserialize;
use serde_json::Value;

use super::installation::{Answering, CUSTOM, EXTERNAL, Installation, UPGRADE};
use super::remedy::{self, LINKS};
use super::{Check, Status, advice};
use crate::autoscaler::{Autoscaler, Kind, Metric, quantity};
use crate::cluster::{Cluster, Failure, OWN_API, condition, encode, items, text};
use crate::top::rows;

/// What has been found out about an autoscaler's target.
pub struct Walk<'a> {
    cluster: &'a Cluster,
    pub installation: &'a Installation,
    pub autoscaler: &'a Autoscaler,
    pub target: Value,
    pub selector: String,
    pub pods: Vec<Value>,
    /// The namespace's GPU workloads, and the name of the target's inference server.
    pub workloads: usize,
    pub server: Option<String>,
    pub has_network_policy: bool,
}

pub async fn walk(
    cluster: &Cluster,
    installation: &Installation,
    autoscaler: &Autoscaler,
    all: &[Autoscaler],
) -> Vec<Check> {
    if autoscaler.metrics.is_empty() {
        return vec![Check::skipped(
            "metric",
            "it scales on CPU or memory, which metrics-server provides",
        )];
    }
    // Such as KEDA's, whose target may rightly be at zero.
    let is_foreign = |it: &Metric| {
        installation.api(group(it)).is_ok_and(|api| !api.is_ours)
            && Names::default().resolve(&it.name).is_none()
    };
    if autoscaler.is_hpa
        && autoscaler.metrics.iter().all(|it| it.kind == Kind::External && is_foreign(it))
    {
        return vec![Check::skipped(
            "api",
            "its metrics come from another adapter, and not from gpuscale",
        )];
    }
    let (walk, mut checks) = match Walk::begin(cluster, installation, autoscaler).await {
        Ok(begun) => begun,
        Err(check) => return vec![check],
    };
    let rivals = advice::rivals(autoscaler, all);
    checks.extend((!autoscaler.is_hpa).then(|| controller(autoscaler)));
    for metric in &autoscaler.metrics {
        checks.extend(walk.metric(metric).await);
    }
    // Advice on an autoscaler that does not work at all would only distract.
    if checks.iter().all(|check| check.status != Status::Broken) {
        checks.extend(rivals.into_iter().chain(advice::on_target(&walk)));
    }
    checks
}

fn group(metric: &Metric) -> &'static str {
    if metric.kind == Kind::External { EXTERNAL } else { CUSTOM }
}

fn controller(autoscaler: &Autoscaler) -> Check {
    let (active, decision) =
        (condition(&autoscaler.object, "Active"), &autoscaler.object["status"]["lastDecision"]);
    let age = text(&decision["time"])
        .parse()
        .map(|time| jiff::Timestamp::now().duration_since(time).as_millis());
    let edit = format!("kubectl edit -n {} {}", autoscaler.namespace(), autoscaler.title());
    match text(&active["reason"]) {
        // The advice on rivals says this.
        "OtherAutoscaler" => Check::ok("controller", "it stands back"),
        reason if active["status"] == "False" => {
            Check::broken("controller", reason, text(&active["message"]), edit)
        }
        _ if age.is_ok_and(|age| age <= RECOMMENDATION_LIMIT_MS.into()) => {
            Check::ok("controller", text(&decision["reason"]))
        }
        _ => Check::broken(
            "controller",
            "NoController",
            "no controller has decided on it lately",
            format!("{UPGRADE} --set controller.enabled=true"),
        ),
    }
}

impl<'a> Walk<'a> {
    async fn begin(
        cluster: &'a Cluster,
        installation: &'a Installation,
        autoscaler: &'a Autoscaler,
    ) -> Result<(Self, Vec<Check>), Check> {
        let (namespace, target) = (autoscaler.namespace(), autoscaler.target());
        let what = format!("{} {}", target.kind, target.name);
        let read = async {
            let (root, plural) = cluster
                .locate(
                    text(&autoscaler.object["spec"]["scaleTargetRef"]["apiVersion"]),
                    &target.kind,
                )
                .await?;
            let path = format!("{root}/namespaces/{namespace}/{plural}/{}", encode(&target.name));
            Ok((cluster.get(&format!("{path}/scale")).await?, cluster.get(&path).await?, plural))
        };
        let (scale, object, plural) = read.await.map_err(|why| match why {
            Failure::NotFound(why) => {
                let fix = format!(
                    "Mend scaleTargetRef:\nkubectl edit -n {namespace} {}",
                    autoscaler.title()
                );
                Check::broken("target", "NoTarget", format!("{what} cannot be scaled: {why}"), fix)
            }
            other => Check::unchecked(
                "target",
                &format!("read {what}, which the other links depend on"),
                &other,
            ),
        })?;
        let Some(replicas @ 1..) = scale["spec"]["replicas"].as_u64() else {
            let fix = format!("kubectl scale -n {namespace} {plural}/{} --replicas=1", target.name);
            return Err(Check::broken(
                "target",
                "ScaledToZero",
                format!("{what} has 0 replicas, and no reading can wake it"),
                fix,
            ));
        };
        let selector = text(&scale["status"]["selector"]).to_owned();
        let (pods, policies, own, workloads) = futures::join!(
            cluster.list("/api/v1", Some(namespace), "pods", &selector),
            cluster.list("/apis/networking.k8s.io/v1", Some(namespace), "networkpolicies", ""),
            rows(cluster, Some(namespace), "gpupods", &selector),
            // Listing has the server contact the pods, so it is done only for the one metric that
            // needs it.
            async {
                let is_needed = autoscaler.metrics.iter().any(advice::describes_exporter);
                if is_needed {
                    rows(cluster, Some(namespace), "gpuworkloads", "").await
                } else {
                    Ok(Vec::new())
                }
            },
        );
        let mut checks = vec![Check::ok(
            "target",
            format!("{what} has {replicas} replica{}", if replicas == 1 { "" } else { "s" }),
        )];
        checks.extend(
            pods.as_ref().err().map(|why| Check::unchecked("scheduling", "list its pods", why)),
        );
        let walk = Self {
            cluster,
            installation,
            autoscaler,
            target: object,
            selector,
            pods: pods.unwrap_or_default(),
            workloads: workloads.map_or(0, |all| all.len()),
            server: own.into_iter().flatten().find_map(|row: Row| row.server),
            has_network_policy: policies.is_ok_and(|all| !all.is_empty()),
        };
        Ok((walk, checks))
    }

    pub fn pending_for_gpus(&self) -> usize {
        self.pods
            .iter()
            .filter(|pod| blames_gpus(text(&condition(pod, "PodScheduled")["message"])))
            .count()
    }

    async fn metric(&self, metric: &Metric) -> Vec<Check> {
        let api = match self
            .autoscaler
            .is_hpa
            .then(|| self.installation.api(group(metric)))
            .transpose()
        {
            Ok(api) => api,
            // With no server at all, that is the one fault.
            Err(check) if !self.installation.can_ask() && check.code == "NotRegistered" => {
                return vec![Check::skipped("api", check.message)];
            }
            Err(check) => return vec![check],
        };
        let answer = self.ask(metric).await;
        if api.as_ref().is_some_and(|api| !api.is_ours)
            && !answer.as_ref().is_ok_and(|it| !it.metric.is_empty())
        {
            return vec![Check::skipped(
                "api",
                format!("{} comes from another adapter, and not from gpuscale", metric.name),
            )];
        }
        let mut checks = Vec::from_iter(api.as_ref().map(|api| api.check.clone()));
        match &answer {
            Ok(answer) => checks.extend(self.links(metric, answer)),
            Err(why) => checks.extend(
                LINKS.map(|(link, _)| Check::unchecked(link, "ask gpuscale about it", why)),
            ),
        }
        if checks.iter().any(|check| check.status == Status::Broken) {
            return checks;
        }
        if let Some(api) = &api {
            checks.push(self.value(metric, api).await);
        }
        checks.extend(answer.iter().flat_map(|answer| advice::on_metric(self, metric, answer)));
        checks
    }

    async fn ask(&self, metric: &Metric) -> Result<Answer, Failure> {
        let about = match metric.kind {
            Kind::Pods => format!("labelSelector={}", encode(&self.selector)),
            Kind::Object => format!(
                "kind={}&name={}",
                encode(text(&metric.described["kind"])),
                encode(text(&metric.described["name"]))
            ),
            Kind::External => "external=true".into(),
        };
        let (namespace, name, selector) =
            (self.autoscaler.namespace(), encode(&metric.name), encode(&metric.selector));
        let path = format!(
            "{OWN_API}/namespaces/{namespace}/answers?metric={name}&metricLabelSelector={selector}&{about}"
        );
        Answer::deserialize(&self.cluster.get(&path).await?["status"])
            .map_err(|error| Failure::Other(error.to_string()))
    }

    fn links(&self, metric: &Metric, answer: &Answer) -> Vec<Check> {
        let lacking: Vec<(&String, &Reason)> =
            answer.unread.iter().filter(|(_, it)| remedy::link(&it.code) != "pods").collect();
        let fault = match (&answer.reason, lacking.first()) {
            (Some(reason), _) => Some(remedy::broken(self, &metric.name, reason)),
            (None, Some((pod, Reason { code, message }))) => {
                let message = format!(
                    "{} of {} pods have no value; pod {pod}: {message}",
                    lacking.len(),
                    lacking.len() + answer.read
                );
                Some(Check {
                    status: Status::Warning,
                    ..remedy::broken(self, &metric.name, &Reason { code: code.clone(), message })
                })
            }
            (None, None) => None,
        };
        let serving = lacking.len() + answer.read;
        let is_of_server = advice::field(answer).is_some_and(|field| field.is_of_server());
        let sound = [
            format!("{serving} serving{}", if is_of_server { "" } else { ", with GPUs" }),
            if is_of_server {
                self.server.as_deref().unwrap_or("their own pages")
            } else {
                "their nodes have one"
            }
            .to_owned(),
            format!(
                "attributed, and at most {:.0} s old",
                answer.age_seconds.unwrap_or(0.0).ceil()
            ),
            format!("{} exists there", metric.name),
        ];
        let mut checks = Vec::new();
        for ((link, _), message) in LINKS.into_iter().zip(sound) {
            match &fault {
                Some(fault) if fault.link == link => checks.push(fault.clone()),
                // For a name that is no metric of pods, the links before say nothing.
                _ if answer.metric.is_empty() && link != "metric" => {}
                _ => checks.push(Check::ok(
                    link,
                    if link == "readings" && answer.read == 0 { "attributed" } else { &message },
                )),
            }
            if checks.last().is_some_and(|check| check.status == Status::Broken) {
                break;
            }
        }
        checks
    }

    /// Asks as the HPA does.
    async fn value(&self, metric: &Metric, api: &Answering) -> Check {
        let (name, selector) = (encode(&metric.name), encode(&metric.selector));
        let ask = async {
            let rest = match metric.kind {
                Kind::Pods => {
                    format!(
                        "pods/*/{name}?labelSelector={}&metricLabelSelector={selector}",
                        encode(&self.selector)
                    )
                }
                Kind::External => format!("{}?labelSelector={selector}", name.to_lowercase()),
                Kind::Object if metric.described["kind"] == "Namespace" => {
                    format!("metrics/{name}?metricLabelSelector={selector}")
                }
                Kind::Object => {
                    let version = text(&metric.described["apiVersion"]);
                    let (_, plural) =
                        self.cluster.locate(version, text(&metric.described["kind"])).await?;
                    let group = version
                        .split_once('/')
                        .map(|(group, _)| format!(".{}", encode(group)))
                        .unwrap_or_default();
                    format!(
                        "{plural}{group}/{}/{name}?metricLabelSelector={selector}",
                        encode(text(&metric.described["name"]))
                    )
                }
            };
            self.cluster
                .get(&format!("{}/namespaces/{}/{rest}", api.root, self.autoscaler.namespace()))
                .await
        };
        let values = |list: Value| {
            items(&list["items"])
                .iter()
                .filter_map(|it| quantity(text(&it["value"])))
                .collect::<Vec<_>>()
        };
        let why = match ask.await.map(values) {
            Ok(values) if values.is_empty() => "the list is empty".into(),
            Ok(values) => {
                let divisor = if metric.kind == Kind::Pods { values.len() as f64 } else { 1.0 };
                let value = (values.iter().sum::<f64>() / divisor * 100.0).round() / 100.0;
                return Check::ok(
                    "value",
                    format!(
                        "{value} arrives, at a target of {}",
                        metric.target.unwrap_or_default()
                    ),
                );
            }
            Err(why @ Failure::Forbidden(_)) => {
                return Check::unchecked("value", "read this metric", &why);
            }
            Err(why) => why.to_string(),
        };
        let edit =
            format!("kubectl edit -n {} {}", self.autoscaler.namespace(), self.autoscaler.title());
        let (code, fix) =
            if api.is_ours { ("NoValue", &edit) } else { ("OtherAdapter", &api.check.fix) };
        Check::broken("value", code, format!("the HPA gets no value: {why}"), fix)
    }
}
