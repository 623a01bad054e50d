//! The real control plane, and a client for it.

pub mod api;
pub mod control_plane;
