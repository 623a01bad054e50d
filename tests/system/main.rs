//! The system suite. `tests/system/run` starts it.
//!
//! It runs itself again in network, mount and PID namespaces of its own, so it has no route out and
//! leaves no process.
#![allow(clippy::unwrap_used)]

mod chart;
mod cluster;
mod completions;
mod forwarding;
mod gateway;
mod install;
mod llama;
mod manual;
mod models;
mod outcomes;
mod registry;
mod start;
mod tools;
mod upgrade;

use std::env;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use gpuscale_lab::host::programs;
use gpuscale_lab::host::wait::until;
use libtest_mimic::{Arguments, Trial};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use crate::cluster::{Cluster, nodes_script, output};

/// Set inside the namespaces, to the name of the nodes' cgroups.
const CGROUP: &str = "GPUSCALE_SYSTEM_CGROUP";

fn main() -> Result<ExitCode> {
    env::var("GPUSCALE_IMAGE_BINARY").context("start this suite with tests/system/run")?;
    let runtime = Runtime::new()?;
    if env::var_os(CGROUP).is_none() {
        return runtime.block_on(in_namespaces());
    }
    output(nodes_script().arg("network"))?;
    let (cluster, mut trials) = (Arc::new(OnceCell::new()), Vec::new());
    macro_rules! tests {
        ($($module:ident::$test:ident),* $(,)?) => {$({
            let (runtime, cluster) = (runtime.handle().clone(), cluster.clone());
            trials.push(Trial::test(concat!(stringify!($module), "::", stringify!($test)), move || {
                let outcome = runtime.block_on(async {
                    let cluster = cluster.get_or_init(Cluster::start).await.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
                    $module::$test(cluster).await.map_err(|error| error.context(cluster.describe()))
                });
                outcome.map_err(|error| format!("{error:#}").into())
            }));
        })*};
    }
    tests![
        tools::promtool_minds_only_dcgms_own_names,
        tools::promtool_accepts_a_gateways_page_and_pythons_grpc_and_websocket_clients_work_through_it,
        tools::check_agent_tells_agreement_from_a_difference,
        tools::the_release_workflow_passes_actionlint,
        tools::the_release_archive_has_no_link_runs_and_is_what_krews_manifest_names,
        tools::the_alerts_pass_promtools_tests,
        manual::its_commands_are_accepted_by_their_programs,
        manual::its_manifests_and_values_are_accepted,
        manual::its_links_lead_somewhere,
        chart::every_values_file_is_accepted_under_helm_3_and_4,
        chart::the_released_values_can_be_reused,
        chart::wrong_values_are_refused,
        chart::by_default_no_tenant_sees_an_agents_page_or_a_header,
        chart::the_right_to_patch_pods_comes_only_with_its_policy,
        install::an_hpa_takes_real_pods_from_1_to_3_and_back,
        install::with_too_few_gpus_a_pod_stays_pending_and_the_hpa_still_scales_down,
        install::every_example_gets_its_value,
        install::no_request_fails_in_an_upgrade_or_a_renewal,
        install::answers_return_after_a_replica_is_killed,
        install::the_controller_scales_with_the_charts_rights_and_may_patch_only_the_cost,
        chart::its_gateway_is_the_one_that_expose_prints,
        gateway::llama_cpp_sleeps_wakes_grows_and_shrinks_and_no_request_fails,
        gateway::a_lone_replicas_node_is_cordoned_and_drained_and_no_request_fails,
        models::five_models_share_two_gpus_behind_one_address_and_a_sixth_joins,
        outcomes::attainment_is_what_openais_client_has_seen_and_a_start_that_fails_is_told,
        install::uninstalling_leaves_nothing,
        start::the_install_refuses_a_binary_that_does_not_suit_the_nodes_and_pushes_nothing,
        start::the_readmes_three_commands_give_a_model_that_wakes_and_the_uninstall_leaves_it_serving,
        install::beside_another_adapter_it_waits_its_turn,
        forwarding::no_request_fails_while_helm_hands_the_api_over_and_back,
        llama::asleep_it_is_not_woken_and_five_requests_read_2_running_and_3_waiting,
        llama::through_two_gateway_pods_nine_of_ten_later_turns_hit_its_cache,
    ];
    if env::var_os(upgrade::RELEASE).is_some() {
        tests![upgrade::a_sleeping_model_loses_no_request_in_the_changelogs_steps];
    }
    // The tests share one release of the chart.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

async fn in_namespaces() -> Result<ExitCode> {
    for program in
        ["etcd", "kube-apiserver", "kubectl", "kubelet", "helm@3", "helm@4", "actionlint", "crane"]
    {
        programs::find(program).await?;
    }
    let (folder, cgroup) = (tempfile::tempdir()?, format!("gpuscale-{}", std::process::id()));
    let mut suite = Command::new("unshare");
    suite.args(["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]);
    let status = suite
        .arg(env::current_exe()?)
        .args(env::args().skip(1))
        .env(CGROUP, &cgroup)
        .env("TMPDIR", folder.path())
        .status()?;
    until("the nodes' cgroups to be empty", async || {
        output(nodes_script().args(["clean", &cgroup]))
    })
    .await?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
