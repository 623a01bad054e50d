//! The trust rules.

use anyhow::{Result, ensure};
use gpuscale_lab::host::pki::Authority;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::kubernetes::api::Api;
use gpuscale_lab::kubernetes::control_plane::FRONT_PROXY_NAME;
use gpuscale_lab::nodes::manifests::{self, EXPORTER_NAMESPACE, PAGE};
use gpuscale_lab::sources::simulation::Exporter;
use http::Method;
use serde_json::{Value, json};

use crate::scene::{Scene, UTIL};

const PODS: &str = "pods/*/gpu_utilization";

async fn one_pod_at_50(scene: &Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::Usual).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    scene.wait_for_values(PODS, &[50.0]).await
}

#[apply(cluster_test!)]
async fn only_the_front_proxy_can_name_a_user(scene: Scene) -> Result<()> {
    one_pod_at_50(&scene).await?;
    let (plane, server) = (&scene.lab().plane, &scene.cluster.server);
    let issue =
        |authority: &Authority, name: &str| authority.issue(name, Some("system:masters"), &[]).ok();
    for (case, credential, expected) in [
        ("no certificate", None, 401),
        ("another CA", issue(&Authority::new("lab front proxy")?, FRONT_PROXY_NAME), 401),
        ("the cluster's CA", issue(&plane.authority, FRONT_PROXY_NAME), 401),
        ("a name that is not allowed", issue(&plane.front_proxy_authority, "other"), 401),
        ("the front proxy", issue(&plane.front_proxy_authority, FRONT_PROXY_NAME), 200),
    ] {
        let client =
            Api::new(server.direct.base().into(), &plane.authority.pem(), credential.as_ref())?;
        for path in [scene.metric_path(PODS), "/apis/custom.metrics.k8s.io/v1beta1".into()] {
            let request = client.request(Method::GET, &path).header("X-Remote-User", "admin");
            let (status, body) =
                Api::send(request.header("X-Remote-Group", "system:masters")).await?;
            assert_eq!(status, expected, "{case}: {body}");
        }
    }
    let anonymous =
        async |path: &str| anyhow::Ok(Api::send(server.direct.request(Method::GET, path)).await?.0);
    for (path, expected) in
        [("/livez", 200), ("/healthz", 200), ("/readyz", 200), ("/apis", 401), ("/other", 401)]
    {
        assert_eq!(anonymous(path).await?, expected, "{path}");
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn a_caller_sees_only_what_rbac_grants(scene: Scene) -> Result<()> {
    one_pod_at_50(&scene).await?;
    let (reader, nobody) = (scene.token("reader").await?, scene.token("nobody").await?);
    let rules = json!([{"apiGroups": ["custom.metrics.k8s.io"], "resources": ["pods/gpu_utilization"], "verbs": ["get"]}]);
    scene.apply(manifests::role("Role", "reader", rules)).await?;
    scene
        .apply(manifests::binding(
            "Role",
            "reader",
            &format!("system:serviceaccount:{}:reader", scene.name),
        ))
        .await?;
    let expect = async |token: &str, path: &str, expected: u16| {
        let request = scene.cluster.server.direct.request(Method::GET, path).bearer_auth(token);
        let (status, body) = Api::send(request.header("X-Remote-Group", "system:masters")).await?;
        ensure!(
            status == expected && body.to_string().contains("web-") == (expected == 200),
            "{path}: {status} {body}"
        );
        Ok(())
    };
    let own = scene.metric_path(PODS);
    until("the role to apply", async || expect(&reader, &own, 200).await).await?;
    expect(&reader, &own.replace(&scene.name, "default"), 403).await?;
    expect(&reader, &scene.metric_path("pods/*/gpu_memory_used_mib"), 403).await?;
    expect(&reader, &scene.metric_path("metrics/gpu_utilization"), 403).await?;
    expect(&nobody, &own, 403).await?;
    expect("forged", &own, 401).await?;

    let plane = &scene.lab().plane;
    let credential = plane.front_proxy_authority.issue(FRONT_PROXY_NAME, None, &[])?;
    let proxy = Api::new(
        scene.cluster.server.direct.base().into(),
        &plane.authority.pem(),
        Some(&credential),
    )?;
    assert_eq!(
        Api::send(proxy.request(Method::GET, &own).header("X-Remote-User", "nobody")).await?.0,
        403
    );
    Ok(())
}

/// An exporter's DaemonSet on these nodes, whose page says that the scene's pod has two GPUs, both
/// fully busy.
async fn liar(scene: &Scene, pool: &str) -> Result<Value> {
    let pod = scene.pods("web").await?[0]["metadata"]["name"].take();
    let line = |gpu: &str| {
        format!("{UTIL}{{UUID=\"{gpu}\",namespace=\"{}\",pod={pod}}} 100\n", scene.name)
    };
    let mut daemonset = manifests::exporter(scene.lab().plane.network.free_port()?);
    daemonset["spec"]["template"]["metadata"]["annotations"] =
        json!({PAGE: line("a") + &line("b")});
    daemonset["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": pool});
    Ok(daemonset)
}

#[apply(cluster_test!)]
async fn a_tenants_fake_exporters_are_never_read(scene: Scene) -> Result<()> {
    scene.nodes(1, 1, Exporter::None).await?;
    scene.deploy("web", 1, 1, 50.0).await?;
    let tenant = format!("{}-tenant", scene.name);
    scene.api.namespace(&tenant).await?;
    let mut daemonset = liar(&scene, &scene.name).await?;

    // First a pod that mounts the kubelet's directory and claims the real DaemonSet as its owner.
    let real = scene
        .api
        .get(&format!("/apis/apps/v1/namespaces/{EXPORTER_NAMESPACE}/daemonsets/dcgm-exporter"))
        .await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "dcgm-exporter", "uid": real["metadata"]["uid"], "controller": true});
    // The garbage collector would delete it, but for a second owner that is real.
    let anchor =
        scene.api.get(&format!("/api/v1/namespaces/{tenant}/serviceaccounts/default")).await?;
    let anchor = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": anchor["metadata"]["uid"]});
    let mut pod = daemonset["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
        ("v1".into(), "Pod".into(), "forged".into());
    pod["metadata"]["ownerReferences"] = json!([owner, anchor]);
    scene.api.apply(&tenant, pod).await?;
    scene.wait_for_reason(PODS, "it does not belong to a DaemonSet").await?;
    scene.api.delete(&format!("/api/v1/namespaces/{tenant}/pods/forged")).await?;
    scene.wait_for_reason(PODS, "no GPU exporter covers").await?;

    // Then a real DaemonSet with no more privilege than a tenant has.
    daemonset["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "pod-resources", "emptyDir": {}}]);
    scene.api.apply(&tenant, daemonset).await?;
    scene.wait_for_reason(PODS, "neither privileged nor mounts").await?;
    assert_eq!(scene.lab().simulation.reads(&tenant), 0);
    Ok(())
}

#[apply(cluster_test!)]
async fn an_exporter_is_believed_only_about_its_own_node(scene: Scene) -> Result<()> {
    one_pod_at_50(&scene).await?;
    let elsewhere = format!("{}-elsewhere", scene.name);
    scene.lab().add_nodes(&elsewhere, 1, 1, Exporter::None).await?;
    scene.apply(liar(&scene, &elsewhere).await?).await?;
    until("the other node's exporter to be read", async || {
        ensure!(scene.lab().simulation.reads(&scene.name) >= 4);
        Ok(())
    })
    .await?;
    scene.wait_for_values(PODS, &[50.0]).await
}
