//! From a question to its answer, or to the reason why there is none.
//!
//! ```text
//! question ─► selection ─► total ─┬─► doubt ─► answer ─► explain    for HPAs; for `doctor`
//!                 │               └─► usage ─► rows                 for `top` and /metrics
//!                 └─► needs                                         what must be collected for it
//! inspection: one page alone, for `inspect`
//! ```

mod answer;
mod doubt;
mod explain;
mod held;
mod inspection;
mod needs;
mod options;
mod question;
mod rows;
mod selection;
mod total;
mod usage;
mod view;

pub use self::answer::{RECOMMENDATION_LIMIT_MS, Values};
pub use self::inspection::{PodReport, Report};
pub use self::options::{OptionError, Options};
pub use self::question::{Query, Subject, Which};
pub use self::usage::Usage;
pub use self::view::View;
