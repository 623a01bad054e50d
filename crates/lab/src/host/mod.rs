//! What the lab needs of the machine that it runs on: programs, processes, addresses and
//! certificates.

pub mod network;
pub mod pki;
pub mod process;
pub mod programs;
pub mod wait;
