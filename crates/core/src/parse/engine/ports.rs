//! A pod with engines on several ports. Each counts, but a proxy may show one of them again.

use super::EngineReadings;
use crate::catalog::engine::{ENGINES, Role};
use crate::catalog::{Fault, Field, field};
use crate::parse::reading::Reading;

/// What a page is, beside the one on another port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    Other,
    Unknown,
}

impl EngineReadings {
    /// Both together. What only one of them shows is not known of the pod.
    pub fn with(self, other: Self) -> Self {
        if self.engine != other.engine && (self.is_in_front() || other.is_in_front()) {
            return std::cmp::min_by_key(self, other, Self::position);
        }
        let both = |own: &Reading| {
            let sum = other.value(&own.field)?.and_then(|value| Ok(value + own.value?));
            let engines = if own.field == field::KV_CACHE { 2.0 } else { 1.0 };
            Some(Reading { value: sum.map(|sum| sum / engines), ..own.clone() })
        };
        let is_capped = self.least_waiting.or(other.least_waiting).is_some();
        let shown = |it: &Self| it.least_waiting.or(it.value(&field::WAITING)?.ok());
        Self {
            readings: self.readings.iter().filter_map(both).collect(),
            counters: self.counters.plus(&other.counters),
            least_waiting: shown(&self)
                .zip(shown(&other))
                .map(|(a, b)| a + b)
                .filter(|_| is_capped),
            quirk: self.quirk.or(other.quirk),
            brief_requests: None,
            ..self
        }
    }

    /// `self` was read between the other port's `before` and `after`, and `later` after that.
    pub fn likeness(&self, later: &Self, before: &Self, after: &Self) -> Likeness {
        let counts = |it: &Self| [it.counters.completed, it.counters.tokens()];
        let figures = counts(self).into_iter().zip(counts(before)).zip(counts(after));
        let is_outside = figures.into_iter().any(|((own, low), high)| own < low || own > high);
        let has_worked = counts(self).iter().flatten().any(|count| *count > 0.0);
        let are_steady = self == later && before == after;
        if self.models != before.models || is_outside {
            Likeness::Other
        } else if has_worked && self.counters == before.counters && self.readings == before.readings
        {
            Likeness::Same
        } else if are_steady && self.readings != before.readings {
            Likeness::Other
        } else {
            Likeness::Unknown
        }
    }

    fn value(&self, field: &Field) -> Option<Result<f64, Fault>> {
        Some(self.readings.iter().find(|it| it.field == *field)?.value)
    }

    fn position(&self) -> Option<usize> {
        ENGINES.iter().position(|engine| engine.name == self.engine)
    }

    /// Those that count only what passes through them may well pass it to the pod's other engine.
    fn is_in_front(&self) -> bool {
        let series = self.position().map_or(&[][..], |position| ENGINES[position].series);
        series.iter().any(|(role, _)| *role == Role::InFlight)
    }
}
