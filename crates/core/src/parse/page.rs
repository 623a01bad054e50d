//! One page, turned into checked readings.

use super::decode::{DecodeError, decode};
use super::device;
use super::engine::EngineReadings;
use super::engine::counters::Counters;
use super::engine::pattern::Pattern;
use super::engine::ports::Likeness;
use super::engine::series::EngineSeries;
use super::exposition::{self, LineError, Series};
use super::gpu_series::{DEVICE_LIMIT, GpuSeries};
use super::reading::{DeviceReadings, Reading};
use super::scale::restore_percentages;
use super::wanted::{Finding, Wanted};
use super::warning::{Topic, Warnings};
use crate::catalog::engine::Quirk;
use crate::catalog::{PodKey, field};

/// The most that a discovered source's page may hold, after decompression.
pub const DISCOVERED_LIMIT: usize = 16 << 20;
/// The same for a source that the administrator named, and for `inspect`.
pub const NAMED_LIMIT: usize = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// Sorted, so that those of one device are adjacent. Each has one reading for each field.
    pub(crate) devices: Vec<DeviceReadings>,
    pub(crate) engines: Vec<EngineReadings>,
    /// Of a page that was read for one metric.
    pub(crate) finding: Option<Finding>,
    /// Whether each GPU line gave a reading of its own, and no other line matters. Of a later page
    /// with the same shape, `PageValues` is then enough.
    pub is_plain: bool,
    pub warnings: Warnings,
    /// Why some of its source's series are not on it.
    pub left_out: Option<&'static str>,
}

/// Why a whole page is unusable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("{}", DecodeError::Empty.describe("page"))]
    Empty,
    #[error("{}", DecodeError::TooLarge { limit: *.limit }.describe("page"))]
    TooLarge { limit: usize },
    #[error("{}", DecodeError::Gzip.describe("page"))]
    Gzip,
    #[error("{}", DecodeError::NoMemory.describe("page"))]
    NoMemory,
    #[error(
        "the page is about more GPUs than the limit of {DEVICE_LIMIT}, counted once for each owner"
    )]
    TooManyDevices,
    #[error("the page has comments but no samples")]
    NoSamples,
    #[error(
        "the page is HTML, not Prometheus metrics; check the port and the path, which is usually \
         /metrics"
    )]
    Html,
    #[error("the page is binary data, not Prometheus metrics")]
    Binary,
    #[error("the page is not Prometheus metrics: {0}")]
    NotMetrics(String),
    #[error("the page is not a gateway's: {0}")]
    NotOfGateway(String),
    #[error("the gateway is of another release; run gpuscale expose again, and apply that")]
    GatewayOfOtherRelease,
}

impl From<DecodeError> for PageError {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Empty => Self::Empty,
            DecodeError::TooLarge { limit } => Self::TooLarge { limit },
            DecodeError::Gzip => Self::Gzip,
            DecodeError::NoMemory => Self::NoMemory,
        }
    }
}

impl Page {
    pub fn read(bytes: &[u8], limit: usize) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let mut warnings = Warnings::default();
        let mut gpu_series = GpuSeries::default();
        let mut engine_series = EngineSeries::new(Pattern::known(), None);
        let lines = each_series(&text, &mut warnings, |line, series, warnings| {
            if !gpu_series.offer(line, series, warnings) {
                engine_series.offer(series);
            }
            if gpu_series.is_over_limit() { Err(PageError::TooManyDevices) } else { Ok(()) }
        })?;
        let has_engine_series = !engine_series.is_empty();
        if gpu_series.is_empty() && !has_engine_series {
            check_is_metrics(&text, &lines)?;
        }

        let engines = engine_series.finish(&mut warnings);
        let mut devices = gpu_series.finish();
        restore_percentages(&mut devices, &mut warnings);
        let gpu_lines: usize = devices.iter().map(|it| it.readings.len()).sum();
        let mut may_have_shares = false;
        for owners in devices.chunk_by_mut(|a, b| a.identity.device == b.identity.device) {
            may_have_shares |= device::may_have_shares(owners);
            device::check(owners, &mut warnings);
        }
        devices.retain(|it| !it.readings.is_empty());

        let readings = devices.iter().flat_map(|it| &it.readings);
        let is_plain = readings.filter(|it| it.timestamp.is_none() && it.line > 0).count()
            == gpu_lines
            && !may_have_shares
            && lines.first_broken.is_none()
            && !has_engine_series;
        let mut page = Self { devices, engines, finding: None, is_plain, warnings, left_out: None };
        page.warn_if_useless();
        Ok(page)
    }

    /// A pod's own page, which can say nothing of GPUs or of other pods (see "Sources" in docs/security.md).
    pub fn read_own(
        bytes: &[u8],
        limit: usize,
        pod: (&str, &str),
        annotated: &[Pattern],
    ) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let mut warnings = Warnings::default();
        let patterns = if annotated.is_empty() { Pattern::known() } else { annotated };
        let mut engine_series = EngineSeries::new(patterns, Some(pod));
        // Of vLLM's page, one line in twenty counts.
        let is_wanted = |name: &[u8]| match annotated {
            [] => Pattern::is_known_name(name),
            _ => annotated.iter().any(|it| it.name.as_bytes() == name),
        };
        for series in exposition::parse_only(&text, is_wanted).filter_map(|(_, line)| line.ok()) {
            engine_series.offer(&series);
        }
        if engine_series.is_empty() {
            check_is_metrics(&text, &each_series(&text, &mut warnings, |_, _, _| Ok(()))?)?;
        }
        let engines = engine_series.finish(&mut warnings);
        Ok(Self { engines, warnings, ..Self::default() })
    }

    /// The same for one metric of any name.
    pub fn read_for(bytes: &[u8], limit: usize, wanted: &Wanted) -> Result<Self, PageError> {
        let text = decode(bytes, limit)?;
        let page = Self { finding: Some(wanted.find(&text)), ..Self::default() };
        if !page.has_what_was_sought() {
            check_is_metrics(
                &text,
                &each_series(&text, &mut Warnings::default(), |_, _, _| Ok(()))?,
            )?;
        }
        Ok(page)
    }

    /// What `read_own` makes of a vLLM's page with these figures, for a simulation that cannot
    /// afford the text.
    pub fn of_engine(pod: PodKey, running: f64, waiting: f64, counters: Counters) -> Self {
        let values = [
            (field::IN_FLIGHT, running + waiting),
            (field::RUNNING, running),
            (field::WAITING, waiting),
        ];
        let readings = values.map(|(field, value)| Reading {
            value: field.check(value),
            field,
            timestamp: None,
            line: 0,
        });
        let engine = EngineReadings {
            pod,
            engine: "vLLM",
            readings: readings.into(),
            counters,
            ..EngineReadings::default()
        };
        Self { engines: vec![engine], ..Self::default() }
    }

    /// With the engine of the same pod's page on another port.
    pub fn with_engine_of(mut self, other: &Self) -> Self {
        let both = self.engines.into_iter().chain(other.engines.iter().cloned());
        self.engines = both.reduce(EngineReadings::with).into_iter().collect();
        self
    }

    /// Of two ports of one pod that have been read in turn, twice: first `other`, then `own`.
    pub fn likeness(own: [&Self; 2], other: [&Self; 2]) -> Likeness {
        let engines = [own[0], own[1], other[0], other[1]].map(|page| page.engines.first());
        let [Some(first), Some(later), Some(before), Some(after)] = engines else {
            return Likeness::Unknown;
        };
        first.likeness(later, before, after)
    }

    /// Of a pod's own page.
    pub fn has_what_was_sought(&self) -> bool {
        match &self.finding {
            Some(finding) => !matches!(finding, Finding::Lacking { .. }),
            None => self.has_engine(),
        }
    }

    /// Whether another page of the pod might say more.
    pub fn is_of_sidecar(&self) -> bool {
        self.engines.iter().any(|engine| engine.quirk == Some(Quirk::Sidecar))
    }

    pub fn has_engine(&self) -> bool {
        !self.engines.is_empty()
    }

    fn warn_if_useless(&mut self) {
        let has_gpus = !self.devices.is_empty();
        if !has_gpus && !self.has_engine() {
            self.warnings.add(Topic::NoGpus, || {
                "the page has no GPU metrics of a known exporter, nor a known \
                 inference server's"
                    .into()
            });
        } else if has_gpus && self.devices.iter().all(|it| it.identity.owner.is_none()) {
            self.warnings.add(Topic::NoPods, || {
                "the exporter names no pods: either none holds a GPU, or it cannot tell, as \
                 dcgm-exporter without DCGM_EXPORTER_KUBERNETES=true"
                    .into()
            });
        }
    }
}

/// How the lines of a page parsed.
#[derive(Default)]
struct Lines {
    has_sample: bool,
    first_broken: Option<(usize, LineError)>,
}

/// Hands each sound line to `take` with its number, and warns of the others.
fn each_series<'a>(
    text: &'a [u8],
    warnings: &mut Warnings,
    mut take: impl FnMut(usize, &Series<'a>, &mut Warnings) -> Result<(), PageError>,
) -> Result<Lines, PageError> {
    let mut lines = Lines::default();
    for (number, line) in exposition::parse(text) {
        match line {
            Ok(series) => {
                lines.has_sample = true;
                take(number, &series, warnings)?;
            }
            Err(error) => {
                lines.first_broken.get_or_insert((number, error));
                warnings.add(Topic::BrokenLine, || format!("skipped line {number}: {error}"));
            }
        }
    }
    Ok(lines)
}

/// For a page with nothing of use on it: whether it is a page of metrics at all.
fn check_is_metrics(text: &[u8], lines: &Lines) -> Result<(), PageError> {
    let head = &text[..text.len().min(1024)];
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        Err(PageError::Binary)
    } else if head.trim_ascii_start().starts_with(b"<") {
        Err(PageError::Html)
    } else if lines.has_sample {
        Ok(())
    } else if let Some((number, error)) = lines.first_broken {
        Err(PageError::NotMetrics(format!("no line is a sample (line {number}: {error})")))
    } else {
        Err(PageError::NoSamples)
    }
}
