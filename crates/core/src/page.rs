//! One page, turned into checked readings (value rules 2, 3, 5 and 8).

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::engine::{self, Pattern};
use crate::exposition::{self, LineError, Series};
use crate::field::{self, Fault, Field};
use crate::identity::{Device, Identity, LabelSet};
use crate::queue::{Queue, Queues};
use crate::text::{self, PageError};
use crate::warning::{Topic, Warnings};

pub const NAME_LIMIT: usize = 1000;
/// How far a timestamped series may lag its device's newest. Federation repeats a former owner's
/// for minutes.
pub(crate) const LAG_LIMIT_MS: i64 = 30_000;
/// From this utilisation on, a profiling ratio of exactly 0 cannot be true.
const BUSY: f64 = 50.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    /// Sorted, so that the entries of one device are adjacent.
    pub(crate) entries: Vec<Entry>,
    pub(crate) queues: Vec<Queue>,
    /// Whether a later page of the same shape can be skimmed: each reading then depends only on its
    /// own line.
    pub can_be_skimmed: bool,
    pub warnings: Warnings,
}

/// All readings of one device for one owner, one for each field.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub identity: Identity,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    pub field: Field,
    pub value: Result<f64, Fault>,
    pub timestamp: Option<i64>,
    pub line: u32,
}

impl Page {
    pub fn read(bytes: &[u8], limit: usize) -> Result<Self, PageError> {
        let text = text::decode(bytes, limit)?;
        let mut warnings = Warnings::default();
        let mut queues = Queues::new(engine::known(), None);
        let mut entries = identify(scan(&text, &mut queues, &mut warnings)?);
        let count = |entries: &[Entry]| {
            entries.iter().flat_map(|it| &it.readings).filter(|it| it.timestamp.is_none()).count()
        };
        let (all, has_queues) =
            (entries.iter().map(|it| it.readings.len()).sum(), !queues.is_empty());
        let queues = queues.finish(&mut warnings);
        for device in entries.chunk_by_mut(|a, b| a.identity.device == b.identity.device) {
            drop_lagging(device, &mut warnings);
            check_values(device, &mut warnings);
            warn_of_owners(device, &mut warnings);
        }
        entries.retain(|entry| !entry.readings.is_empty());
        if entries.is_empty() && queues.is_empty() {
            warnings.add(Topic::NoGpus, || {
                "the page has no GPU metrics of dcgm-exporter or AMD's exporter, nor a known inference server's".into()
            });
        } else if !entries.is_empty() && entries.iter().all(|entry| entry.identity.owner.is_none())
        {
            warnings.add(Topic::NoPods, || {
                "the exporter names no pods: either none holds a GPU, or it needs DCGM_EXPORTER_KUBERNETES=true".into()
            });
        }
        let is_broken = warnings.topics().any(|(topic, ..)| topic == Topic::BrokenLine);
        let can_be_skimmed = !has_queues && !is_broken && count(&entries) == all;
        Ok(Self { entries, queues, can_be_skimmed, warnings })
    }

    /// A pod's own page, which can say nothing of GPUs or of other pods (trust rule 2).
    pub fn read_own(
        bytes: &[u8],
        limit: usize,
        pod: (&str, &str),
        annotated: &[Pattern],
    ) -> Result<Self, PageError> {
        let (text, mut warnings) = (text::decode(bytes, limit)?, Warnings::default());
        let patterns = if annotated.is_empty() { engine::known() } else { annotated };
        let mut queues = Queues::new(patterns, Some(pod));
        // Of a vLLM server's page, one line in twenty counts.
        let wanted = exposition::parse_only(&text, |name| {
            patterns.iter().any(|it| it.name.as_bytes() == name)
        });
        wanted.filter_map(|(_, line)| line.ok()).for_each(|series| queues.offer(&series));
        if queues.is_empty() {
            // For the reason, if it is no page of metrics at all.
            each_series(&text, &mut warnings, |_, _, _| false)?;
        }
        Ok(Self {
            entries: Vec::new(),
            queues: queues.finish(&mut warnings),
            can_be_skimmed: false,
            warnings,
        })
    }

    pub fn has_server(&self) -> bool {
        !self.queues.is_empty()
    }
}

/// Hands each sound line to `take`, which says whether it has found anything so far.
fn each_series<'a>(
    text: &'a [u8],
    warnings: &mut Warnings,
    mut take: impl FnMut(usize, Series<'a>, &mut Warnings) -> bool,
) -> Result<(), PageError> {
    let (mut found, mut first_broken) = (None, None);
    for (number, line) in exposition::parse(text) {
        match line {
            Ok(series) => found = Some(take(number, series, warnings)),
            Err(error) => {
                first_broken.get_or_insert((number, error));
                warnings.add(Topic::BrokenLine, || format!("skipped line {number}: {error}"));
            }
        }
    }
    match foreign(text) {
        Some(error) if found != Some(true) => Err(error),
        _ if found.is_some() => Ok(()),
        _ => {
            Err(first_broken.map_or(PageError::NoSamples, |(number, error): (usize, LineError)| {
                PageError::NotMetrics(format!("no line is a sample (line {number}: {error})"))
            }))
        }
    }
}

/// The page's GPU series, grouped by their labels. The others go to `queues`.
fn scan<'a>(
    text: &'a [u8],
    queues: &mut Queues<'a>,
    warnings: &mut Warnings,
) -> Result<Vec<(LabelSet<'a>, Vec<Reading>)>, PageError> {
    let mut groups: Vec<(LabelSet<'a>, Vec<Reading>)> = Vec::new();
    let mut group_of: HashMap<&str, usize> = HashMap::new();
    let mut names: HashSet<&str> = HashSet::new();
    let mut family: (&str, Option<Field>) = ("", None);
    each_series(text, warnings, |number, series, warnings| {
        if family.0 != series.name {
            family = (series.name, Field::published_as(series.name));
            // Listed fields always pass, so that a flood of names cannot crowd them out.
            if family.1.as_ref().is_some_and(|field| field.is_listed() || names.len() < NAME_LIMIT)
            {
                names.insert(series.name);
            }
        }
        match family.1.clone() {
            None => queues.offer(&series),
            Some(field) if !field.is_listed() && !names.contains(series.name) => {
                warnings.add(Topic::TooManyNames, || {
                    format!("skipped line {number}: over {NAME_LIMIT} GPU metric names")
                });
            }
            Some(field) => {
                let group = *group_of.entry(series.label_text).or_insert_with(|| {
                    groups.push((LabelSet::of(&series), Vec::new()));
                    groups.len() - 1
                });
                groups[group].1.push(Reading {
                    field,
                    value: Ok(series.value),
                    timestamp: series.timestamp,
                    line: number as u32,
                });
            }
        }
        !groups.is_empty() || !queues.is_empty()
    })?;
    Ok(groups)
}

fn foreign(text: &[u8]) -> Option<PageError> {
    let head = &text[..text.len().min(1024)];
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        Some(PageError::Binary)
    } else {
        head.trim_ascii_start().starts_with(b"<").then_some(PageError::Html)
    }
}

fn identify(groups: Vec<(LabelSet<'_>, Vec<Reading>)>) -> Vec<Entry> {
    let relabelled: HashSet<String> = groups
        .iter()
        .filter(|(labels, _)| labels.first(&["exported_pod"]).is_some())
        .map(|(labels, _)| labels.instance().to_owned())
        .collect();
    let mut entries: BTreeMap<Identity, Vec<Reading>> = BTreeMap::new();
    for (labels, readings) in groups {
        entries
            .entry(labels.identity(relabelled.contains(labels.instance())))
            .or_default()
            .extend(readings);
    }
    entries.into_iter().map(|(identity, readings)| Entry { identity, readings }).collect()
}

fn drop_lagging(device: &mut [Entry], warnings: &mut Warnings) {
    let Some(newest) =
        device.iter().flat_map(|entry| &entry.readings).filter_map(|r| r.timestamp).max()
    else {
        return;
    };
    for Entry { identity, readings } in device {
        for Reading { field, .. } in
            readings.extract_if(.., |r| r.timestamp.is_some_and(|t| newest - t > LAG_LIMIT_MS))
        {
            warnings.add(Topic::Dropped, || {
                format!("dropped {} of {identity}: it is over 30 s older than the device's newest series", field.name())
            });
        }
    }
}

/// Whether this reading shows that its device is at work.
pub(crate) fn is_busy(field: &Field, device: &Device, raw: f64) -> bool {
    *field == field::GPU_UTIL
        && device.slice.is_none()
        && field.check(raw).is_ok_and(|value| value >= BUSY)
}

/// Value rule 5.
pub(crate) fn judge(field: &Field, device: &Device, busy: bool, raw: f64) -> Result<f64, Fault> {
    match device.slice.as_deref() {
        Some(_) if *field == field::GPU_UTIL => Err(Fault::MigSlice),
        Some(partition) if *field == field::AMD_ACTIVITY && raw == 0.0 && partition != "0" => {
            Err(Fault::AmdPartition)
        }
        _ if busy && raw == 0.0 && [field::GR_ENGINE_ACTIVE, field::SM_ACTIVE].contains(field) => {
            Err(Fault::StuckAtZero)
        }
        _ => field.check(raw),
    }
}

fn check_values(device: &mut [Entry], warnings: &mut Warnings) {
    let shows_work = |entry: &Entry| {
        entry
            .readings
            .iter()
            .any(|it| it.value.is_ok_and(|raw| is_busy(&it.field, &entry.identity.device, raw)))
    };
    let busy = device.iter().any(shows_work);
    for Entry { identity, readings } in device {
        for reading in readings.iter_mut() {
            let (Ok(raw), field) = (reading.value, &reading.field) else { continue };
            reading.value = judge(field, &identity.device, busy, raw);
            let name = field.name();
            match reading.value {
                Err(fault) => warnings.add(Topic::Dropped, || {
                    format!("dropped {name} {raw:?} of {identity}: {fault}")
                }),
                Ok(value) if value != raw => {
                    warnings.add(Topic::Clamped, || {
                        format!("clamped {name} of {identity} from {raw} to {value}")
                    });
                }
                Ok(_) => {}
            }
        }
        // Of several series for one field, the newest usable one stands, and of equals the highest.
        let rank = |r: &Reading| {
            (r.value.is_ok(), r.timestamp, r.value.map_or(0, |value| value.abs().to_bits()))
        };
        readings.sort_by(|a, b| a.field.cmp(&b.field).then_with(|| rank(b).cmp(&rank(a))));
        readings.dedup_by(|later, first| later.field == first.field);
    }
}

fn warn_of_owners(entries: &[Entry], warnings: &mut Warnings) {
    let Some(device) = entries.first().map(|entry| &entry.identity.device) else { return };
    let owners = entries
        .iter()
        .filter(|entry| !entry.readings.is_empty())
        .filter_map(|entry| entry.identity.owner.as_ref());
    let pods = owners.map(|owner| (&owner.namespace, &owner.pod)).collect::<BTreeSet<_>>().len();
    let readings = || {
        entries
            .iter()
            .flat_map(|entry| &entry.readings)
            .filter_map(|r| Some((&r.field, r.value.ok()?)))
    };
    if pods == 0 {
        let percent = |(field, value): (&Field, f64)| {
            let scale = [
                (field::GPU_UTIL, 1.0),
                (field::AMD_ACTIVITY, 1.0),
                (field::GR_ENGINE_ACTIVE, 100.0),
            ];
            scale.iter().find(|(candidate, _)| candidate == field).map(|(_, factor)| value * factor)
        };
        if let Some(load) = readings().filter_map(percent).find(|load| *load >= 5.0) {
            warnings.add(Topic::Unowned, || {
                format!("{device} is {load:.0}% busy, but the page names no pod for it")
            });
        }
    } else if pods > 1 {
        // A source that knows the shares gives the pods different values, or a device total that
        // differs.
        let mut copied: BTreeMap<&Field, Option<f64>> = BTreeMap::new();
        for (field, value) in readings() {
            copied.entry(field).or_insert(Some(value)).take_if(|first| *first != value);
        }
        let names: Vec<&str> = copied
            .iter()
            .filter(|(_, same)| same.is_some())
            .map(|(field, _)| field.name())
            .collect();
        if let Some((first, rest)) = names.split_first() {
            let others = if rest.is_empty() {
                String::new()
            } else {
                format!(" and {} other fields", rest.len())
            };
            warnings.add(Topic::Shared, || {
                format!("{device} is shared by {pods} pods: each gets the whole device's value of {first}{others}")
            });
        }
    }
}
