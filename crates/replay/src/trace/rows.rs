//! From the cells of each row to requests, and what was taken for what.

use std::ops::Range;

use gpuscale_core::text::excerpt;
use gpuscale_sim::engine::Size;

use super::cells::{self, Marks, Unit};
use super::columns::{Column, Curve, Layout, Moment, SizeColumns};
use super::curve::{Points, is_regular};
use super::error::TraceError;
use super::options::{Options, Sizes};
use super::prefixes::{HashColumn, Prefixes};
use super::sieve::{Sieve, Verdict};
use super::{REQUEST_LIMIT, Row};

/// A row may hold a prompt.
pub(super) const ROW_LIMIT: usize = 16 << 20;
pub(super) const TOO_LONG: &str = "it is longer than the limit of 16 MiB";
const TOKEN_LIMIT: f64 = 1e7;
/// A request that has failed within this has not run.
const BRIEF_MILLISECONDS: u32 = 1000;
const DAY_SECONDS: f64 = 86_400.0;
/// In seconds. A longer mean, in a column that gives no unit, is more likely milliseconds.
const LONGEST_LIKELY_MEAN: f64 = 120.0;

#[derive(Default)]
pub(super) struct Rows {
    /// Of CSV. Where commas part the fields, they are no decimal mark, and where semicolons do,
    /// they often are.
    delimiter: Option<u8>,
    pub sieve: Sieve,
    rows: Vec<Row>,
    /// Of the first row.
    layout: Option<Layout>,
    time_unit: Option<Unit>,
    time_marks: Marks,
    has_units_in_cells: bool,
    /// Where the layout may have a curve.
    points: Points,
    /// The rows whose times are milliseconds unless one has a fraction.
    may_count_milliseconds: Vec<Range<usize>>,
    has_fractions: bool,
    /// The requests that failed before they had run.
    unrun: usize,
    /// With its name, once a row has had it.
    block_hashes: Option<(String, HashColumn)>,
}

pub(super) enum RowError {
    /// What is wrong with it.
    Bad(String),
    /// It is not the row's fault.
    OfTrace(TraceError),
}

impl RowError {
    pub fn placed(self, place: impl FnOnce(String) -> TraceError) -> TraceError {
        match self {
            Self::Bad(cause) => place(cause),
            Self::OfTrace(error) => error,
        }
    }
}

impl From<String> for RowError {
    fn from(cause: String) -> Self {
        Self::Bad(cause)
    }
}

fn is_not(what: &str, text: &str) -> String {
    format!("\"{}\" is not {what}", excerpt(text))
}

impl Rows {
    pub fn new(delimiter: Option<u8>) -> Self {
        Self { delimiter, ..Self::default() }
    }

    pub fn add<T: AsRef<str>>(
        &mut self,
        layout: &Layout,
        options: &Options,
        cell: impl Fn(usize) -> Option<T>,
    ) -> Result<(), RowError> {
        let at_position = &cell;
        let cell = |column: &Column| {
            at_position(column.position).ok_or_else(|| "it has too few fields".to_owned())
        };
        // The time comes first, so that a repeated header fails before the sieve has counted it.
        let time = cell(&layout.time)?;
        self.time_marks.add(time.as_ref(), self.delimiter == Some(b';'));
        let (time, unit) = read_time(time.as_ref(), layout.time.unit)?;
        let verdict = self.sieve.judge(layout.http, &options.upstreams, at_position);
        if verdict == Verdict::LeftOut {
            return Ok(());
        }
        let mut seconds_in = |column: &Column| match cell(column)?.as_ref() {
            "-" if verdict == Verdict::Failed => Ok(0.0),
            text => self.duration(text, column.unit),
        };
        let size = match &layout.size {
            Some(SizeColumns::Duration(column)) => Row::lasting(time, seconds_in(column)?).size,
            Some(SizeColumns::Tokens { input, output }) => {
                size_of_tokens(cell(input)?.as_ref(), cell(output)?.as_ref(), options.sizes)?
            }
            None => Row::lasting(time, options.duration.unwrap_or_default()).size,
        };
        let elapsed = match &layout.moment {
            // A curve's row is an interval.
            Moment::End(_) if layout.size.is_none() => 0.0,
            Moment::End(Some(column)) => seconds_in(column)?,
            Moment::End(None) => {
                return Err(RowError::OfTrace(TraceError::OnlyEnds(layout.time.name.clone())));
            }
            Moment::Start => 0.0,
        };
        let size = if verdict == Verdict::Failed { self.size_if_run(size) } else { size };
        if let Some(curve) = &layout.curve {
            self.points.add(cell(&curve.column).ok().as_ref().map_or("", AsRef::as_ref), curve);
        }
        if layout.may_count_milliseconds && unit.is_some() && Unit::of_epoch(time).is_none() {
            self.has_fractions |= time.fract() != 0.0;
            let next = self.rows.len();
            match self.may_count_milliseconds.last_mut().filter(|last| last.end == next) {
                Some(last) => last.end += 1,
                None => self.may_count_milliseconds.push(next..next + 1),
            }
        }
        if self.layout.is_none() {
            self.layout = Some(layout.clone());
            self.time_unit = unit;
        }
        if self.rows.len() >= REQUEST_LIMIT {
            return Err(RowError::OfTrace(TraceError::TooManyRequests));
        }
        self.rows.try_reserve(1).map_err(|_| RowError::OfTrace(TraceError::NoMemory))?;
        let prompt = layout.block_hashes.as_ref().and_then(|column| {
            let new = || (column.name.clone(), HashColumn::default());
            let (_, hashes) = self.block_hashes.get_or_insert_with(new);
            hashes.add(cell(column).ok()?.as_ref(), size.input_tokens)
        });
        self.rows.push(Row { time: time - elapsed, size, prompt });
        Ok(())
    }

    /// One that failed at once would have been like the one before it.
    fn size_if_run(&mut self, size: Size) -> Size {
        let is_brief = size.milliseconds < BRIEF_MILLISECONDS && size.output_tokens == 0;
        let last = self.rows.last().filter(|_| is_brief);
        self.unrun += usize::from(last.is_some());
        last.map_or(size, |row| row.size)
    }

    /// In seconds. nginx has one for each upstream that it has tried.
    fn duration(&mut self, text: &str, unit: Option<Unit>) -> Result<f64, String> {
        if text.contains(", ") {
            return text.split(", ").map(|one| self.duration(one, unit)).sum();
        }
        let unit = unit.unwrap_or(Unit::Seconds);
        let may_be_thousands = unit != Unit::Seconds && cells::has_thousands(text);
        if may_be_thousands && self.delimiter != Some(b',') && text.matches(',').count() == 1 {
            return Err(format!("the comma in \"{text}\" may set off thousands or decimals"));
        }
        let has_points =
            unit != Unit::Seconds && self.delimiter == Some(b';') && !text.contains(',');
        if has_points && cells::has_thousands(&text.replace('.', ",")) {
            return Err(format!("the point in \"{text}\" may set off thousands or decimals"));
        }
        let number = if may_be_thousands { cells::count(text) } else { cells::number(text) };
        let seconds = number.map(|it| it * unit.seconds()).or_else(|| cells::with_unit(text));
        self.has_units_in_cells |= number.is_none() && seconds.is_some();
        let seconds = seconds.filter(|it| (0.0..=DAY_SECONDS).contains(it));
        seconds.ok_or_else(|| is_not(&format!("a duration in {unit}, from 0 to a day"), text))
    }

    /// The requests, what their prompts share, and the description.
    pub fn finish(mut self, options: &Options) -> Result<(Vec<Row>, Prefixes, String), TraceError> {
        let layout =
            self.layout.take().ok_or_else(|| self.sieve.lack_of_requests(&options.upstreams))?;
        self.sieve.check_is_one_workload(&options.upstreams)?;
        if let Some(text) = self.time_marks.ambiguous() {
            return Err(TraceError::AmbiguousTime(text.into()));
        }
        if !self.has_fractions && !self.may_count_milliseconds.is_empty() {
            let positions = self.may_count_milliseconds.iter().cloned().flatten();
            positions.for_each(|position| self.rows[position].time /= 1000.0);
            self.time_unit = Some(Unit::Milliseconds);
        }
        let unit = self.time_unit.map_or("dates".into(), |unit| unit.to_string());
        let mut description = format!("Times are \"{}\" ({unit})", layout.time.name);
        if let Moment::End(Some(Column { name, .. })) = &layout.moment {
            description += &format!(", when a request ended; it arrived \"{name}\" before");
        } else if layout.http.are_there() {
            description += ", when a request arrived";
        }
        description += ". ";
        // A log of requests may have a column such as `rate` too.
        let is_meant =
            |curve: &&Curve| curve.is_chosen || layout.size.is_none() || is_regular(&self.rows);
        let curve = layout.curve.as_ref().filter(is_meant);
        if let Some(curve @ Curve { column, is_rate, .. }) = curve {
            if layout.size.is_none() && options.duration.is_none() {
                return Err(TraceError::CurveWithoutDuration(column.name.clone()));
            }
            self.rows = self.points.requests(&self.rows, curve)?;
            let per = if *is_rate { "a second" } else { "in its interval" };
            description +=
                &format!("\"{}\" has the requests {per}, spread at random. ", column.name);
        }
        description += &self.describe_sizes(&layout, options.sizes);
        let hashes =
            self.block_hashes.take().map(|(name, hashes)| hashes.finish(&name, curve.is_some()));
        let (prefixes, of_prefixes) = hashes.unwrap_or_default();
        description += &of_prefixes;
        if prefixes.is_empty() {
            self.rows.iter_mut().for_each(|row| row.prompt = None);
        }
        if self.unrun > 0 {
            description += &format!(
                " {} that failed at once are taken to be like the one before.",
                self.unrun
            );
        }
        description += &self.sieve.describe();
        Ok((self.rows, prefixes, description))
    }

    fn describe_sizes(&self, layout: &Layout, sizes: Sizes) -> String {
        let mean = |part: fn(&Size) -> u32| {
            self.rows.iter().map(|row| f64::from(part(&row.size))).sum::<f64>()
                / self.rows.len().max(1) as f64
        };
        let seconds = mean(|size| size.milliseconds) / 1000.0;
        let source = match &layout.size {
            Some(SizeColumns::Tokens { input, output }) if sizes == Sizes::Tokens => {
                let (read, written) = (mean(|it| it.input_tokens), mean(|it| it.output_tokens));
                return format!(
                    "Tokens are \"{}\" and \"{}\", with means of {read:.0} and {written:.0}.",
                    input.name, output.name
                );
            }
            Some(SizeColumns::Tokens { input, output }) => {
                format!("from the tokens \"{}\" and \"{}\"", input.name, output.name)
            }
            Some(SizeColumns::Duration(column)) if self.has_units_in_cells => {
                format!("\"{}\" (each cell's own unit)", column.name)
            }
            Some(SizeColumns::Duration(Column { name, unit: None, .. }))
                if seconds > LONGEST_LIKELY_MEAN =>
            {
                format!("\"{name}\" (seconds; if they are not, add --column 'duration={name}:ms')")
            }
            Some(SizeColumns::Duration(Column { name, unit, .. })) => {
                format!("\"{name}\" ({})", unit.unwrap_or(Unit::Seconds))
            }
            None => "from --duration".into(),
        };
        format!("Durations are {source}, with a mean of {seconds:.2} s.")
    }
}

/// In seconds, with the unit of a number.
fn read_time(text: &str, unit: Option<Unit>) -> Result<(f64, Option<Unit>), String> {
    let Some(number) = cells::number(text) else {
        return Ok((cells::date(text).ok_or_else(|| is_not("a time", text))?, None));
    };
    let unit = unit.or(Unit::of_epoch(number)).unwrap_or(Unit::Seconds);
    Ok((number * unit.seconds(), Some(unit)))
}

fn size_of_tokens(input: &str, output: &str, sizes: Sizes) -> Result<Size, String> {
    let tokens = |text: &str| {
        let tokens = cells::count(text).filter(|it| (0.0..=TOKEN_LIMIT).contains(it));
        tokens.ok_or_else(|| is_not("a token count, from 0 to 10 million", text))
    };
    let Sizes::Durations { input_token, output_token } = sizes else {
        return Ok(Size::of_tokens(tokens(input)?.round() as u32, tokens(output)?.round() as u32));
    };
    let seconds = |text: &str, each: f64| {
        let seconds = Some(tokens(text)? * each).filter(|it| *it <= DAY_SECONDS);
        seconds.ok_or_else(|| is_not("a token count, from 0 to a day's worth", text))
    };
    Ok(Row::lasting(0.0, seconds(input, input_token)? + seconds(output, output_token)?).size)
}
