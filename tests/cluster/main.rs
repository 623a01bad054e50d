//! The real server behind a real API server and HPA controller.
//!
//! The tests share one control plane and run at once, each in a namespace and on nodes of its own.
//! Any function with `#[apply(cluster_test!)]` is one.
#![allow(clippy::unwrap_used)]
#![allow(unexpected_cfgs, reason = "inventory's macro names systems that rustc does not know")]

#[macro_use(apply)]
extern crate macro_rules_attribute;

/// Makes a test of an `async fn(Scene) -> Result<()>`.
macro_rules! cluster_test {
    ($(#[$attribute:meta])* async fn $name:ident $($rest:tt)*) => {
        $(#[$attribute])*
        async fn $name $($rest)*

        inventory::submit!(crate::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            run: |scene| Box::pin($name(scene)),
        });
    };
}

mod agent;
mod api;
mod autoscale;
mod controller;
mod devices;
mod doctor;
mod faults;
mod gateway;
mod groups;
mod hidden_queues;
mod hpas;
mod inference;
mod laptop;
mod lease_and_watches;
mod nodes;
mod objective;
mod platforms;
mod prometheus;
mod reasons;
mod scaling;
mod scene;
mod schedules;
mod trust;

use std::process::ExitCode;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use tokio::sync::OnceCell;

use crate::scene::{Cluster, Scene};

struct Test {
    path: &'static str,
    run: fn(Scene) -> LocalBoxFuture<'static, anyhow::Result<()>>,
}

inventory::collect!(Test);

/// Started by the first test that needs it. If that fails, each test fails with the cause.
type SharedCluster = OnceCell<Result<Arc<Cluster>, String>>;

impl Test {
    fn name(&self) -> &'static str {
        self.path.trim_start_matches("cluster::")
    }

    async fn run_in(&self, cluster: &SharedCluster, namespace: &str) -> anyhow::Result<()> {
        let start = async || Cluster::start().await.map(Arc::new).map_err(|it| format!("{it:#}"));
        let cluster = cluster.get_or_init(start).await.clone().map_err(anyhow::Error::msg)?;
        (self.run)(Scene::new(cluster, namespace).await?).await
    }
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // The tests mostly wait, so the number of cores is no guide.
    arguments.test_threads.get_or_insert(12);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = Arc::new(SharedCluster::new());

    let mut tests = Vec::from_iter(inventory::iter::<Test>);
    // These take minutes each, so they begin first.
    let is_slow =
        |test: &Test| ["faults::", "gateway::"].iter().any(|it| test.name().starts_with(it));
    tests.sort_by_key(|test| (!is_slow(test), test.name()));
    let mut trials = Vec::new();
    for (number, test) in tests.into_iter().enumerate() {
        let runtime = runtime.handle().clone();
        let cluster = cluster.clone();
        trials.push(Trial::test(test.name(), move || {
            let outcome = runtime.block_on(test.run_in(&cluster, &format!("test{number}")));
            outcome.map_err(|error| format!("{error:#}").into())
        }));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    drop(cluster);
    conclusion.exit_code()
}
