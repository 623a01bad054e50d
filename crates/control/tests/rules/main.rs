//! The controller's rules, on virtual time and with no cluster.
#![allow(clippy::unwrap_used)]

mod faults;
mod gateway;
mod learning;
mod objective;
mod reporting;
mod scaling;
mod standing_back;
mod world;

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason};
use gpuscale_control::{Event, Outcome};
use serde_json::json;

use crate::world::{Engine, World, objective, target};
