//! The server that leads, with its store and its controller.

use std::sync::Arc;
use std::time::Duration;

use gpuscale_control::autoscaler::reduce;
use gpuscale_control::{
    Controller, Input, Now, Options, Outcome, Output, Report, Rescale, Scale, Snapshot,
};
use gpuscale_core::cluster::{Autoscaler, Phase, Pod};
use gpuscale_core::parse::GatewayPage;

use super::api_server::ApiServer;
use super::plan::SECOND;
use crate::deployment::wall;
use crate::server::{Figures, Server};

pub struct Leader {
    server: Server,
    controller: Controller,
}

fn wall_at(step: u32) -> i64 {
    wall(0) + i64::from(step * 1000 / SECOND)
}

fn gateway_pod(position: usize) -> String {
    format!("gateway-{position}")
}

impl Leader {
    pub fn new(api: &ApiServer) -> Self {
        let mut server = Server::new();
        server.cluster.set_autoscaler(
            "n",
            &Autoscaler::own_key("llm"),
            Some(reduce(&api.autoscaler)),
        );
        Self {
            server,
            controller: Controller::new(&api.autoscaler, Options { deletion_cost: true }),
        }
    }

    pub fn watch(&mut self, now: u32, api: &ApiServer, running: [bool; 2]) {
        self.server.watch_workload(&api.workload);
        self.server.watch_pods(now / SECOND, api.workload.pods.iter());
        for (position, is_running) in running.into_iter().enumerate() {
            let pod = Pod {
                namespace: "n".into(),
                name: gateway_pod(position),
                labels: Arc::new([("gpuscale.dev/gateway".into(), "llm".into())].into()),
                phase: Phase::Running,
                ready: is_running,
                all_containers_running: is_running,
                ..Pod::default()
            };
            self.server.cluster.set_pod("n", &gateway_pod(position), Some(pod));
        }
    }

    pub fn read_engines(&mut self, now: u32, api: &ApiServer) {
        for pod in api.workload.pods.iter().filter(|pod| pod.has_page()) {
            let engine = &pod.engine;
            let figures = Figures {
                running: engine.running().into(),
                waiting: engine.waiting().into(),
                counters: engine.counters().clone(),
            };
            self.server.read_engine(now / SECOND, pod, figures);
        }
    }

    /// By way of its text.
    pub fn read_gateway(&mut self, now: u32, position: usize, page: &GatewayPage) {
        let page = GatewayPage::read(page.to_string().as_bytes(), 1 << 20).unwrap();
        self.server.store.record_gateway(
            &("n".into(), gateway_pod(position)),
            Ok(page),
            wall_at(now),
        );
    }

    /// `outcome` is what it is told of a write, which is made in any case.
    pub fn step(
        &mut self,
        now: u32,
        api: &ApiServer,
        outcome: Outcome,
    ) -> (Option<Rescale>, Report) {
        let scale = Scale {
            replicas: api.workload.replicas,
            existing: api.workload.pods.len() as u32,
            selector: "app=llm".parse().unwrap(),
            failure: None,
        };
        let mut view = self.server.view(0);
        view.now = wall_at(now);
        let input = Input {
            now: Now { wall: view.now, steady: Duration::from_secs(now.into()) / SECOND },
            autoscaler: &api.autoscaler,
            target: Ok(Snapshot::take(view, &api.autoscaler, &scale)),
        };
        match self.controller.step(&input) {
            Output::Report(report) => (None, report),
            Output::Rescale(rescale) => {
                let report = self.controller.rescaled(&input, &rescale, outcome);
                (Some(rescale), report)
            }
        }
    }
}
