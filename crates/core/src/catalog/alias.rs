//! The administrator's own names: `NEW=METRIC`, with a factor or a second metric to divide by.

use super::field;
use super::metric::{Asked, Metric};
use super::names::{Names, UnknownMetric};
use crate::text::excerpt;

/// A name this close to a known one is taken for a slip, and not for a series on a page.
const SLIP_EDITS: usize = 2;
/// Triton's own examples.
const PUBLISHED: [(&str, &str); 2] = [
    ("avg_time_queue_us", "nv_inference_queue_duration_us/nv_inference_request_success"),
    (
        "triton:queue_compute:ratio",
        "nv_inference_queue_duration_us/nv_inference_compute_infer_duration_us",
    ),
];
/// With which a recording rule's name says that it is the mean over pods.
const MEANS: [&str; 3] = ["avg", "average", "mean"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AliasError {
    #[error(
        "alias \"{0}\" is not of the form NEW=METRIC, NEW=METRIC*FACTOR or NEW=METRIC/METRIC, where \
         NEW has no space, / or %, and a factor is over 0"
    )]
    Form(String),
    #[error("alias \"{0}\" already names another metric")]
    Taken(String),
    #[error(
        "an alias points to \"{}\", which is not a metric{}", .0.name, .0.hint().unwrap_or_default()
    )]
    Unknown(UnknownMetric),
    #[error(
        "the ratio \"{0}\" must be of two metrics of GPUs, or of two from a pod's page, and neither \
         may be a ratio itself"
    )]
    Ratio(String),
}

/// It must fit into one part of a URL's path.
fn is_valid_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name)
        && name.chars().all(|c| c.is_ascii_graphic() && !"/%".contains(c))
}

impl Names {
    pub fn new<'a>(aliases: impl IntoIterator<Item = &'a str>) -> Result<Self, AliasError> {
        let mut names = Self::default();
        for alias in aliases {
            match alias.split_once('=') {
                Some((new, meaning)) if is_valid_name(new) => names.add_alias(new, meaning)?,
                _ => return Err(AliasError::Form(excerpt(alias))),
            }
        }
        Ok(names)
    }

    /// An alias goes before an engine's name and a rate's, which an earlier release did not have.
    fn add_alias(&mut self, new: &str, meaning: &str) -> Result<(), AliasError> {
        let asked = self.evaluate(meaning)?;
        let built_in = || Metric::named(new).map(|metric| Asked { metric, total: false });
        let taken = self.aliases.get(new).cloned().or_else(built_in);
        // Any DCGM_FI_ name resolves, so only those in the catalogue count as taken.
        if taken.is_some_and(|it| it != asked && it.metric.preferred_field().is_listed()) {
            return Err(AliasError::Taken(new.to_owned()));
        }
        self.aliases.insert(new.to_owned(), asked);
        Ok(())
    }

    /// The right side of an alias.
    pub fn evaluate(&self, text: &str) -> Result<Asked, AliasError> {
        if let Some(asked) = self.resolve(text) {
            return Ok(asked);
        }
        let form = || AliasError::Form(excerpt(text));
        let operators = ["*"].into_iter().chain(text.matches(['*', '/']));
        let mut factor: f64 = 1.0;
        let mut above = Vec::new();
        let mut below = Vec::new();
        for (operator, term) in operators.zip(text.split(['*', '/']).map(str::trim)) {
            match (operator, term.parse::<f64>()) {
                _ if term.is_empty() => return Err(form()),
                ("*", Ok(number)) => factor *= number,
                (_, Ok(number)) => factor /= number,
                ("*", _) => above.push(self.operand(term)?),
                _ => below.push(self.operand(term)?),
            }
        }
        match (&above[..], &below[..]) {
            _ if !(factor.is_finite() && factor > 0.0) => Err(form()),
            ([only], []) if factor == 1.0 => Ok(only.clone()),
            ([Asked { metric, total }], []) => {
                Ok(Asked { metric: metric.clone().derived(text, factor, None), total: *total })
            }
            ([above], [below]) => ratio(text, &above.metric, &below.metric, factor),
            _ => Err(form()),
        }
    }

    fn operand(&self, name: &str) -> Result<Asked, AliasError> {
        let is_slip = self.closest(name, SLIP_EDITS).is_some();
        (self.resolve(name))
            .or_else(|| self.resolve_any(name).filter(|_| !is_slip))
            .ok_or_else(|| AliasError::Unknown(self.unknown(name)))
    }

    /// Each alias with a name that it looks for on the pods' pages. No start can check those.
    pub fn unchecked_operands(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases.iter().flat_map(|(alias, Asked { metric, .. })| {
            let operands = [metric].into_iter().chain(metric.divisor());
            let unchecked = operands.filter(|it| *it.preferred_field() == field::ON_PAGE);
            unchecked.filter_map(|it| Some((alias.as_str(), it.series()?)))
        })
    }

    /// What an alias of this name would have to mean, where the name itself leaves no doubt.
    pub fn meaning_of(&self, name: &str) -> Option<String> {
        if let Some((_, meaning)) = PUBLISHED.iter().find(|(known, _)| *known == name) {
            return Some((*meaning).into());
        }
        let known = |stem: &str| {
            let asked = self.resolve(stem).filter(|it| self.knows(stem) && !it.total)?;
            Some(asked.metric)
        };
        let is_mean = |word: &str| MEANS.iter().any(|mean| word.eq_ignore_ascii_case(mean));
        let (first, rest) = name.split_once(['_', ':'])?;
        let (stem, last) = name.rsplit_once(['_', ':'])?;
        let metric = if is_mean(last) {
            known(stem)?
        } else if is_mean(first) {
            known(rest)?
        } else if last.eq_ignore_ascii_case("percent") {
            known(stem).filter(|metric| metric.ceiling() == Some(100.0))?
        } else {
            return None;
        };
        Some(metric.name().into())
    }
}

/// An object has its mean, since a total of ratios says nothing.
fn ratio(text: &str, above: &Metric, below: &Metric, factor: f64) -> Result<Asked, AliasError> {
    if above.origin() != below.origin() || above.divisor().or(below.divisor()).is_some() {
        return Err(AliasError::Ratio(excerpt(text)));
    }
    Ok(Asked { metric: above.clone().derived(text, factor, Some(below.clone())), total: false })
}
