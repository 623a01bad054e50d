//! What gpuscale has a name for: the fields that sources publish, the metrics that can be asked
//! for, the engines, the exporters, the kinds of source, and the reasons for having no value.

mod absence;
mod alias;
pub mod engine;
pub mod exporter;
pub mod field;
mod metric;
mod names;
pub mod sharing;
mod source;
mod spelling;

pub use self::absence::{Absence, Doubt};
pub use self::alias::AliasError;
pub use self::field::{Aggregation, Fault, Field, Origin};
pub use self::metric::{Asked, IDLE_PERCENT, Metric};
pub use self::names::{DESIRED_REPLICAS, Names, UnknownMetric, is_recommendation};
pub use self::source::{PodKey, ReadFailure, SourceId};
pub(crate) use self::spelling::{is_same_series, role_of};
