//! `expose`, and what `doctor` says of a gateway.

use super::*;
use crate::doctor::names;
use crate::scene::gpuscale;

impl Scene {
    async fn expose(&self, service: &str) -> Result<(i32, String, String)> {
        let line =
            format!("expose {APP} --service {service} -n {} --image localhost/gpuscale", self.name);
        gpuscale(&self.lab().plane.admin_kubeconfig(), &line).await
    }

    async fn doctor_names(&self, expected: &[&str]) -> Result<()> {
        names(&self.lab().plane.admin_kubeconfig(), &format!("-n {} {APP}", self.name), expected)
            .await
    }
}

#[apply(cluster_test!)]
async fn a_gateway_may_scale_only_its_target(scene: Scene) -> Result<()> {
    scene.deploy_model(1, fixed(1, 1), &[]).await?;
    scene.deploy_gateway().await?;
    let own = scene.name.as_str();
    let may = async |verb: &str, group: &str, resource: &str, namespace: &str, name: &str| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name});
        let spec = json!({"user": format!("system:serviceaccount:{own}:{APP}-gateway"), "resourceAttributes": attributes});
        let review = scene
            .api
            .post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({"spec": spec}))
            .await;
        review.unwrap()["status"]["allowed"] == true
    };
    assert!(may("patch", "apps", "deployments/scale", own, APP).await);
    for (verb, group, resource, namespace, name) in [
        ("patch", "apps", "deployments/scale", own, "other"),
        ("patch", "apps", "deployments/scale", "default", APP),
        ("patch", "apps", "statefulsets/scale", own, APP),
        ("patch", "apps", "deployments", own, APP),
        ("patch", "gpuscale.dev", "gpuautoscalers/status", own, APP),
        ("get", "gpuscale.dev", "gpuautoscalers", own, "other"),
        ("delete", "", "pods", own, ""),
        ("list", "", "pods", "default", ""),
        ("list", "", "secrets", own, ""),
    ] {
        assert!(
            !may(verb, group, resource, namespace, name).await,
            "{verb} {resource} {namespace} {name}"
        );
    }
    Ok(())
}

#[apply(cluster_test!)]
async fn expose_keeps_every_port_prints_the_same_after_the_switch_and_refuses_what_cannot_work(
    scene: Scene,
) -> Result<()> {
    scene.deploy_model(1, fixed(1, 1), &[]).await?;
    let with = async |name: &str, spec: Value| {
        let mut service = manifests::service(name, 80);
        service["spec"]["selector"] = json!({"app": APP});
        spec.as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| service["spec"][key] = value.clone());
        scene.apply(service).await?;
        scene.expose(name).await
    };
    let ports = json!([
        {"name": "a", "port": 80, "targetPort": "http"},
        {"name": "b", "port": 81, "targetPort": 8000},
        {"name": "c", "port": 82, "targetPort": 8000},
        {"name": "d", "port": 83, "targetPort": 9410},
        {"name": "e", "port": 84},
    ]);
    let (status, manifests, steps) = with("many", json!({"ports": ports})).await?;
    assert!(status == 0 && steps.contains(r#""value":{"gpuscale.dev/gateway":"chat"}"#), "{steps}");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
    let pod = &objects[3]["spec"]["template"]["spec"];
    let arguments = Vec::from_iter(
        pod["containers"][0]["args"].as_array().unwrap()[3..].iter().map(|it| it.as_str().unwrap()),
    );
    let expected = "--listen=[::]:8001 --target-port=http --listen=[::]:8000 --target-port=8000 --listen=[::]:9410 \
                    --target-port=9410 --listen=[::]:84 --target-port=84 --admin-listen=[::]:9411";
    assert_eq!(arguments.join(" "), expected);
    assert_eq!(pod["securityContext"]["sysctls"][0]["value"], "0");
    scene.api.point_service(&scene.name, "many", json!({LABEL: APP})).await?;
    assert_eq!(scene.expose("many").await?, (0, manifests, steps));

    let scrapes =
        json!({"selector": {LABEL: APP}, "ports": [{"port": 1, "targetPort": "gpuscale"}]});
    with("scrapes", scrapes).await?;
    let (_, both, _) = with("second", json!({"ports": [{"port": 7000}]})).await?;
    assert!(both.contains("--target-port=84") && both.contains("--target-port=7000"), "{both}");

    for (name, spec, cause) in [
        ("headless", json!({"clusterIP": "None"}), "is headless"),
        ("other", json!({"selector": {"app": "other"}}), "they lack app=other"),
        ("bare", json!({"selector": {}}), "has no selector"),
        ("tls", json!({"ports": [{"name": "https", "port": 443}]}), "only HTTP without TLS"),
        ("udp", json!({"ports": [{"port": 53, "protocol": "UDP"}]}), "is UDP"),
    ] {
        let (status, out, complaint) = with(name, spec).await?;
        assert!(status == 1 && out.is_empty() && complaint.contains(cause), "{name}: {complaint}");
    }
    let mut managed = manifests::service(APP, 80);
    managed["metadata"]["annotations"] =
        json!({"argo-rollouts.argoproj.io/managed-by-rollouts": APP});
    scene.apply(managed).await?;
    assert!(scene.expose(APP).await?.2.contains("Argo Rollouts"));
    let (_, with_flags, _) = scene.expose("many --access-log --passive-paths /a,/$(B)").await?;
    for flag in ["--passive-paths=/a\n", "--passive-paths=/$$(B)", "--access-log"] {
        assert!(with_flags.contains(flag), "{with_flags}");
    }
    assert!(scene.expose("none").await?.2.contains("cannot read Service none"));
    Ok(())
}

#[apply(cluster_test!)]
async fn doctor_follows_the_path_from_no_gateway_to_a_whole_one(scene: Scene) -> Result<()> {
    let mut spec = sleepy(2);
    spec["idleTimeout"] = "1h".into();
    scene.deploy_model(1, spec, &[]).await?;
    scene.doctor_names(&["NoGateway", "NoPreStop"]).await?;
    scene.deploy_gateway().await?;
    let mut scrapes = manifests::service("scrapes", USUAL_PORT);
    scrapes["spec"]["selector"] = json!({LABEL: APP});
    scene.apply(scrapes).await?;
    scene.doctor_names(&["NoPreStop", "NotInPath"]).await?;
    scene.status("NotInPath").await?;
    scene.api.point_service(&scene.name, APP, json!({LABEL: APP, "app": APP})).await?;
    scene.doctor_names(&["SelectorMerged!"]).await?;
    scene.status(&format!("kubectl patch -n {} service/{APP} --type=json", scene.name)).await?;
    let (_, edited, _) = scene.expose(&format!("{APP} --edited-service")).await?;
    assert!(!edited.contains("clusterIP") && !edited.contains("managedFields"), "{edited}");
    assert_eq!(serde_saphyr::from_str::<Value>(&edited)?["spec"]["selector"], json!({LABEL: APP}));
    scene.api.apply_yaml(&scene.name, &edited).await?;
    scene.doctor_names(&["NoPreStop"]).await?;

    let mut beside = manifests::service("beside", 1);
    beside["spec"]["selector"] = json!({"app": APP});
    scene.apply(beside).await?;
    let policy = |from: Value| {
        let spec = json!({"podSelector": {"matchLabels": {"app": APP}}, "ingress": [{"from": [{"podSelector": {"matchLabels": from}}]}]});
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only"}, "spec": spec})
    };
    scene.apply(policy(json!({"app": "front"}))).await?;
    scene.doctor_names(&["Bypassed", "NetworkPolicy", "NoPreStop"]).await?;
    scene.apply(policy(json!({LABEL: APP}))).await?;
    scene.api.point_service(&scene.name, "beside", json!({LABEL: APP})).await?;
    scene.doctor_names(&["PortNotServed!"]).await?;

    let path = format!("/apis/apps/v1/namespaces/{}/deployments/{APP}", scene.name);
    let mut containers =
        scene.api.get(&path).await?["spec"]["template"]["spec"]["containers"].take();
    containers[0]["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "1"]}}});
    containers[0]["readinessProbe"] = json!({"tcpSocket": {"port": "http"}});
    scene
        .api
        .patch(&path, json!({"spec": {"template": {"spec": {"containers": containers}}}}))
        .await?;
    scene.doctor_names(&["NoReadinessProbe", "PortNotServed!"]).await?;
    let (_, _, steps) = scene.expose(APP).await?;
    assert!(steps.contains("readinessProbe") && !steps.contains("preStop"), "{steps}");
    Ok(())
}
