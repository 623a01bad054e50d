//! An answer together with what each pod has to do with it, for `doctor`.

use gpuscale_api::metrics::Answer;
use gpuscale_api::reason::Code;

use super::question::{Query, Resolved};
use super::view::View;

impl View<'_> {
    pub fn explain(&self, query: &Query<'_>) -> Answer {
        let mut answer =
            Answer { forwarded: self.names.is_forwarded(query.metric), ..Answer::default() };
        match self.answer(query) {
            Ok(values) => answer.values = values.iter().map(|(_, sample)| sample.value).collect(),
            Err(absence) => answer.reason = Some(absence.reason()),
        }
        let Some(Resolved { scope, wants_total, mix }) = query.resolve(self) else { return answer };
        let is_unknown = answer.reason.as_ref().is_some_and(|it| it.code == Code::UnknownMetric);
        if is_unknown && self.names.resolve(query.metric).is_none() {
            return answer;
        }
        answer.metric = scope.metric.name().into();
        answer.total = wants_total;
        let pods = self.counted(&self.selected_pods(query, &scope), &scope, mix);
        let hung = self.hung(&pods, &scope);
        for pod in pods {
            match self.value_unless_hung(pod, &hung, &scope) {
                Ok(sample) => {
                    let oldest = answer.age_seconds.unwrap_or(0.0);
                    answer.age_seconds = Some(self.seconds_since(sample.time).max(oldest));
                    answer.read += 1;
                }
                Err(absence) => {
                    answer.unread.insert(pod.name.clone(), absence.reason());
                }
            }
        }
        answer
    }
}
