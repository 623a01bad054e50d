//! What one gateway pod says of its own requests. The gateway writes it, and the server reads it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use strum::{EnumCount, VariantArray};

use super::decode::decode;
use super::exposition::{self, Series, escape};
use super::page::PageError;
use crate::catalog::field;

const PREFIX: &str = "gpuscale_gateway_";
/// Of what the figures mean. The server hears no gateway of another.
const GATEWAY_PROTOCOL: u8 = 3;
/// Twice the pods that a Service's old Endpoints object could list.
const BACKEND_LIMIT: usize = 2000;
/// They are stored in the status.
const MODEL_LIMIT: usize = 100;
const NAME_LIMIT: usize = 253;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayPage {
    /// The requests that wait for a pod, and those of them that a pod has refused.
    pub held: f64,
    pub taken_back: f64,
    /// Counters. The requests that are neither held nor forwarded were refused or given up.
    pub arrived: f64,
    pub forwarded: f64,
    /// `None` while it knows of no objective.
    pub verdicts: Option<Verdicts>,
    /// Since it last had a request, or else since it started.
    pub idle_seconds: f64,
    /// Whether it would wake the workload from 0 replicas.
    pub would_wake: bool,
    /// The id of the last plan that it has seen, and how that stands here.
    pub plan: Option<(i64, Stage)>,
    /// `None` until a pod has answered it.
    pub models: Option<Models>,
    /// By the pod's name.
    pub backends: BTreeMap<String, Backend>,
    pub warmth: Warmth,
}

/// Counters of the prompts that pods have answered. The gateway pod that hands out the slots has all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Warmth {
    pub prompts: f64,
    /// Those whose pod had lately been given over half of them.
    pub warm_prompts: f64,
    pub bytes: f64,
    /// Those in prefixes that the pod had lately been given.
    pub warm_bytes: f64,
}

impl Warmth {
    pub fn add(&mut self, size: u32, uncached: u32) {
        self.prompts += f64::from(size > 0);
        self.warm_prompts += f64::from(uncached < size / 2);
        self.bytes += f64::from(size);
        self.warm_bytes += f64::from(size.saturating_sub(uncached));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backend {
    pub in_flight: f64,
    /// Those of them that seem to wait in the pod's own queue. `None` unless the answers are streams.
    pub queued: Option<f64>,
    /// A counter.
    pub completed: f64,
    /// Whether it gets no new requests, because it is about to go, or because it fails them.
    pub is_draining: bool,
    pub is_resting: bool,
}

/// A variant's name is the label `stage`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// It sends nothing to the plan's pods.
    Closed,
    /// It needs them, and will open them unless the replicas are lowered within seconds.
    Withdrawn,
    /// It has seen the plan's sleep begin and end.
    Woken,
}

/// How one request did against the objective. A variant's name is the label `verdict`.
#[derive(
    Clone, Copy, Debug, PartialEq, EnumCount, VariantArray, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    InTime,
    Late,
    /// Its pod has failed it, or its client has left within the limits. More pods would not have helped.
    Failed,
    /// It was not held too long. Its tokens came all at once, so only its engine knows their times.
    Unstreamed,
    /// The same, and they came after `firstToken`.
    SlowUnstreamed,
}

/// A counter for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verdicts([f64; Verdict::COUNT]);

impl Verdicts {
    pub fn add_rise(&mut self, old: &Self, new: &Self) {
        for verdict in Verdict::VARIANTS {
            self[*verdict] += (new[*verdict] - old[*verdict]).max(0.0);
        }
    }
}

impl Index<Verdict> for Verdicts {
    type Output = f64;

    fn index(&self, verdict: Verdict) -> &f64 {
        &self.0[verdict as usize]
    }
}

impl IndexMut<Verdict> for Verdicts {
    fn index_mut(&mut self, verdict: Verdict) -> &mut f64 {
        &mut self.0[verdict as usize]
    }
}

/// What the pods list to a caller with no key.
#[derive(Clone, Debug, PartialEq)]
pub enum Models {
    Public(Vec<String>),
    Private,
}

impl Models {
    /// Within the limits of a status.
    pub fn public(mut names: Vec<String>) -> Self {
        names.retain(|name| name.len() <= NAME_LIMIT);
        names.truncate(MODEL_LIMIT);
        Self::Public(names)
    }
}

impl GatewayPage {
    /// A page that lacks a figure, or has an impossible one, is not used at all.
    pub fn read(bytes: &[u8], limit: usize) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let mut page = Self::default();
        let mut figures = BTreeMap::new();
        let mut models = Vec::new();
        let lines = exposition::parse_only(&text, |name| name.starts_with(PREFIX.as_bytes()));
        for (number, line) in lines {
            let series = line.map_err(|error| unusable(format_args!("line {number}: {error}")))?;
            let Some(name) = series.name.strip_prefix(PREFIX) else { continue };
            let value = field::check_counter(series.value)
                .map_err(|fault| unusable(format_args!("line {number}: {fault}")))?;
            match name {
                "backend_requests" => page.backend(&series)?.in_flight = value,
                "backend_queued" => page.backend(&series)?.queued = Some(value),
                "backend_completed_total" => page.backend(&series)?.completed = value,
                "backend_draining" => page.backend(&series)?.is_draining = value > 0.0,
                "backend_resting" => page.backend(&series)?.is_resting = value > 0.0,
                "verdicts_total" => {
                    page.verdicts.get_or_insert_default()[word::<Verdict>(&series, "verdict")?] =
                        value
                }
                "prompts_total" => page.warmth.prompts = value,
                "warm_prompts_total" => page.warmth.warm_prompts = value,
                "prompt_bytes_total" => page.warmth.bytes = value,
                "warm_prompt_bytes_total" => page.warmth.warm_bytes = value,
                "plan" => page.plan = Some((value as i64, word(&series, "stage")?)),
                "model" => models.extend(label(&series, "model")),
                _ => drop(figures.insert(name, value)),
            }
        }
        let figure = |name: &str| {
            let missing = || unusable(format_args!("it has no {PREFIX}{name}"));
            figures.get(name).copied().ok_or_else(missing)
        };
        let held = figure("requests_held")?;
        if figure("protocol").ok() != Some(GATEWAY_PROTOCOL.into()) {
            return Err(PageError::GatewayOfOtherRelease);
        }
        let models =
            |is_private| if is_private > 0.0 { Models::Private } else { Models::public(models) };
        Ok(Self {
            held,
            taken_back: figure("requests_taken_back")?,
            arrived: figure("requests_total")?,
            forwarded: figure("requests_forwarded_total")?,
            idle_seconds: figure("idle_seconds")?,
            would_wake: figure("would_wake")? > 0.0,
            models: figure("models_private").ok().map(models),
            ..page
        })
    }

    /// A counter of the requests that it has forwarded, and that have ended.
    pub fn ended(&self) -> f64 {
        let in_flight: f64 = self.backends.values().map(|backend| backend.in_flight).sum();
        self.forwarded - in_flight - self.taken_back
    }

    fn backend(&mut self, series: &Series<'_>) -> Result<&mut Backend, PageError> {
        if self.backends.len() > BACKEND_LIMIT {
            return Err(unusable(format_args!("it has over {BACKEND_LIMIT} backends")));
        }
        let name = label(series, "backend").filter(|name| name.len() <= NAME_LIMIT);
        Ok(self.backends.entry(name.ok_or_else(|| unusable("a backend has no name"))?).or_default())
    }
}

fn word<T: FromStr>(series: &Series<'_>, name: &str) -> Result<T, PageError> {
    let word = label(series, name).and_then(|text| text.parse().ok());
    word.ok_or_else(|| unusable(format_args!("it has an unknown {name}")))
}

fn label(series: &Series<'_>, wanted: &str) -> Option<String> {
    series.labels().find(|(name, _)| *name == wanted).map(|(_, value)| value.into_owned())
}

fn unusable(why: impl fmt::Display) -> PageError {
    PageError::NotOfGateway(why.to_string())
}

/// The figures that every page has come last, so a page that is cut short is not believed.
impl fmt::Display for GatewayPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        type Figure = fn(&Backend) -> Option<f64>;
        let of_backends: [(&str, &str, Figure); 5] = [
            ("backend_requests", "Requests in flight.", |it| Some(it.in_flight)),
            ("backend_queued", "Requests that seem to wait in its own queue.", |it| it.queued),
            ("backend_completed_total", "Requests ended.", |it| Some(it.completed)),
            ("backend_draining", "Whether it is closed, to go.", |it| Some(it.is_draining.into())),
            ("backend_resting", "Whether it rests, for failing.", |it| Some(it.is_resting.into())),
        ];
        for (name, help, figure) in of_backends {
            let figures = self.backends.iter().filter_map(|(pod, it)| Some((pod, figure(it)?)));
            write_labelled(f, name, help, "backend", figures)?;
        }
        if let Some(verdicts) = &self.verdicts {
            let counts = Verdict::VARIANTS.iter().map(|verdict| (verdict, verdicts[*verdict]));
            write_labelled(f, "verdicts_total", "Requests, by the objective.", "verdict", counts)?;
        }
        if let Some((id, stage)) = self.plan {
            let echo = [(stage, id as f64)].into_iter();
            write_labelled(f, "plan", "The id of the last plan that it has seen.", "stage", echo)?;
        }
        if let Some(Models::Public(names)) = &self.models {
            let ones = names.iter().map(|name| (name, 1.0));
            write_labelled(f, "model", "What the pods list to anyone.", "model", ones)?;
        }
        let is_private = self.models.as_ref().map(|models| f64::from(*models == Models::Private));
        let is_private =
            is_private.map(|it| ("models_private", "Whether the list needs a key.", it));
        let Warmth { prompts, warm_prompts, bytes, warm_bytes } = self.warmth;
        for (name, help, value) in is_private.into_iter().chain([
            ("prompts_total", "Prompts that were routed by prefix, and answered.", prompts),
            ("warm_prompts_total", "Those whose pod had lately had most of them.", warm_prompts),
            ("prompt_bytes_total", "The size of those prompts.", bytes),
            ("warm_prompt_bytes_total", "The part that their pods had lately had.", warm_bytes),
            ("protocol", "The version of what it says to the server.", GATEWAY_PROTOCOL.into()),
            ("requests_taken_back", "Held requests that a pod has refused.", self.taken_back),
            ("requests_total", "Requests that have arrived, without passive ones.", self.arrived),
            ("requests_forwarded_total", "Requests that were sent to a pod.", self.forwarded),
            ("idle_seconds", "The time since it last had a request.", self.idle_seconds),
            ("would_wake", "Whether the workload is marked as asleep.", self.would_wake.into()),
            ("requests_held", "Requests that wait for a pod.", self.held),
        ]) {
            write_gateway_head(f, name, help)?;
            writeln!(f, "{PREFIX}{name} {value}")?;
        }
        Ok(())
    }
}

fn write_labelled(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    help: &str,
    label: &str,
    figures: impl Iterator<Item = (impl ToString, f64)>,
) -> fmt::Result {
    write_gateway_head(f, name, help)?;
    for (key, figure) in figures {
        writeln!(f, "{PREFIX}{name}{{{label}=\"{}\"}} {figure}", escape(&key.to_string()))?;
    }
    Ok(())
}

/// `name` is without the prefix.
pub fn write_gateway_head(page: &mut impl fmt::Write, name: &str, help: &str) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(page, "# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} {kind}")
}
