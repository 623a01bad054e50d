//! Any page goes through the parser, the value rules and the store with no panic, and gives only
//! finite values.
#![no_main]

use std::time::Duration;

use gpuscale_core::catalog::Names;
use gpuscale_core::catalog::SourceId;
use gpuscale_core::cluster::Cluster;
use gpuscale_core::cluster::{Phase, Pod};
use gpuscale_core::parse::Page;
use gpuscale_core::parse::PageValues;
use gpuscale_core::query::View;
use gpuscale_core::query::{PodReport, Report};
use gpuscale_core::store::Store;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let own = Page::read_own(bytes, 1 << 20, ("n", "a"), &[]).map(Report::from);
    assert!(
        own.iter()
            .flat_map(|report| &report.pods)
            .all(|it| (&*it.namespace, &*it.pod) == ("n", "a"))
    );

    let values = PageValues::of(bytes);
    let Ok(page) = Page::read(bytes, 1 << 20) else { return };
    let (mut store, id) =
        (Store::new(Duration::from_secs(30)), SourceId::Prometheus { address: String::new() });
    store.add(id.clone());
    store.record(&id, Ok(page.clone()), 1000);
    store.record(&id, Ok(page.clone()), 2000);
    if let Some(values) = values.filter(|_| page.is_plain) {
        store.update(&id, &values, 3000);
    }
    let report = Report::from(page);
    assert!(report.pods.iter().flat_map(|pod| pod.metrics.values()).all(|value| value.is_finite()));
    assert!(report.warnings.iter().all(|warning| !warning.contains(char::is_control)));

    let (mut cluster, window) = (Cluster::default(), Duration::from_secs(15));
    for PodReport { namespace, pod: name, .. } in &report.pods {
        let pod = Pod {
            namespace: namespace.clone(),
            name: name.clone(),
            node: "x".into(),
            ..Pod::default()
        };
        let gpus = vec![("main".into(), 1)];
        cluster.set_pod(
            namespace,
            name,
            Some(Pod { gpus, phase: Phase::Running, ready: true, ..pod }),
        );
    }
    let view = View { names: &Names::default(), cluster: &cluster, store: &store, now: 3000 };
    let pods = Vec::from_iter(cluster.gpu_pods("x"));
    let rows =
        [view.pod_rows(&pods, window), view.workload_rows(&pods, window), view.node_rows(window)];
    assert!(
        rows.iter().flatten().flat_map(|row| row.values.values()).all(|value| value.is_finite())
    );
});
