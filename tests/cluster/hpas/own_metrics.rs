//! An app that is no inference server, and publishes only a gauge and a counter of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, ensure};
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests::{self, gpu_autoscaler, per_pod};
use gpuscale_lab::sources::pages::Response;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use crate::controller::{status_with, target};
use crate::doctor::{names, pinned};
use crate::scene::Scene;

const MOST_PODS: usize = 8;

impl Scene {
    /// A StatefulSet named as the namespace is. Each pod's share of the load is both its `jobs_open`,
    /// and what its `jobs_done_total` grows by in a second.
    async fn deploy_app(&self, replicas: u64, load: f64) -> Result<()> {
        self.nodes(1, MOST_PODS, Exporter::None).await?;
        self.load(&self.name, load);
        self.start_counters_at(1e6);
        let mut set = manifests::inference(&self.name, &self.name, replicas, self.port()?);
        set["kind"] = "StatefulSet".into();
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        self.apply(set).await.map(drop)
    }

    fn start_counters_at(&self, count: f64) {
        for number in 0..MOST_PODS {
            let counter = Mutex::new((count, None));
            self.lab().simulation.set_fault(&format!("{}-{number}", self.name), move |page| {
                let gauges = page.lines().filter(|line| line.starts_with("vllm:num_requests_"));
                let load: f64 = gauges.map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
                let (done, last) = &mut *counter.lock().unwrap();
                *done += last.replace(Instant::now()).map_or(0.0, |it| load * it.elapsed().as_secs_f64());
                Response::Page(format!(
                    "# TYPE jobs_open gauge\njobs_open {load}\n# TYPE jobs_done_total counter\njobs_done_total {done}\n"
                ))
            });
        }
    }

    async fn wait_for_pods(&self, count: usize) -> Result<()> {
        until(&format!("{count} pods"), async || {
            let path = format!("/apis/apps/v1/namespaces/{0}/statefulsets/{0}", self.name);
            let set = self.api.get(&path).await?;
            ensure!(
                set["spec"]["replicas"] == count && set["status"]["readyReplicas"] == count,
                "{}",
                set["status"]
            );
            Ok(())
        })
        .await
    }

    async fn scales_on(&self, metric: &str) -> Result<()> {
        self.deploy_app(1, 27.0).await?;
        let mut hpa = manifests::hpa(&self.name, per_pod(metric, "10"));
        hpa["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
        hpa["spec"]["maxReplicas"] = MOST_PODS.into();
        hpa["spec"]["behavior"] = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
        self.apply(hpa).await?;
        self.wait_for_pods(3).await?;

        self.start_counters_at(0.0);
        self.api.delete(&format!("/api/v1/namespaces/{}/pods", self.name)).await?;
        until("the new pods to have values", async || {
            let values = self.api.metric(&self.name, &format!("pods/*/{metric}")).await?;
            ensure!(
                values.len() == 3 && values.iter().all(|it| (it - 9.0).abs() < 0.5),
                "{values:?}"
            );
            Ok(())
        })
        .await?;
        self.load(&self.name, 2.0);
        self.wait_for_pods(1).await
    }
}

#[apply(cluster_test!)]
async fn an_hpa_scales_on_its_gauge_through_a_restart(scene: Scene) -> Result<()> {
    scene.scales_on("jobs_open").await
}

#[apply(cluster_test!)]
async fn an_hpa_scales_on_its_counter_through_a_restart(scene: Scene) -> Result<()> {
    scene.scales_on("jobs_done_per_second").await
}

#[apply(cluster_test!)]
async fn a_gpu_autoscaler_scales_on_its_counter_and_is_told_of_a_typo(scene: Scene) -> Result<()> {
    scene.deploy_app(1, 17.0).await?;
    let autoscaler = |metric: &str| {
        let mut object = gpu_autoscaler(&scene.name, target(metric, 10.0));
        object["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
        object
    };
    scene.apply(autoscaler("jobs_dne")).await?;
    status_with(&scene.api, &scene.name, &scene.name, "did you mean jobs_done?").await?;
    scene.apply(autoscaler("jobs_done")).await?;
    scene.wait_for_pods(2).await
}

#[apply(cluster_test!)]
async fn a_million_series_or_ever_new_ones_cost_only_that_pods_value(scene: Scene) -> Result<()> {
    scene.deploy_app(3, 12.0).await?;
    let series = |name: &str, ids: std::ops::Range<u64>| {
        ids.map(|id| format!("{name}{{i=\"{id}\"}} 1\n")).collect::<String>()
    };
    let million = Arc::new(series("jobs_done_total", 0..1_000_000));
    let reads = AtomicU64::new(0);
    let simulation = &scene.lab().simulation;
    simulation.set_fault(&format!("{}-1", scene.name), move |_| Response::Page((*million).clone()));
    simulation.set_fault(&format!("{}-2", scene.name), move |_| {
        let first = 1000 * reads.fetch_add(1, Ordering::Relaxed);
        Response::Page(series("jobs_done_total", first..first + 1500))
    });
    let of_pod = |number: u32| format!("pods/{}-{number}/jobs_done", scene.name);
    scene.wait_for_reason(&of_pod(1), "16 MiB").await?;
    scene.wait_for_reason(&of_pod(2), "coming and going").await?;
    until("the other pod's value", async || {
        let values = scene.api.metric(&scene.name, "pods/*/jobs_done").await?;
        ensure!(matches!(values[..], [only] if (only - 4.0).abs() < 0.5), "{values:?}");
        Ok(())
    })
    .await
}

#[apply(cluster_test!)]
async fn queries_for_many_names_do_not_crowd_out_an_hpas(scene: Scene) -> Result<()> {
    scene.deploy_app(1, 4.0).await?;
    let mut hpa = pinned(&scene.name, per_pod("jobs_done", "10"), 1);
    hpa["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
    scene.apply(hpa).await?;
    names(&scene.lab().plane.admin_kubeconfig(), &format!("-n {}", scene.name), &[]).await?;
    for number in 0..20 {
        scene.wait_for_reason(&format!("pods/*/other{number}"), "no metric named").await?;
    }
    scene.api.metric(&scene.name, "pods/*/jobs_done").await.map(drop)
}
