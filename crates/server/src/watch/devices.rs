//! What a pod asks for of GPUs.

use std::collections::BTreeSet;

use gpuscale_core::catalog::sharing::{Scheme, is_gpu_resource, is_reservation};
use gpuscale_core::cluster::Digest;
use gpuscale_mirror::pod::lasting_containers;
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Their schedulers write these on a pod that they have placed.
const HAMI_ANNOTATIONS: [&str; 2] = ["hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"];
const HAMI_RESOURCES: [&str; 3] = ["nvidia.com/gpumem", "nvidia.com/gpucores", "volcano.sh/vgpu"];
const KAI_ANNOTATIONS: [&str; 2] = ["gpu-fraction", "gpu-memory"];
const KAI_CONTAINER: &str = "gpu-fraction-container-name";

/// Each container that asks for some, with how many.
pub fn gpus(metadata: &ObjectMeta, spec: &PodSpec) -> Vec<(String, u32)> {
    if metadata.name.as_deref().is_some_and(is_reservation) {
        return Vec::new();
    }
    let with_count = |container: &Container| {
        let of_gpus = limits(container).filter(|(resource, _)| is_gpu_resource(resource));
        let count = of_gpus.filter_map(|(_, it)| it.0.parse().ok()).fold(0, u32::saturating_add);
        (count > 0).then(|| (container.name.clone(), count))
    };
    let mut gpus = Vec::from_iter(lasting_containers(spec).filter_map(with_count));
    if gpus.is_empty() && sharing(metadata, spec) == Some(Scheme::Kai) {
        let first = spec.containers.first().map(|container| &container.name);
        gpus.extend(annotation(metadata, KAI_CONTAINER).or(first).map(|name| (name.clone(), 0)));
    }
    gpus
}

pub fn kind(spec: &PodSpec) -> Digest {
    let resources = lasting_containers(spec).flat_map(limits).map(|(resource, _)| resource);
    Digest::of(BTreeSet::from_iter(resources.filter(|resource| is_gpu_resource(resource))))
}

pub fn sharing(metadata: &ObjectMeta, spec: &PodSpec) -> Option<Scheme> {
    let has_any = |keys: [&str; 2]| keys.iter().any(|key| annotation(metadata, key).is_some());
    let resources = || lasting_containers(spec).flat_map(limits).map(|(resource, _)| resource);
    let is_hamis = |resource: &String| HAMI_RESOURCES.iter().any(|it| resource.starts_with(it));
    if has_any(HAMI_ANNOTATIONS) || resources().any(is_hamis) {
        Some(Scheme::Hami)
    } else if has_any(KAI_ANNOTATIONS) {
        Some(Scheme::Kai)
    } else {
        resources().any(|resource| resource.ends_with(".shared")).then_some(Scheme::Replicas)
    }
}

/// Each container with the name of a ResourceClaim that it uses.
pub fn claims(spec: &PodSpec, status: &PodStatus) -> Box<[(String, String)]> {
    let object = |name: &String| {
        let given = spec.resource_claims.iter().flatten().find(|it| it.name == *name);
        let made = status.resource_claim_statuses.iter().flatten().find(|it| it.name == *name);
        given?.resource_claim_name.clone().or_else(|| made?.resource_claim_name.clone())
    };
    let mut claims = Vec::new();
    for container in lasting_containers(spec) {
        let used = container.resources.iter().flat_map(|it| it.claims.iter().flatten());
        claims.extend(used.filter_map(|it| Some((container.name.clone(), object(&it.name)?))));
    }
    claims.into()
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a String> {
    metadata.annotations.as_ref()?.get(key)
}

fn limits(container: &Container) -> impl Iterator<Item = (&String, &Quantity)> {
    container.resources.iter().flat_map(|resources| resources.limits.iter().flatten())
}
