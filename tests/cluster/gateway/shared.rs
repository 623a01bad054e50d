//! Several models behind one gateway.

use gpuscale_lab::nodes::manifests::{MODEL_KEY, MODEL_NAME, NO_PAGE};
use gpuscale_lab::readers::client::complete_with;

use super::*;
use crate::controller::path;
use crate::doctor::names;
use crate::scene::gpuscale;

const GATEWAY: &str = "llm";

impl Scene {
    async fn deploy_shared(&self, gpus: usize) -> Result<Vec<SocketAddr>> {
        self.nodes(1, gpus, Exporter::None).await?;
        let lab = self.lab();
        let gateways =
            lab.deploy_shared_gateway(GPUSCALE.as_ref(), &self.name, GATEWAY, &self.name).await?;
        wait_for_sum(&gateways, "links", 2).await?;
        Ok(gateways)
    }

    /// `edit` gets the pods' template and the GpuAutoscaler's spec.
    async fn join(
        &self,
        name: &str,
        replicas: u64,
        edit: impl Fn(&mut Value, &mut Value),
    ) -> Result<()> {
        let mut deployment = manifests::named_model(name, &self.name, replicas, self.port()?, 8);
        let mut spec = json!({"minReplicas": 0, "maxReplicas": 3, "gateway": {"name": GATEWAY}, "objective": {"queueWait": "2s"}});
        edit(&mut deployment["spec"]["template"], &mut spec);
        self.apply(deployment).await?;
        self.apply(gpu_autoscaler(name, spec)).await.map(drop)
    }

    async fn status_of(&self, name: &str, text: &str) -> Result<Value> {
        status_with(&self.api, &self.name, name, text).await
    }
}

/// Gives the pod's name.
async fn ask(gateway: SocketAddr, name: &str) -> Result<String> {
    complete_with(gateway, &json!({"prompt": "a", "model": format!("acme/{name}")}), 2, QUICK).await
}

async fn wait_for_list(
    gateways: &[SocketAddr],
    key: Option<&str>,
    expected: &[&str],
) -> Result<()> {
    until(&format!("the list to be {expected:?}"), async || {
        for gateway in gateways {
            let request = client()?.get(format!("http://{gateway}/v1/models"));
            let request = key.into_iter().fold(request, |request, key| request.bearer_auth(key));
            let list: Value = serde_json::from_str(&request.send().await?.text().await?)?;
            let entries = list["data"].as_array().context(list.to_string())?;
            ensure!(entries.iter().map(|it| &it["id"]).eq(expected), "{list}");
        }
        Ok(())
    })
    .await
}

#[apply(cluster_test!)]
async fn three_models_pass_one_gpu_on_and_their_names_outlast_a_sleep_and_the_gateways_pods(
    scene: Scene,
) -> Result<()> {
    let gateways = scene.deploy_shared(1).await?;
    for name in ["a", "b", "c"] {
        scene.join(name, 0, |_, _| ()).await?;
    }
    let all = ["acme/a", "acme/b", "acme/c"];
    wait_for_list(&gateways, None, &all).await?;
    for (name, gateway) in ["a", "b"].into_iter().zip(&gateways) {
        assert!(ask(*gateway, name).await?.starts_with(name));
    }
    scene.status_of("a", "its GPUs are wanted by b").await?;
    scene.status_of("b", "a has given up GPUs for it").await?;

    let pods =
        format!("/api/v1/namespaces/{}/pods?labelSelector=gpuscale.dev/shared-gateway", scene.name);
    scene.api.delete(&pods).await?;
    let gateways = until("new gateway pods", async || {
        let new = scene.api.endpoints(&scene.name, "llm-gateway").await?;
        ensure!(new.len() == 2 && new.iter().all(|it| !gateways.contains(it)));
        Ok(new)
    })
    .await?;
    wait_for_list(&gateways, None, &all).await?;
    assert!(fetch(gateways[0], "/api/tags").await?.1.contains(r#""name":"acme/c""#));
    assert!(format!("{:#}", ask(gateways[0], "d").await.unwrap_err()).contains("model_not_found"));
    for name in ["a", "c"] {
        assert_eq!(scene.api.replicas(&scene.name, name).await?.0, 0);
    }
    assert!(ask(gateways[1], "c").await?.starts_with('c'));

    scene.api.delete(&path(&scene.name, "a")).await?;
    wait_for_list(&gateways, None, &all[1..]).await?;
    let line = format!("top workloads -n {}", scene.name);
    let (_, table, _) = gpuscale(&scene.lab().plane.admin_kubeconfig(), &line).await?;
    assert!(
        table.lines().any(|it| it.starts_with("deployment/b") && it.contains("asleep")),
        "{table}"
    );
    Ok(())
}

#[apply(cluster_test!)]
async fn replicas_that_only_a_hold_keeps_go_first_and_only_where_the_waiting_pod_fits(
    scene: Scene,
) -> Result<()> {
    let gateways = scene.deploy_shared(3).await?;
    let other_pool = format!("{}-other", scene.name);
    scene.lab().add_nodes(&other_pool, 1, 1, Exporter::None).await?;
    scene
        .join("elsewhere", 1, |pod, _| {
            pod["spec"]["nodeSelector"]["pool"] = other_pool.clone().into()
        })
        .await?;
    scene.join("large", 3, |_, spec| spec["minReplicas"] = 2.into()).await?;
    scene.wait_for_replicas("large", 3).await?;
    scene.join("new", 0, |_, spec| spec["gateway"]["models"] = json!(["acme/new"])).await?;
    wait_for_list(&gateways, None, &["acme/elsewhere", "acme/large", "acme/new"]).await?;

    assert!(ask(gateways[0], "new").await?.starts_with("new"));
    scene
        .status_of("large", "down to 2: only a hold kept more, and their GPUs are wanted by new")
        .await?;
    scene.join("last", 1, |_, spec| spec["minReplicas"] = 1.into()).await?;
    scene.status_of("new", "its GPUs are wanted by last").await?;
    scene.wait_for_replicas("last", 1).await?;
    assert_eq!(scene.api.replicas(&scene.name, "large").await?, (2, 2));
    assert_eq!(scene.api.replicas(&scene.name, "elsewhere").await?, (1, 1));
    Ok(())
}

#[apply(cluster_test!)]
async fn a_private_model_is_routed_and_listed_only_for_its_key(scene: Scene) -> Result<()> {
    let gateways = scene.deploy_shared(2).await?;
    scene.join("open", 1, |_, _| ()).await?;
    scene
        .join("secret", 1, |pod, _| pod["metadata"]["annotations"][MODEL_KEY] = "key".into())
        .await?;
    scene.status_of("secret", r#""models":["acme/secret"],"modelsArePrivate":true"#).await?;
    wait_for_list(&gateways, Some("key"), &["acme/open", "acme/secret"]).await?;
    wait_for_list(&gateways, None, &["acme/open"]).await?;
    wait_for_list(&gateways, Some("wrong"), &["acme/open"]).await?;
    let request = client()?.post(format!("http://{}/v1/chat/completions", gateways[1]));
    let answer = request.bearer_auth("key").body(r#"{"model": "acme/secret"}"#).send().await?;
    assert_eq!(answer.status(), 200);
    Ok(())
}

#[apply(cluster_test!)]
async fn the_older_keeps_a_name_and_each_that_cannot_be_reached_says_why(
    scene: Scene,
) -> Result<()> {
    let gateways = scene.deploy_shared(4).await?;
    scene.join("older", 1, |_, _| ()).await?;
    scene.status_of("older", r#""reason":"Routed""#).await?;
    scene
        .join("a-copy", 1, |pod, _| {
            pod["metadata"]["annotations"][MODEL_NAME] = "acme/older".into()
        })
        .await?;
    scene
        .join("mute", 1, |pod, _| {
            pod["metadata"]["annotations"][MODEL_KEY] = "key".into();
            pod["metadata"]["annotations"][NO_PAGE] = "true".into();
        })
        .await?;
    scene
        .join("ports", 1, |pod, spec| {
            let container = &mut pod["spec"]["containers"][0];
            container["ports"].as_array_mut().unwrap().push(json!({"containerPort": 1}));
            container["readinessProbe"] = Value::Null;
            spec["gateway"]["models"] = json!(["acme/ports"]);
        })
        .await?;

    scene.status_of("a-copy", "the older GpuAutoscaler older keeps the name").await?;
    let arguments = format!("-n {} a-copy", scene.name);
    names(&scene.lab().plane.admin_kubeconfig(), &arguments, &["NameTaken!"]).await?;
    for gateway in &gateways {
        assert!(ask(*gateway, "older").await?.starts_with("older"));
    }
    scene.status_of("ports", "set spec.gateway.port").await?;
    assert!(
        format!("{:#}", ask(gateways[0], "ports").await.unwrap_err()).contains("spec.gateway.port")
    );
    let port =
        scene.pods("ports").await?[0]["spec"]["containers"][0]["ports"][0]["containerPort"].take();
    scene
        .api
        .patch(&path(&scene.name, "ports"), json!({"spec": {"gateway": {"port": port}}}))
        .await?;
    until("its port to be used", async || ask(gateways[0], "ports").await).await?;
    scene.status_of("mute", r#""reason":"NoModels""#).await.map(drop)
}

#[apply(cluster_test!)]
async fn both_pods_keep_one_queue_for_a_model_that_joins_later(scene: Scene) -> Result<()> {
    let gateways = scene.deploy_shared(1).await?;
    scene
        .join("a", 1, |_, spec| (spec["concurrency"], spec["maxReplicas"]) = (3.into(), 1.into()))
        .await?;
    wait_for_list(&gateways, None, &["acme/a"]).await?;
    scene.status_of("a", r#""reason":"Routed""#).await?;
    // Apart, one would have two of the slots and the other two as well.
    let endless = |at: usize| {
        let gateway = gateways[usize::from(at > 2)];
        async move { complete_with(gateway, &json!({"model": "acme/a"}), 1, FOR_EVER).await }
    };
    let mut requests = JoinSet::from_iter((0..3).map(endless));
    scene.wait_for_requests_at_pods(3).await?;
    requests.extend((3..5).map(endless));
    wait_for_sum(&gateways, r#"requests_held{autoscaler="a"}"#, 2).await
}

#[apply(cluster_test!)]
async fn expose_replaces_no_service_of_the_users(scene: Scene) -> Result<()> {
    scene.apply(manifests::service("llm-gateway", 80)).await?;
    let line = format!("expose --shared llm -n {}", scene.name);
    let (status, out, error) = gpuscale(&scene.lab().plane.admin_kubeconfig(), &line).await?;
    assert!(
        status == 1 && out.is_empty() && error.contains("Service llm-gateway exists"),
        "{error}"
    );
    Ok(())
}
