//! Which of a trace's columns are read, and in which units.

use gpuscale_core::text::excerpt;

use super::cells::Unit;
use super::names::{
    self, COUNTS, DURATIONS, INPUTS, LATENCIES, OF_LATENCY, OUTPUTS, PROXIES, RATES,
};
use super::options::{Choice, Options, Role, Sizes};

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub position: usize,
    /// As it is shown.
    pub name: String,
    pub unit: Option<Unit>,
}

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub time: Column,
    pub moment: Moment,
    /// Mooncake's own files count milliseconds under a plain name.
    pub may_count_milliseconds: bool,
    /// Only a curve may have none.
    pub size: Option<SizeColumns>,
    /// Only an engine that batches has a use for them.
    pub block_hashes: Option<Column>,
    pub curve: Option<Curve>,
    pub http: HttpColumns,
}

/// Which of a request's times a row has.
#[derive(Clone, Debug)]
pub(super) enum Moment {
    Start,
    /// With the column that has the time since the start, if there is one.
    End(Option<Column>),
}

/// The positions of what a proxy says of a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct HttpColumns {
    pub method: Option<usize>,
    pub path: Option<usize>,
    pub request_line: Option<usize>,
    pub agent: Option<usize>,
    pub upstream: Option<usize>,
    pub canary: Option<usize>,
    pub status: Option<usize>,
    pub error: Option<usize>,
}

impl HttpColumns {
    pub fn are_there(&self) -> bool {
        self.method.or(self.path).or(self.request_line).is_some()
    }
}

#[derive(Clone, Debug)]
pub(super) enum SizeColumns {
    Duration(Column),
    Tokens { input: Column, output: Column },
}

/// A row is an interval.
#[derive(Clone, Debug)]
pub(super) struct Curve {
    pub column: Column,
    /// Whether it has the requests in a second, or else those in the interval.
    pub is_rate: bool,
    pub is_chosen: bool,
    /// Of a query's `increase(…[5m])`: the seconds that it counts over, whatever the rows' step.
    pub window: Option<f64>,
    /// Whether other columns look as much like the requests.
    pub has_rivals: bool,
}

struct Header<'a> {
    names: Vec<String>,
    plain_names: Vec<String>,
    options: &'a Options,
}

impl Layout {
    /// `None` if these are not the names of a trace's columns.
    pub fn of(names: impl Iterator<Item = impl AsRef<str>>, options: &Options) -> Option<Self> {
        let names = Vec::from_iter(names.map(|name| name.as_ref().to_owned()));
        let plain_names = names.iter().map(|name| plain(name)).collect();
        let header = Header { names, plain_names, options };
        if !options.columns.iter().all(|choice| header.chosen(choice).is_some()) {
            return None;
        }
        let size = header.size();
        let http = header.http();
        let (time, moment) = header.time(size.as_ref(), http)?;
        // Traefik's `RequestCount` is a serial number.
        let is_log = size.is_some() && http.are_there();
        let curve = header.curve().filter(|curve| curve.is_chosen || !is_log);
        let is_enough = size.is_some() || (curve.is_some() && options.sizes != Sizes::Tokens);
        let may_count_milliseconds = time.unit.is_none()
            && matches!(moment, Moment::Start)
            && matches!(size, Some(SizeColumns::Tokens { .. }))
            && header.has_any(&["inputlength"]);
        let block_hashes = header.plain_names.iter().position(|it| it == names::BLOCK_HASHES);
        let block_hashes =
            block_hashes.filter(|_| options.sizes == Sizes::Tokens).map(|at| header.at(at, None));
        is_enough.then_some(Self {
            time,
            moment,
            may_count_milliseconds,
            size,
            block_hashes,
            curve,
            http,
        })
    }

    pub fn size_columns(&self) -> impl Iterator<Item = &Column> {
        let columns = match &self.size {
            Some(SizeColumns::Duration(column)) => [Some(column), None],
            Some(SizeColumns::Tokens { input, output }) => [Some(input), Some(output)],
            None => [None, None],
        };
        columns.into_iter().flatten()
    }
}

impl Header<'_> {
    fn time(&self, size: Option<&SizeColumns>, http: HttpColumns) -> Option<(Column, Moment)> {
        let end = || Moment::End(self.duration(LATENCIES).or_else(|| self.duration(DURATIONS)));
        if let Some(start) = self.column(Role::Start, &[]) {
            return Some((start, Moment::Start));
        }
        if let Some(column) = self.column(Role::End, &[]) {
            return Some((column, end()));
        }
        let of_proxy = self.column(Role::Time, names::STARTS).filter(|_| http.are_there());
        let column = of_proxy.or_else(|| self.column(Role::Time, names::TIMES))?;
        let name = self.plain_names[column.position].as_str();
        let says = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let is_mark = |other: &String| other != name && names::OF_LOGS_OF_ENDS.contains(&&**other);
        // No proxy counts tokens.
        let is_of_proxy =
            matches!(size, Some(SizeColumns::Duration(_))) && self.plain_names.iter().any(is_mark);
        let is_end = says(names::OF_ENDS) || names::TIMES_OF_NGINX.contains(&name) || is_of_proxy;
        let moment = if is_end && !says(names::OF_STARTS) { end() } else { Moment::Start };
        Some((column, moment))
    }

    fn duration(&self, known: &[&str]) -> Option<Column> {
        let column = self.column(Role::Duration, known)?;
        let proxy = PROXIES.iter().find(|(marks, _)| self.has_any(marks));
        let of_proxy = proxy.filter(|_| self.plain_names[column.position] == "duration");
        Some(Column { unit: column.unit.or(of_proxy.map(|(_, unit)| *unit)), ..column })
    }

    fn http(&self) -> HttpColumns {
        let position = |known: &[&str]| {
            known.iter().find_map(|name| self.plain_names.iter().position(|it| it == name))
        };
        HttpColumns {
            method: position(names::METHODS),
            path: position(names::PATHS),
            request_line: position(names::REQUEST_LINES),
            agent: position(names::AGENTS),
            upstream: position(names::UPSTREAMS),
            canary: position(names::CANARIES),
            status: position(names::STATUSES),
            error: position(names::ERRORS),
        }
    }

    fn size(&self) -> Option<SizeColumns> {
        let tokens = || {
            let input = self.column(Role::InputTokens, INPUTS)?;
            Some(SizeColumns::Tokens { input, output: self.column(Role::OutputTokens, OUTPUTS)? })
        };
        let is_chosen = |role: Role| self.options.choice(role).is_some();
        let has_chosen_tokens = is_chosen(Role::InputTokens) || is_chosen(Role::OutputTokens);
        if self.options.sizes == Sizes::Tokens || (has_chosen_tokens && !is_chosen(Role::Duration))
        {
            return tokens();
        }
        let duration = |known: &[&str]| self.duration(known).map(SizeColumns::Duration);
        duration(DURATIONS).or_else(tokens).or_else(|| duration(LATENCIES))
    }

    fn curve(&self) -> Option<Curve> {
        // Grafana calls a column after its query.
        let is_of_requests = |name: &str| !OF_LATENCY.iter().any(|it| name.contains(it));
        let queries = |function: &'static str| {
            (0..self.names.len()).filter(move |at| {
                self.names[*at].contains(function) && is_of_requests(&self.names[*at])
            })
        };
        let of_query = |function| Some(self.at(queries(function).next()?, None));
        let rate = || self.column(Role::Rate, RATES).or_else(|| of_query("rate("));
        let count = || self.column(Role::Requests, COUNTS).or_else(|| of_query("increase("));
        let rate = rate().filter(|_| self.options.choice(Role::Requests).is_none());
        let is_rate = rate.is_some();
        let is_chosen = self.options.choice(Role::Rate).or(self.options.choice(Role::Requests));
        let is_chosen = is_chosen.is_some();
        let column = rate.or_else(count)?;
        let alike = Vec::from_iter(queries(if is_rate { "rate(" } else { "increase(" }));
        Some(Curve {
            window: window(&self.names[column.position]).filter(|_| !is_rate),
            has_rivals: !is_chosen && alike.len() > 1 && alike.contains(&column.position),
            column,
            is_rate,
            is_chosen,
        })
    }

    fn column(&self, role: Role, known: &[&str]) -> Option<Column> {
        if let Some(choice) = self.options.choice(role) {
            return self.chosen(choice);
        }
        let fits =
            |stem: &str, position: usize| match self.plain_names[position].strip_prefix(stem)? {
                "" => Some(self.at(position, None)),
                unit if role.has_unit() => Some(self.at(position, Some(unit.parse().ok()?))),
                _ => None,
            };
        known
            .iter()
            .find_map(|stem| (0..self.names.len()).find_map(|position| fits(stem, position)))
    }

    /// With the unit that was given, or else the one that its name ends in.
    fn chosen(&self, choice: &Choice) -> Option<Column> {
        let wanted = plain(&choice.name);
        let alike = || self.plain_names.iter().position(|it| *it == wanted && !it.is_empty());
        let position = self.names.iter().position(|name| *name == choice.name).or_else(alike)?;
        let ending = last_word(&self.names[position]).to_lowercase().parse().ok();
        Some(self.at(position, choice.unit.or(ending)))
    }

    fn at(&self, position: usize, unit: Option<Unit>) -> Column {
        Column { position, name: excerpt(&self.names[position]), unit }
    }

    fn has_any(&self, names: &[&str]) -> bool {
        self.plain_names.iter().any(|name| names.contains(&name.as_str()))
    }
}

fn plain(name: &str) -> String {
    name.replace('µ', "u")
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .collect::<String>()
        .to_lowercase()
}

/// Of `took_ms`, `took (ms)` and `tookMs` alike.
fn last_word(name: &str) -> &str {
    let word = name.split(|c: char| !c.is_alphanumeric()).rfind(|it| !it.is_empty()).unwrap_or("");
    let is_hump = |at: &usize| word[..*at].ends_with(char::is_lowercase);
    let hump = word.rmatch_indices(char::is_uppercase).map(|(at, _)| at).find(is_hump);
    &word[hump.unwrap_or(0)..]
}

fn window(query: &str) -> Option<f64> {
    let (_, arguments) = query.split_once("increase(")?;
    let (range, _) = arguments.rsplit_once('[')?.1.split_once(']')?;
    let span: jiff::Span = range.parse().ok()?;
    let length = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    length.is_positive().then(|| length.as_secs_f64())
}
