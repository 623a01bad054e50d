//! What a pool tells the controller.

use gpuscale_core::parse::{Batch, GatewayPage};

use super::phases::Record;
use super::{BatchTerms, Pool};
use crate::request::{Class, Phase};
use crate::time::{Moment, seconds};

impl Pool {
    pub fn page(&self, now: Moment) -> GatewayPage {
        let idle = if self.phases.is_empty() { now - self.last_busy } else { 0 };
        let mut page = GatewayPage {
            held: self.held() as f64,
            arrived: self.tally.arrived as f64,
            forwarded: self.tally.forwarded as f64,
            verdicts: self.deadlines.map(|_| self.tally.verdicts),
            idle_seconds: seconds(idle),
            would_wake: self.would_wake(),
            plan: Some(self.roster.echo()),
            warmth: self.queue.warmth,
            batch: self.batch_figures(now),
            ..GatewayPage::default()
        };
        for (pod, completed) in &self.tally.completed {
            let backend = page.backends.entry(pod.to_string()).or_default();
            backend.completed = *completed as f64;
            backend.queued = self.hidden_queue.is_visible().then_some(0.0);
            backend.is_resting = self.roster.is_open(pod) && !self.is_open(pod);
        }
        for record in self.phases.records() {
            let Some(pod) = record.phase.pod() else {
                page.taken_back += f64::from(record.sent.is_some());
                continue;
            };
            page.backends.entry(pod.to_string()).or_default().in_flight += 1.0;
        }
        for (pod, sent) in self.phases.unanswered() {
            if let Some(queued) = page.backends.get_mut(&**pod).and_then(|it| it.queued.as_mut()) {
                *queued += f64::from(self.hidden_queue.holds(now, pod, sent));
            }
        }
        for pod in self.roster.closed_pods() {
            page.backends.entry(pod.to_string()).or_default().is_draining = true;
        }
        page
    }

    fn batch_figures(&self, now: Moment) -> Batch {
        let records = || self.phases.records().filter(|it| it.request.caller.class == Class::Batch);
        let is_held = |record: &&Record| matches!(record.phase, Phase::Held | Phase::Refused);
        let ages = Vec::from_iter(records().filter(is_held).map(|record| now - record.arrived));
        let running = records().filter(|record| record.phase.pod().is_some());
        let running_for = Vec::from_iter(running.map(|record| now - record.sent.unwrap_or(now)));
        let terms = BatchTerms { wait: self.batch_wait(), ..self.batch };
        Batch {
            held: ages.len() as f64,
            overdue: ages.iter().filter(|age| **age > self.batch.wait).count() as f64,
            in_flight: running_for.len() as f64,
            arrived: self.tally.batch_arrived as f64,
            completed: self.tally.batch_completed as f64,
            due_rate: terms.due_rate(ages),
            request_seconds: self.batch_length.seconds(&running_for),
        }
    }
}
