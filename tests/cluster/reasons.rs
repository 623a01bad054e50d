//! What `kubectl describe hpa` says when there is no value.

use std::process::Command;

use anyhow::{Result, ensure};
use gpuscale_lab::host::programs;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use crate::scene::{Scene, UTIL, per_pod};

#[apply(cluster_test!)]
async fn each_broken_link_has_its_own_sentence(scene: Scene) -> Result<()> {
    let mut no_match = per_pod(UTIL, "80");
    no_match["pods"]["metric"]["selector"] = json!({"matchLabels": {"tier": "gold"}});
    let cases = [
        (
            "typo",
            Exporter::Usual,
            per_pod("DCGM_FI_DEV_GPU_UTL", "80"),
            "did you mean DCGM_FI_DEV_GPU_UTIL?",
        ),
        (
            "selector",
            Exporter::Usual,
            no_match,
            "no pod in this namespace matches the selector tier=gold",
        ),
        ("bare", Exporter::None, per_pod(UTIL, "80"), "no GPU exporter covers node"),
        (
            "old",
            Exporter::NoProfiling,
            per_pod("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "0.8"),
            "the hardware lacks it",
        ),
        (
            "dead",
            Exporter::Usual,
            per_pod(UTIL, "80"),
            "cannot be read: the connection was refused",
        ),
    ];
    // With no load, any value at all would take these from two replicas to one.
    for (app, exporter, ..) in &cases {
        let pool = format!("{}-{app}", scene.name);
        scene.lab().add_nodes(&pool, 1, 2, *exporter).await?;
        scene.apply(manifests::deployment(app, &pool, 2, 1)).await?;
    }
    let dead = format!("pods/*/{UTIL}?labelSelector=app%3Ddead");
    scene.wait_for_values(&dead, &[0.0, 0.0]).await?;
    scene.lab().simulation.kill_exporter(&format!("{}-dead-0", scene.name));
    scene.wait_for_reason(&dead, "refused").await?;
    for (app, _, metric, _) in &cases {
        scene.wait_for_replicas(app, 2).await?;
        scene.autoscale(app, metric.clone()).await?;
    }

    let (kubectl, plane) = (programs::find("kubectl").await?, &scene.lab().plane);
    for (app, .., sentence) in &cases {
        let mut describe = Command::new(&kubectl);
        describe
            .args(["describe", "hpa", app, "-n", &scene.name, "--kubeconfig"])
            .arg(plane.admin_kubeconfig());
        describe.env_clear().env("HOME", plane.folder());
        let description = until(sentence, async || {
            let description = String::from_utf8(describe.output()?.stdout)?;
            ensure!(description.contains(sentence), "{description}");
            Ok(description)
        })
        .await?;
        assert_eq!(
            cases.iter().filter(|(.., other)| description.contains(other)).count(),
            1,
            "{description}"
        );
        scene.assert_never_scaled(app).await?;
    }
    Ok(())
}
