//! Answers over HTTPS.
//!
//! ```text
//! listen ─► tls ─► auth ─► routes ─► app ─► the store, or a failure
//! ```

mod app;
mod auth;
mod failure;
mod listen;
mod routes;
mod statistics;
mod tls;

pub use self::auth::Gate;
pub use self::listen::{bind, serve};
pub use self::routes::router;
pub use self::tls::tls_config;
