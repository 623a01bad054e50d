//! What tools call their columns: in lower case and without punctuation, the likeliest first. The
//! name of a time or a duration may end in its unit.

use super::cells::Unit;

pub const TIMES: &[&str] = &[
    "startutc",
    "timestamp",
    "time",
    "ts",
    "arrivaltime",
    "starttime",
    "starttimes",
    "msec",
    "timeiso8601",
    "timelocal",
    "endtime",
];
/// In a proxy's log these go first, since a log store adds the time of each line.
pub const STARTS: &[&str] = &["startutc", "starttime"];
/// Parts of a time's name that tell which of a request's two times it is.
pub const OF_STARTS: &[&str] = &["start", "arriv", "begin", "receiv"];
pub const OF_ENDS: &[&str] = &["endtime", "ended", "finish", "completed"];
/// nginx and Caddy know only one time: that of writing the line, when the request has ended.
pub const TIMES_OF_NGINX: &[&str] = &["msec", "timeiso8601", "timelocal"];
/// Other columns that give their logs away.
pub const OF_LOGS_OF_ENDS: &[&str] = &[
    "requesttime",
    "upstreamresponsetime",
    "upstreamtime",
    "upstreamaddr",
    "upstreamstatus",
    "proxyupstreamname",
    "bodybytessent",
    "remoteaddr",
    "requesturi",
    "httpuseragent",
    "httpreferer",
    "respheaders",
];

pub const DURATIONS: &[&str] = &["duration", "servicetime"];
/// These may include a wait, so token counts go before them.
pub const LATENCIES: &[&str] = &["requesttime", "latency", "responsetime", "upstreamresponsetime"];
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

/// Mooncake's.
pub const BLOCK_HASHES: &str = "hashids";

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
pub const STATUSES: &[&str] = &["status", "statuscode", "responsecode", "downstreamstatus"];
/// `vllm bench serve` has a text for each request that failed.
pub const ERRORS: &[&str] = &["errors"];
/// Where a request was sent.
pub const UPSTREAMS: &[&str] = &["proxyupstreamname", "upstreamcluster", "servicename", "vhost"];
/// ingress-nginx has a canary here.
pub const CANARIES: &[&str] = &["proxyalternativeupstreamname"];
