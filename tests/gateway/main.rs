//! `gpuscale gateway --backend`, with clients and pods that are scripted byte by byte.
#![allow(clippy::unwrap_used)]

mod abuse;
mod classes;
mod failing;
mod http2;
mod measuring;
mod models;
mod passive;
mod prompts;
mod protocols;
mod queueing;
mod stopping;
mod wire;
