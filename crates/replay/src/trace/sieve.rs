//! Which rows of a proxy's log are work for the workload.

use std::collections::BTreeMap;

use gpuscale_core::text::excerpt;
use gpuscale_gateway::is_passive_by_default;

use super::columns::HttpColumns;
use super::error::TraceError;

/// So many upstreams are counted, and so many of those are named.
const MOST_COUNTED: usize = 10_000;
const MOST_NAMED: usize = 10;
/// They take no GPU, though a pull may last for many minutes.
const OLLAMAS_CHORES: [&str; 7] = [
    "/api/pull",
    "/api/push",
    "/api/create",
    "/api/copy",
    "/api/delete",
    "/api/show",
    "/api/blobs/",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Work,
    /// It was wanted, and perhaps never ran.
    Failed,
    LeftOut,
}

#[derive(Default)]
pub(super) struct Sieve {
    passive: usize,
    connections: usize,
    /// Requests for other Services, or for none.
    elsewhere: usize,
    pub messages: usize,
    /// With their requests.
    upstreams: BTreeMap<String, usize>,
}

fn text(cell: &Option<impl AsRef<str>>) -> Option<&str> {
    cell.as_ref().map(AsRef::as_ref)
}

fn is_blank(cell: &str) -> bool {
    matches!(cell, "" | "-" | "null")
}

/// Such as `GET /health HTTP/1.1`.
pub(super) fn is_passive_line(request_line: &str) -> bool {
    let mut words = request_line.split(' ');
    is_passive(words.next(), words.next(), None)
}

fn is_passive(method: Option<&str>, path: Option<&str>, agent: Option<&str>) -> bool {
    let target = without_origin(path.unwrap_or_default());
    (method == Some("GET") && target == "/")
        || OLLAMAS_CHORES.iter().any(|chore| target.starts_with(chore))
        || is_passive_by_default(method.unwrap_or("GET"), target, agent.unwrap_or_default())
}

impl Sieve {
    pub fn judge<T: AsRef<str>>(
        &mut self,
        columns: HttpColumns,
        chosen_upstreams: &[String],
        cell: impl Fn(usize) -> Option<T>,
    ) -> Verdict {
        let cell = |position: Option<usize>| cell(position?);
        let request_line = cell(columns.request_line);
        let mut words = text(&request_line).into_iter().flat_map(|line| line.split(' '));
        let (method, path) = (cell(columns.method), cell(columns.path));
        let method = text(&method).or(words.next());
        let path = text(&path).or(words.next());
        let status = cell(columns.status);
        let status = text(&status).unwrap_or_default();
        let upstream = cell(columns.canary)
            .filter(|it| !is_blank(it.as_ref()))
            .or_else(|| cell(columns.upstream));

        let left_out = if is_passive(method, path, text(&cell(columns.agent))) {
            &mut self.passive
        } else if status == "101" || [method, path].iter().all(|it| it.is_some_and(is_blank)) {
            &mut self.connections
        } else if matches!(status, "301" | "302" | "307" | "308")
            || !self.is_chosen(text(&upstream), chosen_upstreams)
        {
            &mut self.elsewhere
        } else {
            let has_error = text(&cell(columns.error)).is_some_and(|it| !is_blank(it) && it != "0");
            let has_failed = has_error || matches!(status, "429" | "502" | "503");
            return if has_failed { Verdict::Failed } else { Verdict::Work };
        };
        *left_out += 1;
        Verdict::LeftOut
    }

    fn is_chosen(&mut self, upstream: Option<&str>, chosen: &[String]) -> bool {
        let Some(name) = upstream else { return chosen.is_empty() };
        if is_blank(name) || name == "upstream-default-backend" {
            return false;
        }
        if let Some(requests) = self.upstreams.get_mut(name) {
            *requests += 1;
        } else if self.upstreams.len() < MOST_COUNTED {
            self.upstreams.insert(name.into(), 1);
        }
        chosen.is_empty() || chosen.iter().any(|it| it == name)
    }

    pub fn check_is_one_workload(&self, chosen_upstreams: &[String]) -> Result<(), TraceError> {
        if self.upstreams.len() > 1 && chosen_upstreams.is_empty() {
            return Err(TraceError::SeveralUpstreams(self.upstream_names()));
        }
        Ok(())
    }

    pub fn lack_of_requests(&self, chosen_upstreams: &[String]) -> TraceError {
        if !chosen_upstreams.is_empty() && self.elsewhere > 0 {
            TraceError::NoSuchUpstream(self.upstream_names())
        } else {
            TraceError::NoRequests(self.describe())
        }
    }

    /// The busiest first.
    fn upstream_names(&self) -> String {
        let mut all = Vec::from_iter(&self.upstreams);
        all.sort_by_key(|(_, requests)| std::cmp::Reverse(**requests));
        let mut names = Vec::from_iter(all.iter().take(MOST_NAMED).map(|(name, _)| excerpt(name)));
        names.extend(
            (all.len() > MOST_NAMED).then(|| format!("and {} more", all.len() - MOST_NAMED)),
        );
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// A sentence with a space before it, or nothing.
    pub fn describe(&self) -> String {
        let counts = [
            (self.passive, "health checks and other passive requests"),
            (self.connections, "WebSockets and plain connections"),
            (self.elsewhere, "that did not go to the workload"),
            (self.messages, "lines that are no requests"),
        ];
        let some = counts.iter().filter(|(count, _)| *count > 0);
        let parts = Vec::from_iter(some.map(|(count, what)| format!("{count} {what}")));
        if parts.is_empty() { String::new() } else { format!(" Left out: {}.", parts.join(", ")) }
    }
}

fn without_origin(target: &str) -> &str {
    let rest = target.strip_prefix("http://").or_else(|| target.strip_prefix("https://"));
    rest.map_or(target, |rest| rest.find('/').map_or("/", |at| &rest[at..]))
}
