//! Why a trace is refused.

use gpuscale_core::parse::decode::DecodeError;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TraceError {
    #[error("{}", .0.describe("trace"))]
    Unreadable(DecodeError),
    #[error(
        "no header has a timestamp together with a duration or with token counts; use columns such \
         as timestamp,duration or timestamp,input_tokens,output_tokens, or name yours with --column"
    )]
    NoColumns,
    #[error(
        "no header has a timestamp together with token counts, which a batching engine needs; use \
         columns such as timestamp,input_tokens,output_tokens, or name yours with --column"
    )]
    NoTokens,
    #[error(
        "no header has all of the columns that --column names ({0}) and the others that it takes"
    )]
    NoSuchColumns(String),
    #[error(
        "\"{0}\" is a curve, where a row is an interval and not a request; say how long a request \
         runs with --duration"
    )]
    CurveWithoutDuration(String),
    #[error(
        "\"{0}\" is a curve, which takes one row for each of at least two times; add its series up"
    )]
    UnevenCurve(String),
    #[error("several columns are curves of requests; add them up, or name one with --column")]
    SeveralCurves,
    #[error("the curve has \"{0}\", which is not a number of requests")]
    BadHeight(String),
    #[error("the curve has {0:.0} requests, and the limit is 20 million")]
    CurveTooLarge(f64),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("item {item} of the array: {cause}")]
    Item { item: u64, cause: String },
    #[error("there is not enough memory for the trace's requests; take a shorter part of it")]
    NoMemory,
    #[error("the trace has more than the limit of 20 million rows; take a shorter part of it")]
    TooManyRequests,
    /// With what was left out.
    #[error("the trace has no requests{}{}", if .0.is_empty() { "" } else { "." }, .0)]
    NoRequests(String),
    #[error(
        "\"{0}\" is when a request ended, and no column says how long it took; name one with \
         --column duration=NAME, or take the times as arrivals with --column 'start={0}'"
    )]
    OnlyEnds(String),
    #[error("the log has requests for several Services ({0}); name the workload's with --upstream")]
    SeveralUpstreams(String),
    #[error("no request went to an upstream that --upstream names; the log names {0}")]
    NoSuchUpstream(String),
    #[error(
        "this result of vllm bench serve has no lists of start_times, input_lens and output_lens; \
         run it with --save-detailed, in a release that saves start_times"
    )]
    NoStartTimes,
    #[error("the lists \"{0}\" and \"{1}\" differ in length")]
    UnevenLists(String, String),
    #[error(
        "the trace spans {0:.0} s, and it takes 10 minutes, since the first 5 are not scored; check \
         the unit of its timestamps"
    )]
    TooShort(f64),
    #[error(
        "only {scored} of the trace's {all} requests come after its first {minutes} minutes, which \
         are not scored; check for a stray timestamp"
    )]
    TooFewScored { scored: usize, all: usize, minutes: u64 },
    #[error("nearly all of the trace is one pause of {days} days; check for a stray timestamp")]
    MostlyOnePause { days: u64 },
    #[error(
        "the mark in the time \"{0}\" may set off thousands or decimals; save the times without it"
    )]
    AmbiguousTime(String),
    #[error(
        "the trace spans {0:.0} days, and the limit is 92; check the unit of its timestamps, and for a stray one"
    )]
    TooLong(f64),
}
