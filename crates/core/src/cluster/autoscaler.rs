//! An HPA or a GpuAutoscaler, reduced to what it scales and what it asks.

use super::group::GroupKind;
use super::reference::Reference;
use crate::sample::Sample;
use crate::selector::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub target: Reference,
    pub metrics: Vec<Question>,
    /// An HPA's, where that is known.
    pub min_replicas: u32,
    /// Whether it writes the target's replicas.
    pub acts: bool,
    /// Whether it is an HPA that got no value when it last asked.
    pub lacks_values: bool,
    /// A GpuAutoscaler's last answer.
    pub recommendation: Option<Sample>,
    /// Whether a GpuAutoscaler has put its target to sleep.
    pub is_asleep: bool,
    /// The one that a GpuAutoscaler has joined.
    pub shared_gateway: Option<String>,
}

/// What an autoscaler asks again and again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    pub metric: String,
    pub selector: Selector,
    /// `None` is the whole namespace.
    pub about: Option<Reference>,
    pub sizing: Option<Sizing>,
}

/// How an HPA makes replicas of the answer. Each has the HPA's target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    /// It divides a total by that.
    AverageValue(f64),
    /// It multiplies the answer by its Ready pods first.
    Value(f64),
    /// It adds up the pods' values first.
    EachPod(f64),
}

impl Autoscaler {
    /// A GpuAutoscaler's name among a namespace's autoscalers.
    pub fn own_key(name: &str) -> String {
        format!("GpuAutoscaler/{name}")
    }

    pub fn own_name(key: &str) -> Option<&str> {
        key.strip_prefix("GpuAutoscaler/")
    }

    pub fn hpa(target: Reference, metrics: Vec<Question>) -> Self {
        Self {
            target,
            metrics,
            min_replicas: 0,
            acts: true,
            lacks_values: false,
            recommendation: None,
            is_asleep: false,
            shared_gateway: None,
        }
    }

    pub fn describes_service(&self, name: &str) -> bool {
        let mut described = self.metrics.iter().filter_map(|question| question.about.as_ref());
        described.any(|it| GroupKind::of(it) == Some(GroupKind::Service) && it.name == name)
    }
}
