//! Makes the server reachable through the API server: its certificate, and its APIServices.

mod api_services;
mod certificate;
mod handover;
mod self_test;

pub use self::api_services::start;
pub use self::certificate::{CertificateSource, Keeper};
pub use self::self_test::self_test;
