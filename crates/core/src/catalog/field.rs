//! The catalogue of what GPU sources publish: each field's names, unit, range and aggregation.

use std::cmp::Ordering;

use Unit::{Bytes, Celsius, Mebibytes, Megahertz, Other, Percent, Ratio, Requests, Watts};

/// One quantity that a source publishes for a device, under its canonical name. Fields are ordered
/// by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field(Kind);

/// Small and quick to compare, since a large cluster has some 100,000 series.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Listed(Listed),
    Unlisted(Box<(String, Unit)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Unit {
    Percent,
    Ratio,
    Mebibytes,
    Watts,
    /// Bytes, or kilobytes, a second.
    Bytes,
    Celsius,
    Megahertz,
    Requests,
    Other,
}

/// What a field or a metric is measured on, and so which sources have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Gpu,
    Engine,
}

/// Whose name a field has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Publisher {
    Dcgm,
    /// Of another maker's device.
    Maker,
    Engine,
}

#[derive(Clone, Copy)]
struct Definition<'a> {
    name: &'a str,
    unit: Unit,
    publisher: Publisher,
}

/// How the devices of one pod combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Mean,
    Sum,
    Max,
}

/// Why a published number is not a reading (value rule 5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is NaN or infinite")]
    NotFinite,
    #[error("it is DCGM's blank value, which means no reading")]
    Blank,
    #[error("it is outside the possible range")]
    Impossible,
    #[error("a MIG slice has no such reading; use gpu_utilization")]
    MigSlice,
    #[error("on a partitioned AMD GPU only partition 0 has this reading")]
    AmdPartition,
    #[error(
        "it stays at exactly 0 while the GPU is busy, so profiling has failed; use gpu_utilization"
    )]
    StuckAtZero,
    #[error(
        "Triton hands its requests on, as to vLLM, and no gauge shows where they wait; set the \
         model's parameter REPORT_CUSTOM_METRICS, or let a gateway count them (gpuscale expose)"
    )]
    HiddenQueue,
    #[error(
        "Triton's vLLM backend has no gauge of it, and its counters tell only over some seconds; \
         --metrics-config histogram_latencies=true shows the queue at once, as does a gateway \
         (gpuscale expose)"
    )]
    NotWorkedOut,
    #[error(
        "TensorRT-LLM has admitted all that it can, and no gauge shows the rest; scale on \
         requests_running, or let a gateway count them (gpuscale expose)"
    )]
    CappedQueue,
    #[error(
        "trtllm-serve counts waiting requests as running, and trtllm_num_scheduled_requests is not \
         there for the same ranks; set enable_iter_perf_stats, or let a gateway count them \
         (gpuscale expose)"
    )]
    MixedQueue,
    #[error(
        "it has lately been a fraction under 1, which may be a ratio or a percentage; keep DCGM's \
         whole numbers in the collector, or publish DCGM_FI_PROF_GR_ENGINE_ACTIVE beside it"
    )]
    RatioOrPercent,
    #[error(
        "trtllm-serve sets its gauges only when a request ends, and none has for 30 s; a gateway \
         can count them (gpuscale expose)"
    )]
    StandsStill,
}

impl Fault {
    /// Whether it says that the true figure is not on the page, so that earlier samples are no
    /// guide either.
    pub fn hides_requests(self) -> bool {
        matches!(
            self,
            Self::HiddenQueue
                | Self::NotWorkedOut
                | Self::CappedQueue
                | Self::MixedQueue
                | Self::StandsStill
        )
    }
}

/// Each row is a constant, a name, a unit, and the other names that sources publish it under.
macro_rules! catalogue {
    ($($publisher:ident { $($constant:ident $name:literal $unit:ident $($alias:literal)*;)* })*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "as the constants")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        enum Listed { $($($constant,)*)* }
        $($(pub const $constant: Field = Field(Kind::Listed(Listed::$constant));)*)*
        /// By `Listed`.
        static DEFINITIONS: &[Definition<'static>] =
            &[$($(Definition { name: $name, unit: $unit, publisher: Publisher::$publisher },)*)*];
        static CATALOGUE: &[(Field, &[&str])] = &[$($(($constant, &[$($alias),*]),)*)*];
    };
}

catalogue! {
    Dcgm {
        GPU_UTIL "DCGM_FI_DEV_GPU_UTIL" Percent
            "dcgm_gpu_utilization" "DCGM_FI_DEV_GPU_UTIL_RATIO";
        MEM_COPY_UTIL "DCGM_FI_DEV_MEM_COPY_UTIL" Percent "dcgm_mem_copy_utilization";
        ENC_UTIL "DCGM_FI_DEV_ENC_UTIL" Percent "dcgm_enc_utilization";
        DEC_UTIL "DCGM_FI_DEV_DEC_UTIL" Percent "dcgm_dec_utilization";
        FB_USED "DCGM_FI_DEV_FB_USED" Mebibytes "dcgm_fb_used";
        FB_FREE "DCGM_FI_DEV_FB_FREE" Mebibytes "dcgm_fb_free";
        FB_RESERVED "DCGM_FI_DEV_FB_RESERVED" Mebibytes;
        FB_TOTAL "DCGM_FI_DEV_FB_TOTAL" Mebibytes "dcgm_fb_total";
        FB_USED_PERCENT "DCGM_FI_DEV_FB_USED_PERCENT" Ratio;
        POWER_USAGE "DCGM_FI_DEV_POWER_USAGE" Watts "dcgm_power_usage";
        ENERGY "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION" Other
            "dcgm_total_energy_consumption";
        GPU_TEMP "DCGM_FI_DEV_GPU_TEMP" Celsius "dcgm_gpu_temp";
        MEMORY_TEMP "DCGM_FI_DEV_MEMORY_TEMP" Celsius "dcgm_memory_temp";
        SM_CLOCK "DCGM_FI_DEV_SM_CLOCK" Megahertz "dcgm_sm_clock";
        MEM_CLOCK "DCGM_FI_DEV_MEM_CLOCK" Megahertz "dcgm_memory_clock";
        XID_ERRORS "DCGM_FI_DEV_XID_ERRORS" Other "dcgm_xid_errors";
        PCIE_REPLAYS "DCGM_FI_DEV_PCIE_REPLAY_COUNTER" Other "dcgm_pcie_replay_counter";
        PCIE_TX_THROUGHPUT "DCGM_FI_DEV_PCIE_TX_THROUGHPUT" Bytes "dcgm_pcie_tx_throughput";
        PCIE_RX_THROUGHPUT "DCGM_FI_DEV_PCIE_RX_THROUGHPUT" Bytes "dcgm_pcie_rx_throughput";
        NVLINK_BANDWIDTH "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL" Other
            "dcgm_nvlink_bandwidth_total";
        GR_ENGINE_ACTIVE "DCGM_FI_PROF_GR_ENGINE_ACTIVE" Ratio
            "dcgm_fi_prof_gr_engine_active" "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO";
        SM_ACTIVE "DCGM_FI_PROF_SM_ACTIVE" Ratio "dcgm_fi_prof_sm_active";
        SM_OCCUPANCY "DCGM_FI_PROF_SM_OCCUPANCY" Ratio "dcgm_fi_prof_sm_occupancy";
        TENSOR_ACTIVE "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE" Ratio "dcgm_fi_prof_pipe_tensor_active";
        DRAM_ACTIVE "DCGM_FI_PROF_DRAM_ACTIVE" Ratio "dcgm_fi_prof_dram_active";
        PCIE_TX_BYTES "DCGM_FI_PROF_PCIE_TX_BYTES" Bytes "dcgm_fi_prof_pcie_tx_bytes";
        PCIE_RX_BYTES "DCGM_FI_PROF_PCIE_RX_BYTES" Bytes "dcgm_fi_prof_pcie_rx_bytes";
    }
    Maker {
        AMD_ACTIVITY "gpu_gfx_activity" Percent;
        AMD_VRAM "gpu_used_vram" Mebibytes;
        DEVICE_BUSY "the device's utilization" Percent;
        DEVICE_MEMORY "the device's memory in use" Mebibytes;
    }
    Engine {
        RUNNING "requests_running" Requests;
        WAITING "requests_waiting" Requests;
        IN_FLIGHT "requests_in_flight" Requests;
        KV_CACHE "kv_cache_utilization" Percent;
        REQUEST_RATE "requests_per_second" Other;
        TOKEN_RATE "tokens_per_second" Other;
        QUEUE_WAIT "queue_wait_seconds" Other;
        FIRST_TOKEN "first_token_seconds" Other;
        TIME_PER_TOKEN "time_per_token_seconds" Other;
        ON_PAGE "the series" Other;
    }
}

/// What follows from an engine's counters.
pub const OF_COUNTERS: &[Field] =
    &[REQUEST_RATE, TOKEN_RATE, QUEUE_WAIT, FIRST_TOKEN, TIME_PER_TOKEN];

/// Each listed field of DCGM, with the other names that sources publish it under.
pub fn of_dcgm() -> impl Iterator<Item = &'static (Field, &'static [&'static str])> {
    CATALOGUE.iter().filter(|(field, _)| field.is_dcgm())
}

/// No quantity in the HPA's arithmetic, which holds thousandths in an int64, can be larger.
pub const LARGEST: f64 = 9.2e15;

impl Field {
    /// The DCGM field with this name or alias. Exporters can be set to publish any, so unlisted
    /// ones count too.
    pub fn dcgm(name: &str) -> Option<Self> {
        let is_it =
            |(field, aliases): &&(Field, &[&str])| field.name() == name || aliases.contains(&name);
        if let Some((field, _)) = of_dcgm().find(is_it) {
            return Some(field.clone());
        }
        let is_allowed = |byte: u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
        let is_well_formed =
            name.starts_with("DCGM_FI_") && name.len() <= 100 && name.bytes().all(is_allowed);
        is_well_formed
            .then(|| Self(Kind::Unlisted(Box::new((name.to_owned(), Unit::implied_by(name))))))
    }

    /// The field that a series on a page carries, if it is about a GPU.
    pub fn published_as(name: &str) -> Option<Self> {
        // The prefix of AMD's names is a setting of its exporter. A colon marks a recording rule.
        let amd = |field: &Self| {
            let prefix = name.strip_suffix(field.name());
            prefix.is_some_and(|prefix| !prefix.contains(':'))
        };
        // GKE's guide has Prometheus put DCGM's names in lower case.
        let dcgm = |name: &str| match name.starts_with("dcgm_fi_") {
            true => Self::dcgm(&name.to_ascii_uppercase()),
            false => Self::dcgm(name),
        };
        // OpenMetrics adds a suffix to counters.
        let is_listed = |field: &Self| field.is_listed();
        let without_suffix = || name.strip_suffix("_total").and_then(dcgm);
        (without_suffix().filter(is_listed))
            .or_else(|| dcgm(name))
            .or_else(without_suffix)
            .or_else(|| [AMD_ACTIVITY, AMD_VRAM].into_iter().find(amd))
    }

    fn definition(&self) -> Definition<'_> {
        match &self.0 {
            Kind::Listed(listed) => DEFINITIONS[*listed as usize],
            Kind::Unlisted(unlisted) => {
                let (name, unit) = &**unlisted;
                Definition { name, unit: *unit, publisher: Publisher::Dcgm }
            }
        }
    }

    pub fn name(&self) -> &str {
        self.definition().name
    }

    fn unit(&self) -> Unit {
        self.definition().unit
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.0, Kind::Listed(_))
    }

    pub fn is_dcgm(&self) -> bool {
        self.definition().publisher == Publisher::Dcgm
    }

    pub fn origin(&self) -> Origin {
        match self.definition().publisher {
            Publisher::Dcgm | Publisher::Maker => Origin::Gpu,
            Publisher::Engine => Origin::Engine,
        }
    }

    /// The most that it can read, if it is a percentage or a ratio.
    pub fn ceiling(&self) -> Option<f64> {
        self.unit().ceiling()
    }

    pub fn aggregation(&self) -> Aggregation {
        match self.unit() {
            Mebibytes | Watts | Bytes | Requests => Aggregation::Sum,
            Celsius => Aggregation::Max,
            Percent | Ratio | Megahertz | Other => Aggregation::Mean,
        }
    }

    /// Value rule 5, as far as one number shows it.
    pub fn check(&self, value: f64) -> Result<f64, Fault> {
        self.unit().check(value)
    }
}

/// The same for a counter of requests.
pub fn check_counter(value: f64) -> Result<f64, Fault> {
    Other.check(value)
}

impl Ord for Field {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name().cmp(other.name())
    }
}

impl PartialOrd for Field {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Unit {
    fn ceiling(self) -> Option<f64> {
        match self {
            Percent => Some(100.0),
            Ratio => Some(1.0),
            _ => None,
        }
    }

    fn check(self, value: f64) -> Result<f64, Fault> {
        // Energy counters pass through the two smaller ranges, so those match exactly.
        let blank = |first: f64| value.fract() == 0.0 && (first..=first + 3.0).contains(&value);
        let range = match self {
            // A saturated MIG slice reads a little over its maximum. Corrupt readings are far over
            // it.
            Percent => 0.0..=150.0,
            Ratio => 0.0..=1.5,
            Mebibytes => 0.0..=16_777_216.0,
            Watts => 0.0..=20_000.0,
            Bytes => 0.0..=1e14,
            Celsius => -50.0..=200.0,
            Megahertz => 0.0..=50_000.0,
            Requests => 0.0..=1e9,
            Other => 0.0..=LARGEST,
        };
        if !value.is_finite() {
            Err(Fault::NotFinite)
        } else if blank(2_147_483_632.0) || blank(140_737_488_355_328.0) || value == i64::MAX as f64
        {
            Err(Fault::Blank)
        } else if range.contains(&value) {
            Ok(value.min(self.ceiling().unwrap_or(LARGEST)))
        } else {
            Err(Fault::Impossible)
        }
    }

    /// DCGM names its fields regularly enough to place one that the catalogue does not list.
    fn implied_by(name: &str) -> Self {
        let ends = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
        let profiling = name.starts_with("DCGM_FI_PROF_");
        if profiling && ends(&["_BYTES"]) {
            Bytes
        } else if profiling && ends(&["_ACTIVE", "_RATIO"]) {
            Ratio
        } else if ends(&["_UTIL"]) && !name.contains("_POWER_") && !name.contains("_CPU_") {
            Percent
        } else if ends(&["_TEMP", "_TEMP_CELSIUS"]) {
            Celsius
        } else if ends(&["_CLOCK"]) {
            Megahertz
        } else if name.contains("_POWER_USAGE")
            || name.contains("_POWER_MGMT_LIMIT")
            || ends(&["_POWER_LIMIT", "_WATTS"])
        {
            Watts
        } else {
            Other
        }
    }
}
