//! Mirrors that the server's readiness waits for.

use std::sync::Arc;

use gpuscale_mirror::{Mirror, Watched, Writers};
use kube::{Api, Client};

use crate::readiness::{Obstacle, Readiness};
use crate::state::{self, State};

/// `readiness` has an obstacle from now until the first complete list.
pub fn awaited<K: Watched>(api: Api<K>, writers: Writers, readiness: &Readiness) -> Mirror<K> {
    Mirror::new(api, writers, until_listed::<K>(readiness))
}

/// Of all objects of a kind that the state's cluster is made from, which is out of date while this
/// watch is.
pub fn feeding<K: Watched>(client: &Client, state: &Arc<State>) -> Mirror<K> {
    let listed = until_listed::<K>(&state.readiness);
    let state = state.clone();
    Mirror::new(Api::all(client.clone()), Writers::Tenants, move || {
        state.cluster.write().confirm(&K::plural(&()), state::now());
        listed();
    })
}

/// Adds an obstacle, and gives what removes it.
fn until_listed<K: Watched>(readiness: &Readiness) -> impl Fn() + use<K> {
    let obstacle = Obstacle::NotListed { resource: K::plural(&()) };
    readiness.add(obstacle.clone());
    let readiness = readiness.clone();
    move || readiness.remove(&obstacle)
}
