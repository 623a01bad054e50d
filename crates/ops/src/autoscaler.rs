//! HPAs and GpuAutoscalers, in one shape.

use gpuscale_api::autoscaler::{Condition, ConditionKind, ConditionStatus, Mode, Spec, Status};
use gpuscale_api::group::ApiGroup;
use gpuscale_api::quantity::quantity;
use gpuscale_core::cluster::Reference;
use gpuscale_fleet::tuning;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, Failure, items, text};
use crate::keda;

const HPA_TOLERANCE: f64 = 0.1;

pub struct Autoscaler {
    pub namespace: String,
    pub name: String,
    pub target: Reference,
    pub target_api_version: String,
    pub created: Option<jiff::Timestamp>,
    /// Without those on CPU and memory.
    pub metrics: Vec<Metric>,
    pub definition: Definition,
}

pub enum Definition {
    Hpa(Value),
    Own(Box<Own>),
    /// A GpuAutoscaler that this release cannot read, and why not.
    Unreadable(String),
}

/// A GpuAutoscaler without its metadata, in which a tenant can store what does not decode.
#[derive(Deserialize)]
pub struct Own {
    pub spec: Spec,
    pub status: Option<Status>,
}

pub struct Metric {
    pub subject: Subject,
    pub name: String,
    pub selector: String,
    /// `None` for a GpuAutoscaler's objective.
    pub target: Option<f64>,
    /// Whether the target is an `AverageValue`.
    pub is_average: bool,
    /// Whether KEDA reads it from gpuscale's Service, past the API server.
    pub is_direct: bool,
}

#[derive(PartialEq)]
pub enum Subject {
    Pods,
    Object { api_version: String, described: Reference },
    External,
}

pub struct Autoscalers {
    pub hpas: Result<Vec<Autoscaler>, Failure>,
    /// Where the CRD is missing there are none.
    pub own: Result<Vec<Autoscaler>, Failure>,
}

impl Cluster {
    pub(crate) async fn autoscalers(&self) -> Autoscalers {
        let namespace = self.namespace.as_deref();
        let (hpas, own) = futures::join!(
            self.list("/apis/autoscaling/v2", namespace, "horizontalpodautoscalers", ""),
            self.list("/apis/gpuscale.dev/v1alpha1", namespace, "gpuautoscalers", ""),
        );
        let is_undefined =
            matches!(self.get("/apis/gpuscale.dev").await, Err(Failure::NotFound(_)));
        let own = if is_undefined { Ok(Vec::new()) } else { own };
        let scaled_objects = match &hpas {
            Ok(hpas) if hpas.iter().any(|hpa| keda::owner(hpa).is_some()) => {
                self.list("/apis/keda.sh/v1alpha1", namespace, "scaledobjects", "").await
            }
            _ => Ok(Vec::new()),
        };
        let scaled_objects = scaled_objects.unwrap_or_default();
        Autoscalers {
            hpas: hpas.map(|all| {
                all.iter().map(|it| Autoscaler::from_hpa(it, &scaled_objects)).collect()
            }),
            own: own.map(|list| list.iter().map(Autoscaler::from_own).collect()),
        }
    }
}

impl Autoscaler {
    fn from_hpa(object: &Value, scaled_objects: &[Value]) -> Self {
        let specs = items(&object["spec"]["metrics"]).iter();
        let unveil = |metric: Metric| match keda::question(object, &metric.name, scaled_objects) {
            Some(question) => metric.standing_for(question),
            None => metric,
        };
        let metrics = specs.filter_map(Metric::of_hpa).map(unveil).collect();
        Self::new(object, metrics, Definition::Hpa(object.clone()))
    }

    fn from_own(object: &Value) -> Self {
        match Own::deserialize(object) {
            Ok(own) => Self::new(object, vec![Metric::of(&own.spec)], Definition::Own(own.into())),
            Err(error) => Self::new(object, Vec::new(), Definition::Unreadable(error.to_string())),
        }
    }

    /// Both kinds name themselves and their target alike.
    fn new(object: &Value, metrics: Vec<Metric>, definition: Definition) -> Self {
        let target = &object["spec"]["scaleTargetRef"];
        Self {
            namespace: text(&object["metadata"]["namespace"]).into(),
            name: text(&object["metadata"]["name"]).into(),
            target: reference(target),
            target_api_version: text(&target["apiVersion"]).into(),
            created: text(&object["metadata"]["creationTimestamp"]).parse().ok(),
            metrics,
            definition,
        }
    }

    pub fn is_hpa(&self) -> bool {
        matches!(self.definition, Definition::Hpa(_))
    }

    /// As kubectl takes it.
    pub fn title(&self) -> String {
        format!("{}/{}", if self.is_hpa() { "hpa" } else { "gpuautoscaler" }, self.name)
    }

    /// What its user has written: itself, or KEDA's ScaledObject.
    pub fn source(&self) -> String {
        match &self.definition {
            Definition::Hpa(hpa) if let Some(name) = keda::owner(hpa) => {
                format!("scaledobject/{name}")
            }
            _ => self.title(),
        }
    }

    pub fn edit_command(&self) -> String {
        format!("kubectl edit -n {} {}", self.namespace, self.source())
    }

    /// Whether it writes the target's replicas.
    pub fn acts(&self) -> bool {
        !matches!(&self.definition, Definition::Own(own) if own.spec.mode == Mode::Recommend)
    }

    pub fn own(&self) -> Option<&Own> {
        match &self.definition {
            Definition::Own(own) => Some(own),
            _ => None,
        }
    }

    /// Whether 0 replicas are a sleep, from which a gateway wakes its target.
    pub fn is_asleep(&self) -> bool {
        self.own().and_then(|own| own.status.as_ref()).is_some_and(|it| it.asleep_since.is_some())
    }

    /// The share by which a value must be over the target for it to scale up.
    pub fn tolerance(&self) -> f64 {
        match &self.definition {
            Definition::Hpa(hpa) => {
                let tolerance = &hpa["spec"]["behavior"]["scaleUp"]["tolerance"];
                quantity(text(tolerance)).unwrap_or(HPA_TOLERANCE)
            }
            _ => tuning().tolerance,
        }
    }

    /// Such as `gpu_utilization=60 (1-8)`.
    pub fn summary(&self) -> String {
        match &self.definition {
            Definition::Hpa(hpa) => {
                let spec = &hpa["spec"];
                let goal = |it: &Metric| format!("{}={}", it.name, it.target.unwrap_or_default());
                let goals = self.metrics.iter().map(goal).collect::<Vec<_>>().join(",");
                let goals = if goals.is_empty() { "cpu or memory" } else { &goals };
                format!("{goals} ({}-{})", spec["minReplicas"], spec["maxReplicas"])
            }
            Definition::Own(own) => own.summary(),
            Definition::Unreadable(_) => "unreadable".into(),
        }
    }
}

impl Own {
    fn summary(&self) -> String {
        let Spec { min_replicas, max_replicas, .. } = self.spec;
        let goal = match (&self.spec.target, &self.spec.objective) {
            (Some(target), _) => format!("{}={}", target.metric, target.average_value),
            (None, Some(it)) => {
                let limits = [
                    ("wait", &it.queue_wait),
                    ("first", &it.first_token),
                    ("token", &it.time_per_token),
                ];
                let given =
                    limits.map(|(name, limit)| limit.as_ref().map(|it| format!(" {name}={it}")));
                format!("p{}{}", it.percentile, String::from_iter(given.into_iter().flatten()))
            }
            (None, None) => "no goal".into(),
        };
        let advice = match self.status.as_ref().and_then(|status| status.last_decision.as_ref()) {
            Some(decision) if self.spec.mode == Mode::Recommend => {
                format!(", recommends {}", decision.replicas)
            }
            _ => String::new(),
        };
        let status = self.status.as_ref();
        let in_time = status.and_then(|status| status.attainment?.last_hour);
        let in_time = in_time.map(|percent| format!(", {percent:.2}% in time")).unwrap_or_default();
        let miss = self.miss().map(|miss| format!(", missed: {}", miss.reason)).unwrap_or_default();
        format!("{goal} ({min_replicas}-{max_replicas}{advice}){in_time}{miss}")
    }

    /// The condition `ObjectiveMet`, if it is False.
    pub fn miss(&self) -> Option<&Condition> {
        let met = self.status.as_ref()?.condition(&ConditionKind::ObjectiveMet)?;
        (met.status == ConditionStatus::False).then_some(met)
    }
}

impl Metric {
    fn of(spec: &Spec) -> Self {
        Self {
            subject: Subject::Pods,
            name: spec.metric().into(),
            selector: String::new(),
            target: spec.target.as_ref().map(|target| target.average_value),
            is_average: true,
            is_direct: false,
        }
    }

    /// `None` for CPU and memory.
    fn of_hpa(spec: &Value) -> Option<Self> {
        let (source, subject) = if let Some(source) = spec.get("pods") {
            (source, Subject::Pods)
        } else if let Some(source) = spec.get("object") {
            let object = &source["describedObject"];
            let api_version = text(&object["apiVersion"]).into();
            (source, Subject::Object { api_version, described: reference(object) })
        } else {
            (spec.get("external")?, Subject::External)
        };
        let is_average = subject == Subject::Pods || source["target"]["type"] == "AverageValue";
        let target = &source["target"][if is_average { "averageValue" } else { "value" }];
        Some(Self {
            subject,
            name: text(&source["metric"]["name"]).into(),
            selector: selector(&source["metric"]["selector"]),
            target: quantity(text(target)),
            is_average,
            is_direct: false,
        })
    }

    /// Of KEDA's HPA, with what KEDA itself asks.
    fn standing_for(self, keda::Question { described, metric, selector }: keda::Question) -> Self {
        let subject = Subject::Object { api_version: String::new(), described };
        Self { subject, name: metric, selector, is_direct: true, ..self }
    }

    /// Which an HPA asks for it.
    pub fn group(&self) -> ApiGroup {
        if self.subject == Subject::External { ApiGroup::External } else { ApiGroup::Custom }
    }

    pub fn describes_exporter(&self) -> bool {
        matches!(&self.subject, Subject::Object { described, .. } if described.is_exporter_service())
    }
}

fn reference(object: &Value) -> Reference {
    Reference::new(text(&object["kind"]), text(&object["name"]))
}

/// A `LabelSelector` as text.
pub fn selector(selector: &Value) -> String {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = items(&selector["matchExpressions"]).iter().map(|expression| {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).iter().map(text).collect::<Vec<_>>().join(",");
        match text(&expression["operator"]) {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({values})", operator.to_lowercase()),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}
