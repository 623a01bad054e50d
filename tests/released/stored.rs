//! A GpuAutoscaler as a release left it in a cluster. The server's own tests open its Secret, since
//! they can set the clock that a certificate is judged by.

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_lab::Lab;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::nodes::manifests;
use gpuscale_lab::sources::simulation::Exporter;
use serde_json::json;

use super::*;

const FORMAT_1: &str = include_str!("85008dc/gpuautoscalers.json");
/// One that sleeps and one that drains, each in a namespace of that name.
const FORMAT_2: &str = include_str!("25399be/gpuautoscalers.json");
const COLLECTION: &str = "/apis/gpuscale.dev/v1alpha1/namespaces/default/gpuautoscalers";

fn stored(format: &str) -> Vec<Value> {
    serde_json::from_str(format).unwrap()
}

/// Makes it anew with its status, under this name.
async fn restore(lab: &Lab, mut object: Value, name: &str) -> Result<()> {
    object["metadata"] = json!({"name": name});
    lab.api.post(COLLECTION, object.clone()).await?;
    let path = format!("{COLLECTION}/{name}/status");
    let kept = lab.api.patch(&path, json!({"status": object["status"]})).await?;
    assert!(contains(&kept, &object), "{kept:#}");
    Ok(())
}

/// Whether `whole` has every value of `part`. JSON does not tell 8 from 8.0.
fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, it)| contains(&whole[key], it)),
        Value::Array(items) => items.iter().enumerate().all(|(at, it)| contains(&whole[at], it)),
        Value::Number(number) => whole.as_f64() == number.as_f64(),
        _ => whole == part,
    }
}

#[test]
fn a_stored_gpu_autoscaler_is_read_whole() -> Result<()> {
    for object in [FORMAT_1, FORMAT_2].into_iter().flat_map(stored) {
        let read = serde_json::to_value(serde_json::from_value::<GpuAutoscaler>(object.clone())?)?;
        assert!(contains(&read, &object), "{read:#}");
    }
    Ok(())
}

#[tokio::test]
async fn todays_crd_takes_it_whole_and_the_controller_goes_on_from_its_status() -> Result<()> {
    let lab = Lab::start(TIMING).await?;
    lab.define_gpu_autoscalers().await?;
    for object in stored(FORMAT_1) {
        restore(&lab, object.clone(), object["metadata"]["name"].as_str().unwrap()).await?;
    }
    // An idle engine that was there all along shows nothing that could change a learned figure.
    lab.add_nodes("gpu", 1, 8, Exporter::None).await?;
    let chat = manifests::inference("chat", "gpu", 1, lab.plane.network.free_port()?);
    lab.api.apply("default", chat).await?;
    lab.api.wait_for_replicas("default", "chat", 1, 1).await?;
    let _server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;

    let before = stored(FORMAT_1).remove(0)["status"].take();
    let after = until("a new decision", async || {
        let status = lab.api.get(&format!("{COLLECTION}/chat")).await?["status"].take();
        ensure!(status["lastDecision"]["time"] != before["lastDecision"]["time"], "{status}");
        Ok(status)
    })
    .await?;
    for figure in ["podCapacity", "requestSeconds", "lateDebt"] {
        assert!(before["learned"][figure].as_f64() > Some(0.0), "{figure}");
        assert!(contains(&after["learned"][figure], &before["learned"][figure]), "{after:#}");
    }
    Ok(())
}

/// The rules of the simulation have what becomes of the drain.
#[tokio::test]
async fn a_stored_sleep_is_no_pause_and_ends_when_its_gateway_has_gone() -> Result<()> {
    let lab = Lab::start(TIMING).await?;
    lab.define_gpu_autoscalers().await?;
    let [asleep, draining] = stored(FORMAT_2).try_into().unwrap();
    restore(&lab, draining, "draining").await?;
    lab.api.delete(&format!("{COLLECTION}/draining")).await?;
    restore(&lab, asleep.clone(), "llm").await?;
    let llm = manifests::inference("llm", "gpu", 0, lab.plane.network.free_port()?);
    lab.api.apply("default", llm).await?;
    let _server = lab.start_server(GPUSCALE.as_ref(), &["--controller"]).await?;

    let after = until("a waking", async || {
        let status = lab.api.get(&format!("{COLLECTION}/llm")).await?["status"].take();
        ensure!(status["lastDecision"]["replicas"] == 1, "{status}");
        Ok(status)
    })
    .await?;
    for part in ["history", "learned"] {
        assert!(contains(&after[part], &asleep["status"][part]), "{after:#}");
    }
    lab.api.wait_for_replicas("default", "llm", 1, 0).await
}
