//! Which rows of a proxy's log are work for the workload.

use std::collections::BTreeSet;

use gpuscale_core::text::excerpt;
use gpuscale_gateway::is_passive_by_default;

use super::columns::HttpColumns;
use super::error::TraceError;

/// A refusal names no more upstreams than this.
const MOST_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Sieve {
    passive: usize,
    /// Connections with no request, and requests for other Services or for none.
    elsewhere: usize,
    pub messages: usize,
    upstreams: BTreeSet<String>,
}

impl Sieve {
    pub fn keeps<T: AsRef<str>>(
        &mut self,
        columns: HttpColumns,
        chosen_upstreams: &[String],
        cell: impl Fn(usize) -> Option<T>,
    ) -> bool {
        let HttpColumns { method, path, request_line, agent, upstream, cluster } = columns;
        let cells = [method, path, request_line, agent, upstream, cluster].map(|at| cell(at?));
        let [method, path, request_line, agent, upstream, cluster] =
            cells.each_ref().map(|it| it.as_ref().map(AsRef::as_ref));
        let mut words = request_line.into_iter().flat_map(|line| line.split(' '));
        let (method, path) = (method.or(words.next()), path.or(words.next()));
        let target = without_origin(path.unwrap_or_default());
        if is_passive_by_default(method.unwrap_or("GET"), target, agent.unwrap_or_default()) {
            self.passive += 1;
            return false;
        }
        let is_routed = !method.is_some_and(|it| matches!(it, "-" | "null"))
            && !upstream.is_some_and(|it| matches!(it, "" | "-" | "upstream-default-backend"));
        // Istio has a cluster for each Service, with bars in its name. Other clusters may well be
        // the backends of one.
        let service = upstream.or(cluster.filter(|it| it.contains('|')));
        if let Some(name) = service.filter(|_| is_routed && self.upstreams.len() < MOST_NAMED)
            && !self.upstreams.contains(name)
        {
            self.upstreams.insert(name.into());
        }
        let is_chosen = |name: &str| chosen_upstreams.iter().any(|it| it == name);
        let is_kept = is_routed
            && (chosen_upstreams.is_empty() || upstream.or(cluster).is_some_and(is_chosen));
        self.elsewhere += usize::from(!is_kept);
        is_kept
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

    fn upstream_names(&self) -> String {
        let names = Vec::from_iter(self.upstreams.iter().map(|name| excerpt(name)));
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// A sentence with a space before it, or nothing.
    pub fn describe(&self) -> String {
        let counts = [
            (self.passive, "health checks and other passive requests"),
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
