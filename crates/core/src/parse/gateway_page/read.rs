//! From a gateway pod's page to its figures.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{
    AUTOSCALER_LABEL, Backend, GATEWAY_PROTOCOL, GatewayPage, GatewayPages, MODEL_LIMIT, Models,
    NAME_LIMIT, PREFIX, Verdict, storable_names,
};
use crate::catalog::field;
use crate::parse::decode::decode;
use crate::parse::exposition::{self, Series};
use crate::parse::page::PageError;

/// Twice the pods that a Service's old Endpoints object could list.
const BACKEND_LIMIT: usize = 2000;
const WORKLOAD_LIMIT: usize = 2000;

/// One workload's series so far.
#[derive(Default)]
struct Draft<'a> {
    page: GatewayPage,
    figures: BTreeMap<&'a str, f64>,
    models: Vec<String>,
    obstacle: Option<String>,
}

impl GatewayPages {
    /// A page that lacks a figure, or has an impossible one, is not used at all.
    pub fn read(bytes: &[u8], limit: usize) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let mut drafts: BTreeMap<String, Draft<'_>> = BTreeMap::new();
        let lines = exposition::parse_only(&text, |name| name.starts_with(PREFIX.as_bytes()));
        for (number, line) in lines {
            let series = line.map_err(|error| unusable(format_args!("line {number}: {error}")))?;
            let Some(name) = series.name.strip_prefix(PREFIX) else { continue };
            let value = field::check_counter(series.value)
                .map_err(|fault| unusable(format_args!("line {number}: {fault}")))?;
            if drafts.len() > WORKLOAD_LIMIT {
                return Err(unusable(format_args!("it has over {WORKLOAD_LIMIT} workloads")));
            }
            let autoscaler = label(&series, AUTOSCALER_LABEL).unwrap_or_default();
            drafts.entry(autoscaler).or_default().add(name, &series, value)?;
        }
        let unnamed = drafts.entry(String::new()).or_default();
        let is_shared = unnamed.figure("requests_held").is_err();
        if unnamed.figure("protocol").ok() != Some(GATEWAY_PROTOCOL.into()) {
            unnamed.figure("requests_held")?;
            return Err(PageError::GatewayOfOtherRelease);
        }
        drafts.retain(|name, _| name.is_empty() != is_shared);
        let pages = drafts.into_iter().map(|(name, mut draft)| match draft.obstacle.take() {
            Some(why) => Ok((name, Err(why))),
            None => Ok((name, Ok(draft.finish()?))),
        });
        pages.collect::<Result<_, _>>().map(Self)
    }
}

impl<'a> Draft<'a> {
    fn add(&mut self, name: &'a str, series: &Series<'_>, value: f64) -> Result<(), PageError> {
        let page = &mut self.page;
        match name {
            "backend_requests" => backend(page, series)?.in_flight = value,
            "backend_queued" => backend(page, series)?.queued = Some(value),
            "backend_completed_total" => backend(page, series)?.completed = value,
            "backend_draining" => backend(page, series)?.is_draining = value > 0.0,
            "backend_resting" => backend(page, series)?.is_resting = value > 0.0,
            "verdicts_total" => {
                page.verdicts.get_or_insert_default()[word::<Verdict>(series, "verdict")?] = value
            }
            "prompts_total" => page.warmth.prompts = value,
            "warm_prompts_total" => page.warmth.warm_prompts = value,
            "prompt_bytes_total" => page.warmth.bytes = value,
            "warm_prompt_bytes_total" => page.warmth.warm_bytes = value,
            "batch_held" => page.batch.held = value,
            "batch_in_flight" => page.batch.in_flight = value,
            "batch_requests_total" => page.batch.arrived = value,
            "batch_completed_total" => page.batch.completed = value,
            "batch_due_rate" => page.batch.due_rate = value,
            "batch_request_seconds" => page.batch.request_seconds = value,
            "batch_overdue" => page.batch.overdue = value,
            "plan" => page.plan = Some((value as i64, word(series, "stage")?)),
            "model" => self.models.extend(label(series, "model")),
            "model_unlisted" => page.unlisted_models.extend(label(series, "model")),
            "model_taken" if page.taken_models.len() < MODEL_LIMIT => {
                page.taken_models.extend(name_in(series, "model").zip(name_in(series, "by")));
            }
            "obstacle" => {
                self.obstacle = label(series, "why").map(|it| it.chars().take(1000).collect())
            }
            _ => drop(self.figures.insert(name, value)),
        }
        Ok(())
    }

    fn figure(&self, name: &str) -> Result<f64, PageError> {
        let missing = || unusable(format_args!("it has no {PREFIX}{name}"));
        self.figures.get(name).copied().ok_or_else(missing)
    }

    fn finish(self) -> Result<GatewayPage, PageError> {
        let is_private = self.figure("models_private").ok().map(|figure| figure > 0.0);
        Ok(GatewayPage {
            held: self.figure("requests_held")?,
            taken_back: self.figure("requests_taken_back")?,
            arrived: self.figure("requests_total")?,
            forwarded: self.figure("requests_forwarded_total")?,
            idle_seconds: self.figure("idle_seconds")?,
            would_wake: self.figure("would_wake")? > 0.0,
            models: is_private
                .map(|it| if it { Models::Private } else { Models::public(self.models) }),
            unlisted_models: storable_names(self.page.unlisted_models),
            ..self.page
        })
    }
}

fn backend<'a>(
    page: &'a mut GatewayPage,
    series: &Series<'_>,
) -> Result<&'a mut Backend, PageError> {
    if page.backends.len() > BACKEND_LIMIT {
        return Err(unusable(format_args!("it has over {BACKEND_LIMIT} backends")));
    }
    let name = name_in(series, "backend").ok_or_else(|| unusable("a backend has no name"))?;
    Ok(page.backends.entry(name).or_default())
}

fn word<T: FromStr>(series: &Series<'_>, name: &str) -> Result<T, PageError> {
    let word = label(series, name).and_then(|text| text.parse().ok());
    word.ok_or_else(|| unusable(format_args!("it has an unknown {name}")))
}

fn name_in(series: &Series<'_>, wanted: &str) -> Option<String> {
    label(series, wanted).filter(|name| name.len() <= NAME_LIMIT)
}

fn label(series: &Series<'_>, wanted: &str) -> Option<String> {
    series.labels().find(|(name, _)| *name == wanted).map(|(_, value)| value.into_owned())
}

fn unusable(why: impl fmt::Display) -> PageError {
    PageError::NotOfGateway(why.to_string())
}
