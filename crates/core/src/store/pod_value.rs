//! Which source answers a metric for a pod.

use std::time::Duration;

use gpuscale_api::reason::FailureKind;

use super::counted::{SeriesHistory, Shown};
use super::engine_value::ratio;
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
use crate::catalog::{Absence, Fault, Metric, Origin, UnknownMetric, field};
use crate::cluster::{Cluster, Pod};
use crate::parse::Wanted;
use crate::sample::Sample;
use crate::selector::Selector;
use crate::text::excerpt;

const RESTING_WINDOW: Duration = Duration::from_secs(15);

/// One reason to read a pod's own page.
pub struct Need<'a> {
    pub pod: &'a Pod,
    /// `None` is its engine.
    pub series: Option<Wanted>,
}

impl Store {
    pub fn pod_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        let mut value = self.plain_value(cluster, pod, scope)?;
        if let Some(divisor) = scope.of_divisor() {
            let is_stuck =
                self.queue(cluster, pod, scope.now).is_ok_and(|queue| queue.waiting.value > 0.0);
            value = ratio(value, self.pod_value(cluster, pod, &divisor)?, is_stuck)?;
        }
        Ok(value.times(scope.metric.factor()))
    }

    /// What must be read of the pod's own page for that.
    pub fn needs<'a>(&self, pod: &'a Pod, scope: &Scope) -> Vec<Need<'a>> {
        if scope.metric.origin() == Origin::Gpu {
            return Vec::new();
        }
        let divisor = scope.of_divisor();
        let series = [scope].into_iter().chain(&divisor).filter_map(|it| self.wanted(pod, it));
        let needs_engine = divisor.is_some() || *scope.metric.preferred_field() != field::ON_PAGE;
        let all = series.map(Some).chain(needs_engine.then_some(None));
        all.map(|series| Need { pod, series }).collect()
    }

    /// `None` if the metric is not looked for on the pod's page by its name.
    pub(crate) fn shown(&self, pod: &Pod, scope: &Scope) -> Option<Shown> {
        let wanted = self.wanted(pod, scope)?;
        Some(self.reader_of(pod, &wanted).map_or(Shown::Nothing, |(_, series)| series.shown))
    }

    /// Whether the metric is looked for on the pod's page, and no answer says if it is there.
    pub(crate) fn is_silent(&self, pod: &Pod, scope: &Scope) -> bool {
        let has_port = pod.is_serving() && pod.scrape_target.ports_to_try().is_ok();
        let Some(wanted) = self.wanted(pod, scope).filter(|_| has_port) else { return false };
        let Some((source, _)) = self.reader_of(pod, &wanted) else { return true };
        match self.check_fresh(source, scope.now) {
            Ok(()) => false,
            Err(Absence::Unreadable { failure, .. }) => {
                matches!(failure.kind, FailureKind::Timeout | FailureKind::Refused)
            }
            Err(_) => true,
        }
    }

    fn plain_value(&self, cluster: &Cluster, pod: &Pod, scope: &Scope) -> Result<Sample, Absence> {
        if scope.metric.origin() == Origin::Gpu {
            return self.gpu_value(cluster, pod, scope);
        }
        if let Some(wanted) = self.wanted(pod, scope) {
            return self.series_value(pod, &wanted, scope);
        }
        let of_gauges = match cluster.namespace(&pod.namespace).gateway_before(pod) {
            Some(gateway) => self.value_behind(cluster, &gateway, pod, scope),
            None => self.engine_value(cluster, pod, scope),
        };
        let value = match of_gauges {
            Err(Absence::EngineLacks { .. }) => self.counted_value(pod, scope),
            Err(absence) => self.at_rest(cluster, pod, absence, scope),
            outcome => outcome,
        };
        let (_, unit) = scope.metric.fields()[0];
        Ok(value?.times(unit))
    }

    /// Gauges that stand still would keep an idle workload from ever shrinking. Where the pod's GPUs
    /// are known to be idle, it has no requests.
    pub fn at_rest(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        absence: Absence,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        if !matches!(absence, Absence::Dropped { fault: Fault::StandsStill, .. }) {
            return Err(absence);
        }
        let of_gpus = Scope::new(Metric::utilization(), RESTING_WINDOW, scope.now);
        match self.gpu_value(cluster, pod, &of_gpus) {
            Ok(sample) if sample.value == 0.0 => Ok(sample),
            _ => Err(absence),
        }
    }

    /// A label that the pod does not have is one of its series'. An engine's readings are already
    /// added up over those.
    fn wanted(&self, pod: &Pod, scope: &Scope) -> Option<Wanted> {
        let name = scope.metric.series()?;
        let field = scope.metric.preferred_field();
        let of_series = scope.labels.0.iter().filter(|it| !pod.labels.contains_key(&it.key));
        let labels = Selector(of_series.cloned().collect());
        let is_by_name = *field == field::ON_PAGE
            || !labels.0.is_empty()
            || (field::OF_COUNTERS.contains(field) && self.engine_name(pod).is_none());
        is_by_name.then(|| Wanted { name: name.to_owned(), labels })
    }

    fn series_value(&self, pod: &Pod, wanted: &Wanted, scope: &Scope) -> Result<Sample, Absence> {
        pod.serving()?;
        let has_page = pod.scrape_target.ports_to_try().is_ok();
        let Some((source, series)) = self.reader_of(pod, wanted).filter(|_| has_page) else {
            return Err(UnknownMetric { name: excerpt(&wanted.name), closest: None }.into());
        };
        self.check_fresh(source, scope.now)?;
        series.value(pod.first_sample_time(), scope.window, scope.now)
    }

    /// The newest.
    fn reader_of(&self, pod: &Pod, wanted: &Wanted) -> Option<(&Source, &SeriesHistory)> {
        let all = self.own_sources(pod).filter_map(|it| Some((it, it.series.as_deref()?)));
        all.filter(|(_, series)| series.wanted == *wanted).last()
    }
}
