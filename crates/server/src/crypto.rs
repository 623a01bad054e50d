//! The one provider for all TLS in the process.

use rustls::crypto::{CryptoProvider, ring};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is kube's default and builds anywhere"
)]
pub fn crypto() -> CryptoProvider {
    ring::default_provider()
}
