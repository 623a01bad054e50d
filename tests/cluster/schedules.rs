//! Schedules on the real control plane, by the real clock.

use anyhow::Result;
use gpuscale_lab::nodes::manifests::{self, START_DELAY, gpu_autoscaler};
use gpuscale_lab::sources::simulation::Exporter;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::controller::{status_with, target};
use crate::doctor::names;
use crate::scene::Scene;

/// It is 5:45 ahead of UTC.
const ZONE: &str = "Asia/Kathmandu";
const POD_START: i64 = 10;

fn with_schedules(schedules: Value) -> Value {
    let mut spec = target("gpu_utilization", 50.0);
    spec["schedules"] = schedules;
    gpu_autoscaler("web", spec)
}

fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

fn ready_at(pod: &Value) -> Timestamp {
    let conditions = pod["status"]["conditions"].as_array().unwrap();
    time(&conditions.iter().find(|it| it["type"] == "Ready").unwrap()["lastTransitionTime"])
}

#[apply(cluster_test!)]
async fn its_pods_are_ready_when_it_begins_no_sooner_than_need_be_and_go_afterwards(
    scene: Scene,
) -> Result<()> {
    scene.nodes(1, 4, Exporter::Usual).await?;
    let mut deployment = manifests::deployment("web", &scene.name, 1, 1);
    deployment["spec"]["template"]["metadata"]["annotations"][START_DELAY] =
        POD_START.to_string().into();
    scene.load("web", 10.0);
    scene.apply(deployment).await?;
    scene.wait_for_replicas("web", 1).await?;
    let pod = scene.pods("web").await?.remove(0);
    let first_start =
        time(&pod["metadata"]["creationTimestamp"]).duration_until(ready_at(&pod)).as_secs();

    let soonest = Timestamp::now().as_second() + first_start + 20;
    let start = Timestamp::from_second(soonest / 60 * 60 + 60)?;
    let end = start + SignedDuration::from_mins(1);
    let zone = TimeZone::get(ZONE)?;
    let cron = |time: Timestamp| time.to_zoned(zone.clone()).strftime("%-M %-H * * *").to_string();
    let good = json!({"start": cron(start), "end": cron(end), "timeZone": ZONE, "minReplicas": 3});
    let bad = json!({"start": "0 0 30 2 *", "end": "@daily", "minReplicas": 4});
    scene.apply(with_schedules(json!([good, bad]))).await?;
    status_with(&scene.api, &scene.name, "web", "schedules[1] is left out").await?;
    let kubeconfig = scene.lab().plane.admin_kubeconfig();
    names(&kubeconfig, &format!("-n {}", scene.name), &["InvalidSchedule"]).await?;

    let sleep_until = |time: Timestamp| {
        tokio::time::sleep(Timestamp::now().duration_until(time).try_into().unwrap_or_default())
    };
    sleep_until(start).await;
    scene.wait_for_replicas("web", 3).await?;
    for pod in scene.pods("web").await? {
        assert!(ready_at(&pod) <= start, "{start}: {pod}");
    }
    sleep_until(end).await;
    let status =
        status_with(&scene.api, &scene.name, "web", r#""from":3,"reason":"down to 1"#).await?;
    scene.wait_for_replicas("web", 1).await?;
    let [up, down] = &status["history"].as_array().unwrap()[..] else { panic!("{status}") };
    let lead = time(&up["time"]).duration_until(start).as_secs();
    assert!(
        lead <= first_start * 11 / 10 + 7,
        "{start}, after a start of {first_start} s: {status}"
    );
    assert!(up["reason"] == "at 3, for a schedule" && time(&down["time"]) >= end, "{status}");
    Ok(())
}

#[apply(cluster_test!)]
async fn the_api_server_refuses_a_bad_schedule(scene: Scene) -> Result<()> {
    let apply = async |field: &str, value: Value| {
        let mut schedule = json!({"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "minReplicas": 2});
        schedule[field] = value;
        scene.apply(with_schedules(json!([schedule]))).await
    };
    for (field, value, complaint) in [
        ("start", json!("0 8 * *"), "must be a minute"),
        ("start", json!("0 0 8 * * *"), "must be a minute"),
        ("end", json!("0 24 * * *"), "an hour (0-23)"),
        ("end", json!("0 8 * * 1-5"), "start and end are the same"),
        ("timeZone", json!("Europe/Bonn"), "Europe/Bonn"),
        ("minReplicas", json!(0), "minReplicas"),
        ("minReplicas", json!(1000), "a schedule's minReplicas is over maxReplicas"),
    ] {
        let error = format!("{:#}", apply(field, value).await.unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
    for start in ["*/15 8-17 1,15 Jan-MAR mon-fri", "5/10 08 ? * 7", "@daily"] {
        let generation = apply("start", start.into()).await?["metadata"]["generation"].take();
        let text = format!(r#""observedGeneration":{generation}"#);
        let status = status_with(&scene.api, &scene.name, "web", &text).await?;
        assert!(status.to_string().contains(r#""reason":"Valid""#), "{status}");
    }
    Ok(())
}
