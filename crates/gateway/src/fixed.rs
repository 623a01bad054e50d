//! Backends that are given by their addresses, with no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::bail;

use crate::directory::Directory;
use crate::models::Claim;
use crate::pool::Orders;
use crate::upstream::Backend;
use crate::workload::Sight;

/// In place of a model's name, on the page.
const ANY_MODEL: &str = "*";

#[derive(Clone)]
pub struct FixedBackend {
    /// With none, it takes the requests that name no other backend's.
    pub model: Option<String>,
    pub address: SocketAddr,
}

impl FromStr for FixedBackend {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (model, address) = text.rsplit_once('=').unwrap_or((ANY_MODEL, text));
        let address = address.parse().ok().filter(|_| (1..=253).contains(&model.len()));
        let address = address.ok_or("expected IP:PORT or MODEL=IP:PORT")?;
        Ok(Self { model: (model != ANY_MODEL).then(|| model.to_owned()), address })
    }
}

/// Models that have the same backends are one workload, and so share those backends' slots.
pub fn add_all(
    directory: &Directory,
    backends: &[FixedBackend],
    concurrency: Option<u32>,
) -> anyhow::Result<()> {
    let mut by_model: BTreeMap<Option<&String>, BTreeSet<SocketAddr>> = BTreeMap::new();
    for backend in backends {
        by_model.entry(backend.model.as_ref()).or_default().insert(backend.address);
    }
    let mut claims: BTreeMap<BTreeSet<SocketAddr>, Claim> = BTreeMap::new();
    for (model, addresses) in by_model {
        let claim = claims.entry(addresses).or_default();
        claim.names.extend(model.cloned());
        claim.takes_any |= model.is_none();
    }
    let mut seen = BTreeSet::new();
    if let Some(twice) =
        claims.keys().flatten().find(|it| concurrency.is_some() && !seen.insert(*it))
    {
        bail!(
            "with --concurrency, models that share the backend {twice} must share all their backends"
        );
    }
    for (addresses, claim) in claims {
        let workload = directory.add(claim.names.first().map_or(ANY_MODEL, String::as_str));
        directory.set_claim(&workload.name, claim);
        *workload.sight.lock() = Sight::Listed;
        let orders = Orders { limit: concurrency, ..Orders::default() };
        workload.board.edit(|pool, now| pool.set_orders(now, &orders));
        for address in addresses {
            let backend = Arc::new(Backend::new(address.to_string().into(), [Some(address)]));
            workload.board.add_backend(&backend);
            workload.board.set_fit(&backend, true);
        }
    }
    Ok(())
}
