//! Where the time of a pod's start went, by the times on the pod and on its node.

use gpuscale_api::autoscaler::{StartPhases, Starts};
use gpuscale_core::cluster::{Pod, Site};

/// A node that is younger than its pod was made for it.
pub fn is_on_new_node(pod: &Pod, site: &Site) -> bool {
    site.node.as_ref().is_some_and(|node| node.created > pod.created)
}

/// Of a pod that was Ready at that time.
pub fn note(starts: &mut Starts, pod: &Pod, site: &Site, ready: i64) {
    // The times are of three clocks, so each is kept between its neighbours.
    let mut last = pod.created;
    let mut seconds_until = |time: i64| {
        let time = time.min(ready).max(last);
        ((time - std::mem::replace(&mut last, time)) / 1000) as u32
    };
    let machine_seconds = seconds_until(site.node.as_ref().map_or(0, |node| node.created));
    let placement_seconds = seconds_until(pod.placed);
    let until_running = seconds_until(pod.first_sample_time());
    let init_seconds = pod.init_seconds.min(until_running);
    let phases = StartPhases {
        machine_seconds,
        placement_seconds,
        image_seconds: until_running - init_seconds,
        init_seconds,
        load_seconds: seconds_until(ready),
    };
    match is_on_new_node(pod, site) {
        true => starts.on_new_node = Some(phases),
        false => starts.on_free_gpu = Some(phases),
    }
}
