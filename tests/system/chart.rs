//! The chart as helm and the API server see it.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::cluster::{Cluster, output};
use crate::install::install;

const EVERYTHING: &str = "--set networkPolicy.enabled=true,agent.mig=true,agent.perPodShares=true,agent.nvmlLibrary=/l \
    --set server.tls.existingSecret=s,server.exporters={http://localhost:9400},server.aliases.a=gpu_utilization \
    --set server.bindAddress=::,server.priorityClassName=p,image.pullSecrets={s},server.podLabels.team=a \
    --set server.prometheus.url=http://p,server.prometheus.secret=s,server.prometheus.tokenFile=/prometheus/token \
    --set server.prometheus.matchers=a,server.prometheus.headers.X-A=42,server.forward.to=a/b:6443,server.forward.ca=c \
    --set controller.enabled=true,controller.podDeletionCost=true \
    --set gateways[0].namespace=default,gateways[0].scales={rollouts.argoproj.io},gateways[0].nodeSelector.a=b \
    --set apis.externalMetrics=true,monitoring.serviceMonitors=true,monitoring.alerts=true,monitoring.dashboard=true";

pub async fn every_values_file_is_accepted_under_helm_3_and_4(cluster: &Cluster) -> Result<()> {
    let files = fs::read_dir("charts/gpuscale/values")?
        .map(|file| format!("-f {}", file.unwrap().path().display()));
    let settings: Vec<String> =
        files.chain(["", EVERYTHING, "--set apis.customMetrics=false"].map(String::from)).collect();
    assert_eq!(settings.len(), 9);
    // Stand-ins for the Prometheus Operator's, which accept any fields.
    for kind in ["ServiceMonitor", "PodMonitor", "PrometheusRule"] {
        cluster.lab.api.define("monitoring.coreos.com", "v1", kind).await?;
    }
    let rendered = cluster.folder().join("rendered.yaml");
    for helm in ["helm@3", "helm@4"] {
        cluster.run(&format!("{helm} lint charts/gpuscale"))?;
        for setting in &settings {
            let values =
                format!("{} --set image.repository=localhost/gpuscale {setting}", cluster.chart);
            cluster.run(&format!("{helm} lint --strict {values}"))?;
            let template = || cluster.run(&format!("{helm} template trial --skip-tests {values}"));
            let manifests = template()?;
            assert_eq!(manifests, template()?);
            assert!(!manifests.contains("kind: APIService"));
            fs::write(&rendered, manifests)?;
            cluster.run(&format!(
                "kubectl apply --dry-run=server --validate=strict -f {}",
                rendered.display()
            ))?;
        }
    }
    Ok(())
}

pub async fn its_gateway_is_the_one_that_expose_prints(cluster: &Cluster) -> Result<()> {
    install(cluster, "--set controller.enabled=true")?;
    let values = "-f tests/system/values.yaml --set controller.enabled=true \
        --set gateways[0].namespace=llm,gateways[0].args={--access-log}";
    let template = format!("helm@3 template {} -s templates/gateways.yaml {values}", cluster.chart);
    let objects = |text: String| {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        objects.sort_by_key(|it| it["kind"].to_string());
        anyhow::Ok(objects)
    };
    let printed =
        objects(cluster.shell("gpuscale expose --shared models -n llm --access-log").await?)?;
    assert_eq!(printed.len(), 6);
    assert_eq!(objects(cluster.run(&template)?)?, printed);

    cluster.lab.api.namespace("llm").await?;
    cluster.shell("gpuscale expose --shared models -n llm | kubectl apply -f -").await?;
    let with_gateway = "--set controller.enabled=true,gateways[0].namespace=llm";
    install(cluster, &format!("{with_gateway} --take-ownership"))?;
    install(cluster, "--set controller.enabled=true")?;
    assert_eq!(cluster.run("kubectl get -n llm services,roles,pdb -o name")?, "");
    Ok(())
}

/// With `--reuse-values`, helm puts the old release's values in place of the chart's own.
pub async fn the_released_values_can_be_reused(cluster: &Cluster) -> Result<()> {
    let chart = cluster.folder().join("chart-with-released-values");
    output(Command::new("cp").args(["-r", "charts/gpuscale"]).arg(&chart))?;
    fs::copy("tests/released/85008dc/values.yaml", chart.join("values.yaml"))?;
    for (helm, setting) in [("helm@3", ""), ("helm@3", EVERYTHING), ("helm@4", EVERYTHING)] {
        let values = format!("{} --set image.repository=r {setting}", chart.display());
        let manifests = cluster.run(&format!("{helm} template trial {values}"))?;
        assert!(manifests.contains("kind: Deployment") && !manifests.contains("<no value>"));
    }
    Ok(())
}

pub async fn the_right_to_patch_pods_comes_only_with_its_policy(cluster: &Cluster) -> Result<()> {
    for (setting, is_on) in [
        ("--kube-version v1.30.2-eks-1 --set controller.enabled=true", true),
        ("--kube-version v1.29.9 --set controller.enabled=true", false),
        ("--set controller.enabled=true,controller.podDeletionCost=false", false),
        ("", false),
    ] {
        let values = format!("{} --set image.repository=r {setting}", cluster.chart);
        let manifests = cluster.run(&format!("helm@3 template trial {values}"))?;
        for part in ["[pods]\n    verbs: [patch, delete]", "--pod-deletion-cost", "AdmissionPolicy"]
        {
            assert_eq!(manifests.contains(part), is_on, "{part} with {setting}");
        }
    }
    Ok(())
}

pub async fn by_default_no_tenant_sees_an_agents_page_or_a_header(cluster: &Cluster) -> Result<()> {
    let template = |setting: &str| {
        cluster.run(&format!(
            "helm@3 template trial {} --set image.repository=r {setting}",
            cluster.chart
        ))
    };
    let policies =
        |setting: &str| anyhow::Ok(template(setting)?.matches("kind: NetworkPolicy").count());
    let on_host = "--set server.hostNetwork=true,server.port=10251";
    assert_eq!((policies("")?, policies(on_host)?), (2, 1));
    assert_eq!(
        policies(&format!("{on_host},networkPolicy.agentReaders[0].ipBlock.cidr=127.0.0.0/8"))?,
        2
    );
    let manifests =
        template("--set server.prometheus.url=http://p,server.prometheus.headers.X-Key=hidden")?;
    assert!(!manifests.contains("hidden") && manifests.contains("headers: WC1LZXk6IGhpZGRlbgo="));
    assert!(manifests.contains("mountPath: /prometheus-headers,"));
    let urls = "--set server.prometheus.url=http://a:hidden@p,server.exporters[0]=http://e,server.exporters[1]=http://a:hidden@f";
    let manifests = template(urls)?;
    let arguments =
        ["--prometheus=$(SOURCE_URL_0)", "--exporter=http://e", "--exporter=$(SOURCE_URL_2)"];
    assert!(!manifests.contains("hidden") && arguments.iter().all(|it| manifests.contains(it)));
    assert!(manifests.contains(r#""SOURCE_URL_0":"aHR0cDovL2E6aGlkZGVuQHA=""#), "{manifests}");
    Ok(())
}

pub async fn wrong_values_are_refused(cluster: &Cluster) -> Result<()> {
    for (setting, complaint) in [
        ("image.repository=", "Set image.repository"),
        ("server.windw=5s", "windw"),
        ("gateways[0].namespace=llm", "controller.enabled=true"),
        ("controller.enabled=true,gateways[0].name=models", "namespace"),
        ("server.window=2m", "window"),
        ("server.hostNetwork=true", "the kubelet has 10250"),
    ] {
        let error = cluster.run(&format!(
            "helm@3 template {} --set image.repository=r --set {setting}",
            cluster.chart
        ));
        let error = error.unwrap_err().to_string();
        assert!(error.rsplit_once("Error:").unwrap().1.contains(complaint), "{error}");
    }
    Ok(())
}
