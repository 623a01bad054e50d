//! What tools call their columns: in lower case and without punctuation, the likeliest first. The
//! name of a time or a duration may end in its unit.

use super::cells::Unit;

pub const TIMES: &[&str] = &[
    "startutc",
    "arrivaltime",
    "starttime",
    "starttimes",
    "msec",
    "timestamp",
    "time",
    "ts",
    "timeiso8601",
    "timelocal",
    "endtime",
];
/// Parts of a time's name that tell which of a request's two times it is.
pub const OF_STARTS: &[&str] = &["start", "arriv", "begin", "receiv"];
pub const OF_ENDS: &[&str] = &["endtime", "ended", "finish", "completed"];
/// Columns that give away nginx's log or Caddy's. These know only one time: that of writing the
/// line, when the request has ended.
pub const OF_LOGS_OF_ENDS: &[&str] = &[
    "msec",
    "timeiso8601",
    "timelocal",
    "requesttime",
    "upstreamresponsetime",
    "bodybytessent",
    "remoteaddr",
    "respheaders",
];

pub const DURATIONS: &[&str] = &["duration", "servicetime"];
/// These may include a wait, so token counts go before them.
pub const LATENCIES: &[&str] = &["requesttime", "latency", "upstreamresponsetime"];
/// Columns that give away Envoy's log and Traefik's, with the unit of its plain `duration`.
pub const PROXIES: [(&[&str], Unit); 2] = [
    (&["responseflags", "upstreamcluster", "xenvoyupstreamservicetime"], Unit::Milliseconds),
    (&["originduration", "downstreamstatus", "startutc"], Unit::Nanoseconds),
];

pub const INPUTS: &[&str] =
    &["contexttokens", "inputlength", "inputlens", "inputtokens", "prompttokens", "requesttokens"];
pub const OUTPUTS: &[&str] = &[
    "generatedtokens",
    "outputlength",
    "outputlens",
    "outputtokens",
    "completiontokens",
    "responsetokens",
];

pub const COUNTS: &[&str] = &["requests", "requestcount"];
pub const RATES: &[&str] = &["rate", "rps", "qps", "requestspersecond", "requestrate"];
/// A query with these is about how long requests take.
pub const OF_LATENCY: [&str; 3] = ["histogram_quantile", "_sum[", "_sum{"];

pub const METHODS: &[&str] = &["method", "requestmethod", "httpmethod"];
pub const PATHS: &[&str] = &[
    "path",
    "requesturi",
    "requestpath",
    "uri",
    "url",
    "requesturl",
    "xenvoyoriginpath",
    "endpoint",
];
/// Such as `GET /health HTTP/1.1`.
pub const REQUEST_LINES: &[&str] = &["request", "requestline"];
pub const AGENTS: &[&str] = &["useragent", "httpuseragent", "requestuseragent", "agent"];
/// ingress-nginx's.
pub const UPSTREAMS: &[&str] = &["proxyupstreamname"];
/// Envoy's.
pub const CLUSTERS: &[&str] = &["upstreamcluster"];
