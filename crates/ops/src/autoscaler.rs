//! HPAs and GpuAutoscalers, in one shape.

use gpuscale_core::pod::Reference;
use serde_json::Value;

use crate::cluster::{Cluster, Failure, items, text};

pub struct Autoscaler {
    pub is_hpa: bool,
    pub object: Value,
    /// Without those on CPU and memory.
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pods,
    Object,
    External,
}

pub struct Metric {
    pub kind: Kind,
    pub name: String,
    pub selector: String,
    pub described: Value,
    /// `None` for a GpuAutoscaler's objective.
    pub target: Option<f64>,
    /// Whether the target is an `AverageValue`.
    pub is_average: bool,
}

impl Cluster {
    /// The HPAs, and the GpuAutoscalers. Where the CRD is missing there are none of those.
    pub(crate) async fn autoscalers(&self) -> [Result<Vec<Autoscaler>, Failure>; 2] {
        let (hpas, own) = futures::join!(
            self.list(
                "/apis/autoscaling/v2",
                self.namespace.as_deref(),
                "horizontalpodautoscalers",
                ""
            ),
            self.list(
                "/apis/gpuscale.dev/v1alpha1",
                self.namespace.as_deref(),
                "gpuautoscalers",
                ""
            ),
        );
        let is_undefined =
            matches!(self.get("/apis/gpuscale.dev").await, Err(Failure::NotFound(_)));
        let own = if is_undefined { Ok(Vec::new()) } else { own };
        [(hpas, true), (own, false)].map(|(list, is_hpa)| {
            Ok(list?.into_iter().map(|it| Autoscaler::new(it, is_hpa)).collect())
        })
    }
}

impl Autoscaler {
    fn new(object: Value, is_hpa: bool) -> Self {
        let spec = &object["spec"];
        let metrics = if is_hpa {
            items(&spec["metrics"]).iter().filter_map(metric).collect()
        } else {
            let name = spec["target"]["metric"].as_str().unwrap_or("requests_waiting").to_owned();
            let target = spec["target"]["averageValue"].as_f64();
            vec![Metric {
                kind: Kind::Pods,
                name,
                selector: String::new(),
                described: Value::Null,
                target,
                is_average: true,
            }]
        };
        Self { is_hpa, object, metrics }
    }

    pub fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    /// As kubectl takes it.
    pub fn title(&self) -> String {
        format!("{}/{}", if self.is_hpa { "hpa" } else { "gpuautoscaler" }, self.name())
    }

    pub fn target(&self) -> Reference {
        let target = &self.object["spec"]["scaleTargetRef"];
        Reference { kind: text(&target["kind"]).into(), name: text(&target["name"]).into() }
    }

    pub fn acts(&self) -> bool {
        self.object["spec"]["mode"] != "Recommend"
    }

    /// Such as `gpu_utilization=60 (1-8)`.
    pub fn summary(&self) -> String {
        let (spec, objective) = (&self.object["spec"], &self.object["spec"]["objective"]);
        let goal = |it: &Metric| match it.target {
            Some(target) => format!("{}={target}", it.name),
            None => format!("p{} wait={}", objective["percentile"], text(&objective["queueWait"])),
        };
        let goals = self.metrics.iter().map(goal).collect::<Vec<_>>().join(",");
        let advice = &self.object["status"]["lastDecision"]["replicas"];
        let advice = if self.acts() || advice.is_null() {
            String::new()
        } else {
            format!(", recommends {advice}")
        };
        let goals = if goals.is_empty() { "cpu or memory" } else { &goals };
        format!("{goals} ({}-{}{advice})", spec["minReplicas"], spec["maxReplicas"])
    }
}

fn metric(spec: &Value) -> Option<Metric> {
    let kinds = [("pods", Kind::Pods), ("object", Kind::Object), ("external", Kind::External)];
    let (source, kind) = kinds.into_iter().find_map(|(key, kind)| Some((spec.get(key)?, kind)))?;
    let is_average = kind == Kind::Pods || source["target"]["type"] == "AverageValue";
    Some(Metric {
        kind,
        name: text(&source["metric"]["name"]).into(),
        selector: selector(&source["metric"]["selector"]),
        described: source["describedObject"].clone(),
        target: quantity(text(
            &source["target"][if is_average { "averageValue" } else { "value" }],
        )),
        is_average,
    })
}

fn selector(selector: &Value) -> String {
    let labels = selector["matchLabels"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = items(&selector["matchExpressions"]).iter().map(|it| {
        let (key, values) =
            (text(&it["key"]), items(&it["values"]).iter().map(text).collect::<Vec<_>>().join(","));
        match text(&it["operator"]) {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({values})", operator.to_lowercase()),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}

pub fn quantity(text: &str) -> Option<f64> {
    let scaled = |(suffix, factor): (&str, f64)| {
        Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * factor)
    };
    let milli = || Some(text.strip_suffix('m')?.parse::<f64>().ok()? / 1000.0);
    let large = [
        ("", 1.0),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("Ki", 1024.0),
        ("Mi", 1_048_576.0),
        ("Gi", 1_073_741_824.0),
    ];
    large.into_iter().find_map(scaled).or_else(milli)
}
