//! The kubelet's pod-resources API. It has no watch, so it is asked once a second.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use http::uri::PathAndQuery;
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

use crate::device_id::DeviceId;
use crate::holders::{Assignment, PodName};
use crate::node::{Node, PERIOD};
use crate::trouble::Trouble;

const CALL_LIMIT: Duration = Duration::from_secs(5);
/// As in the Go clients.
const REPLY_LIMIT: usize = 16 << 20;

// The fields of `k8s.io/kubelet/pkg/apis/podresources/v1` that are needed here.

#[derive(Message)]
struct ListResponse {
    #[prost(message, repeated, tag = 1)]
    pods: Vec<PodResources>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    namespace: String,
    #[prost(message, repeated, tag = 3)]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 2)]
    devices: Vec<ContainerDevices>,
    #[prost(message, repeated, tag = 5)]
    claims: Vec<DynamicResource>,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, repeated, tag = 2)]
    ids: Vec<String>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(message, repeated, tag = 4)]
    resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
    #[prost(string, tag = 2)]
    driver: String,
    #[prost(string, tag = 4)]
    device: String,
}

pub async fn follow(node: &Node) -> Infallible {
    let (mut trouble, mut connection) = (Trouble::with("kubelet"), None);
    loop {
        match timeout(CALL_LIMIT, list(node, &mut connection))
            .await
            .context("no answer within 5 s")
            .flatten()
        {
            Ok(response) => {
                trouble.clear();
                node.holders.lock().update(assignments(response));
            }
            Err(error) => {
                // A kubelet that restarts makes a new socket.
                connection = None;
                node.holders.lock().kubelet_answers = false;
                trouble.report(format_args!(
                    "{}: {}",
                    node.settings.pod_resources_socket.display(),
                    error.root_cause()
                ));
            }
        }
        sleep(PERIOD).await;
    }
}

async fn list(node: &Node, connection: &mut Option<Grpc<Channel>>) -> anyhow::Result<ListResponse> {
    let client = match connection {
        Some(client) => client,
        None => {
            let socket = std::path::absolute(&node.settings.pod_resources_socket)?;
            let channel =
                Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
            connection.insert(Grpc::new(channel).max_decoding_message_size(REPLY_LIMIT))
        }
    };
    client.ready().await?;
    let method = PathAndQuery::from_static("/v1.PodResourcesLister/List");
    Ok(client
        .unary(tonic::Request::new(()), method, tonic_prost::ProstCodec::default())
        .await?
        .into_inner())
}

fn assignments(response: ListResponse) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for PodResources { name, namespace, containers } in response.pods {
        let pod = PodName { namespace, name };
        for container in containers {
            let plugged = container
                .devices
                .iter()
                .flat_map(|it| &it.ids)
                .filter_map(|id| DeviceId::of_plugin(id));
            let claims = container
                .claims
                .iter()
                .flat_map(|it| &it.resources)
                .filter(|it| it.driver == "gpu.nvidia.com");
            // Several pods can use one claim.
            let claimed =
                claims.filter_map(|claim| Some((DeviceId::of_claim(&claim.device)?, true)));
            assignments.extend(plugged.chain(claimed).map(|(device, shareable)| Assignment {
                device,
                pod: pod.clone(),
                container: container.name.clone(),
                shareable,
            }));
        }
    }
    assignments
}
