//! What has to be followed over time to be a value: an engine's counters, and any one metric of a
//! pod's own page.

mod engine_rates;
mod growth;
mod series;

pub(super) use self::engine_rates::EngineRates;
pub(super) use self::series::SeriesHistory;
pub(crate) use self::series::Shown;
