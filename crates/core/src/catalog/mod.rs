//! What gpuscale has a name for: the fields that sources publish, the metrics that can be asked
//! for, the engines, the kinds of source, and the reasons for having no value.

mod absence;
pub mod engine;
pub mod field;
mod metric;
mod names;
mod source;

pub use self::absence::{Absence, Doubt};
pub use self::field::{Aggregation, Fault, Field, Origin};
pub use self::metric::Metric;
pub use self::names::{
    AliasError, Asked, DESIRED_REPLICAS, Names, UnknownMetric, is_recommendation,
};
pub use self::source::{PodKey, ReadFailure, SourceId};
