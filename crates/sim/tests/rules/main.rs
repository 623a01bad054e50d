//! The controller's rules, on virtual time and with no cluster.
#![allow(clippy::unwrap_used)]

mod bursts;
mod costs_for_hpas;
mod demand;
mod doubt;
mod drain;
mod faults;
mod gateway;
mod hidden_queues;
mod learning;
mod objective;
mod ranking;
mod replacing;
mod reporting;
mod scaling;
mod schedules;
mod site;
mod sleep;
mod stage;
mod standing_back;
mod starts;

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason};
use gpuscale_control::{Event, Outcome};
use gpuscale_sim::front::Routing;
use serde_json::json;

use crate::stage::{Engine, Stage, objective, target};
