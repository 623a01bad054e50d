//! What a metric selector asks for.

use std::time::Duration;

use crate::catalog::Metric;
use crate::cluster::{Namespace, Pod};
use crate::selector::{Requirement, Selector, Test};
use crate::store::LONGEST_WINDOW;
use crate::text::excerpt;

/// Before the name of a label, in Google Cloud Monitoring.
const GOOGLE_PREFIXES: [&str; 3] =
    ["metric.labels.", "resource.labels.", "metadata.system_labels."];
const GOOGLE_POD_LABEL: &str = "metadata.user_labels.";

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub window: Duration,
    pub(super) container: Vec<Test>,
    names: Vec<(Named, Test)>,
    /// The rest of the selector, which narrows the pods by their labels.
    pub(super) labels: Selector,
    /// All that narrows the pods, as it was given.
    pub(super) narrowing: Selector,
}

/// What a pod must have the right name of.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Named {
    Namespace,
    Pod,
    Workload,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("the metric selector gpuscale.dev/window takes one value from 1s to 60s")]
    Window,
    #[error(
        "unknown metric selector {0}; there are gpuscale.dev/window and gpuscale.dev/container"
    )]
    Unknown(String),
}

impl Options {
    pub fn new(selector: Selector, default_window: Duration) -> Result<Self, OptionError> {
        let mut options = Self {
            window: default_window,
            container: Vec::new(),
            names: Vec::new(),
            labels: Selector::default(),
            narrowing: Selector::default(),
        };
        for requirement in selector.0 {
            match requirement.key.strip_prefix("gpuscale.dev/") {
                Some("window") => {
                    options.window = window(&requirement.test).ok_or(OptionError::Window)?;
                }
                Some("container") => options.container.push(requirement.test),
                Some(_) => return Err(OptionError::Unknown(excerpt(&requirement.key))),
                None => options.narrow_by(requirement),
            }
        }
        Ok(options)
    }

    fn narrow_by(&mut self, requirement: Requirement) {
        self.narrowing.0.push(requirement.clone());
        let Requirement { key, test } = requirement;
        match GOOGLE_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)) {
            // There is only this cluster.
            Some("project_id" | "location" | "zone" | "cluster" | "cluster_name") => {}
            Some("namespace" | "namespace_name" | "exported_namespace") => {
                self.names.push((Named::Namespace, test));
            }
            Some("pod" | "pod_name" | "exported_pod") => self.names.push((Named::Pod, test)),
            Some("top_level_controller_name") => self.names.push((Named::Workload, test)),
            Some("container" | "container_name" | "exported_container") => {
                self.container.push(test)
            }
            label => {
                let key = label.or(key.strip_prefix(GOOGLE_POD_LABEL)).unwrap_or(&key).to_owned();
                self.labels.0.push(Requirement { key, test });
            }
        }
    }

    /// For a metric of a page, a label that the pod does not have is left to its series.
    pub(super) fn admits(&self, objects: &Namespace, pod: &Pod, metric: &Metric) -> bool {
        let has_label = |Requirement { key, test }: &Requirement| match pod.labels.get(key) {
            None if metric.series().is_some() => true,
            value => test.passes(value.map(String::as_str)),
        };
        let has_name = |(named, test): &(Named, Test)| match named {
            Named::Namespace => test.passes(Some(&pod.namespace)),
            Named::Pod => test.passes(Some(&pod.name)),
            Named::Workload => test.passes(Some(&objects.workload(pod).name)),
        };
        self.labels.0.iter().all(has_label) && self.names.iter().all(has_name)
    }

    /// Whether this metric selector picks the same pods.
    pub(super) fn narrows_as(&self, selector: &Selector) -> bool {
        let narrowing = || selector.0.iter().filter(|it| !it.key.starts_with("gpuscale.dev/"));
        narrowing().count() == self.narrowing.0.len()
            && narrowing().all(|it| self.narrowing.0.contains(it))
    }
}

fn window(test: &Test) -> Option<Duration> {
    let Test::In(values) = test else { return None };
    let [value] = &values[..] else { return None };
    let window = Duration::try_from(value.parse::<jiff::SignedDuration>().ok()?).ok()?;
    (Duration::from_secs(1)..=LONGEST_WINDOW).contains(&window).then_some(window)
}
