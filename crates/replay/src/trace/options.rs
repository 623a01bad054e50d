//! What the user says of a trace.

use std::str::FromStr;

use gpuscale_core::text::excerpt;

use super::cells::Unit;
use super::error::TraceError;

#[derive(Clone, Debug)]
pub struct Options {
    pub sizes: Sizes,
    pub columns: Vec<Choice>,
    /// Of each request of a curve that does not say, in seconds.
    pub duration: Option<f64>,
    /// The Services whose requests count, in the log of a proxy that serves several.
    pub upstreams: Vec<String>,
}

/// What a request's size is read as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizes {
    /// With the seconds that one token takes, where a trace has no durations.
    Durations {
        input_token: f64,
        output_token: f64,
    },
    Tokens,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Role {
    /// The log tells whether it is a start or an end.
    Time,
    Start,
    End,
    Duration,
    InputTokens,
    OutputTokens,
    Requests,
    Rate,
}

/// A column that the user has named.
#[derive(Clone, Debug)]
pub struct Choice {
    pub(super) role: Role,
    pub(super) name: String,
    pub(super) unit: Option<Unit>,
}

impl Role {
    pub fn has_unit(self) -> bool {
        matches!(self, Self::Time | Self::Start | Self::End | Self::Duration)
    }
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let form = "expected ROLE=NAME or ROLE=NAME:UNIT, where ROLE is time, start, end, \
            duration, input-tokens, output-tokens, requests or rate, and UNIT is s, ms, us or ns";
        let (role, rest) = text.split_once('=').ok_or(form)?;
        let role: Role = role.parse().map_err(|_| form)?;
        let split = rest.rsplit_once(':').and_then(|(name, unit)| Some((name, unit.parse().ok()?)));
        let (name, unit) = match split.filter(|_| role.has_unit()) {
            Some((name, unit)) => (name, Some(unit)),
            None => (rest, None),
        };
        if name.is_empty() { Err(form) } else { Ok(Self { role, name: name.into(), unit }) }
    }
}

impl Options {
    pub fn new(sizes: Sizes) -> Self {
        Self { sizes, columns: Vec::new(), duration: None, upstreams: Vec::new() }
    }

    pub(super) fn lack_of_columns(&self) -> TraceError {
        let names = Vec::from_iter(self.columns.iter().map(|choice| excerpt(&choice.name)));
        match self.sizes {
            _ if !names.is_empty() => TraceError::NoSuchColumns(names.join(", ")),
            Sizes::Tokens => TraceError::NoTokens,
            Sizes::Durations { .. } => TraceError::NoColumns,
        }
    }

    pub(super) fn choice(&self, role: Role) -> Option<&Choice> {
        self.columns.iter().rfind(|choice| choice.role == role)
    }
}
