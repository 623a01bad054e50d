//! A LeaderWorkerSet's groups.

use super::*;

const MEMBERS: [&str; 3] = ["a-0", "a-0-1", "a-0-2"];

/// The group has three pods, each on a node of its own, which read 30, 60 and 90.
fn join(world: &mut World, member: usize) {
    let name = MEMBERS[member];
    world.pod(name, name);
    world.edit(name, |pod| {
        let labels = [("name", "a"), ("group-index", "0"), ("worker-index", &member.to_string())];
        let labels =
            labels.map(|(key, it)| (format!("leaderworkerset.sigs.k8s.io/{key}"), it.into()));
        std::sync::Arc::make_mut(&mut pod.labels).extend(labels);
        (pod.group_size, pod.ready_changed) = (3, Some(START + 1000 * member as i64));
    });
    world.read(name, &(line(UTIL, name, name, 30 * (member + 1)) + &line(MEMORY, name, name, 100)));
}

fn group() -> World {
    let mut world = World::new();
    [1, 0, 2].into_iter().for_each(|member| join(&mut world, member));
    world
}

#[test]
fn a_leaders_gpu_values_cover_its_workers_and_a_total_counts_them_once() {
    let world = group();
    assert_eq!([world.of_pod("a-0", UTIL), world.of_pod("a-0", MEMORY)], [Ok(60.0), Ok(300.0)]);
    assert_eq!(world.of_pod("a-0-2", UTIL), Ok(90.0));
    assert_eq!(world.ask(Subject::External, MEMORY, ""), Ok(vec![300.0]));
    assert_eq!(world.ask(Subject::External, UTIL, ""), Ok(vec![60.0]));
    let pods = world.view().gpu_pods("n", &Default::default());
    let rows = world.view().workload_rows(&pods, Duration::ZERO);
    assert_eq!((rows.len(), &*rows[0].kind, rows[0].gpus), (1, "LeaderWorkerSet", 3));
    assert_eq!(rows[0].values["gpu_memory_used_mib"], 300.0);
}

#[test]
fn a_group_serves_when_all_of_it_does() {
    let mut world = World::new();
    [0, 1].into_iter().for_each(|member| join(&mut world, member));
    assert_absent(world.of_pod("a-0", UTIL), "does not have all of its workers");
    join(&mut world, 2);
    let leader = |world: &World| world.cluster.namespace("n").pod("a-0").unwrap().clone();
    assert_eq!(leader(&world).became_ready(), Some(START + 2000));
    world.edit("a-0-1", |pod| (pod.phase, pod.lacks_gpus) = (Phase::Pending, true));
    assert_absent(world.of_pod("a-0", UTIL), "its worker a-0-1: it is still Pending");
    assert!(std::sync::Arc::new(leader(&world)).as_replica().lacks_gpus);
    world.cluster.set_pod("n", "a-0-1", None);
    assert_absent(world.of_pod("a-0", UTIL), "does not have all of its workers");
}

#[test]
fn a_leader_is_not_its_group_while_a_worker_is_unread() {
    let mut world = group();
    world.store.remove(&exporter("a-0-2"));
    assert_absent(world.of_pod("a-0", UTIL), "its worker a-0-2: no GPU exporter");
}

#[test]
fn workers_with_no_engine_are_not_unread_pods() {
    let mut world = group();
    let prometheus = SourceId::Prometheus { address: "p".into() };
    world.read_from(&prometheus, "vllm:num_requests_waiting{namespace=\"n\",pod=\"a-0\"} 5\n");
    assert_eq!(world.ask(Subject::External, "requests_waiting", ""), Ok(vec![5.0]));
}

#[test]
fn the_shares_of_members_on_one_gpu_add_up() {
    let mut world = group();
    MEMBERS.iter().for_each(|name| world.read(name, &line(MEMORY, "g", name, 100)));
    assert_eq!(world.of_pod("a-0", MEMORY), Ok(300.0));
}
