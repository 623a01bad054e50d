//! Stand-ins for what gpuscale reads: GPUs, exporters, engines, NVML and the kubelet's socket.

pub mod engine;
pub(crate) mod exporter;
pub mod gpu_node;
pub mod grpc;
pub mod history;
pub mod model_server;
pub mod pages;
pub mod simulation;
