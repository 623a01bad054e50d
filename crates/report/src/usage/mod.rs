//! From the history to what each workload held and used, minute by minute.
//!
//! ```text
//! piece ─┬─► devices ◄─ owners ◄─ pod_names
//!        └─► servers ──┴─► ledger
//! ```

mod devices;
mod ledger;
mod minute;
mod owners;
mod pod_names;
mod servers;
mod tick;

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_core::parse::stored::Utilization;

use self::devices::Devices;
pub use self::ledger::{Account, Curve, HeldMinute, Hours, Ledger};
pub use self::minute::Minute;
pub use self::owners::{Owners, Workload};
use crate::history::{HOUR, Period, Piece, Pieces, Store, StoreError};

const LONGEST_PIECE: i64 = 6 * HOUR;

/// Reads the history into a ledger.
pub struct Reader<'a> {
    pieces: Pieces<'a>,
    devices: Devices,
    pub owners: Owners<'a>,
    pub ledger: Ledger,
}

/// One piece's minutes, for each workload that held a GPU in it.
pub type Minutes = BTreeMap<Workload, Vec<Minute>>;

impl<'a> Reader<'a> {
    /// `names` are all that the store has. Gives `None` if none is of use.
    pub fn new(store: &'a Store, names: &BTreeSet<String>, period: Period) -> Option<Self> {
        let of_gpus = names.iter().filter(|name| Utilization::is_name(name));
        let of_servers = servers::NAMES.into_iter().filter(|name| names.contains(*name));
        let selectors: Vec<String> = (of_gpus.map(|name| store.selector(name, "", true)))
            .chain(of_servers.map(|name| store.selector(name, "", false)))
            .collect();
        (!selectors.is_empty()).then(|| Self {
            pieces: Pieces::new(store, selectors, period, LONGEST_PIECE),
            devices: Devices::default(),
            owners: Owners::new(store, names, period),
            ledger: Ledger::new(period),
        })
    }

    /// Enters the next piece into the ledger, and gives it too.
    pub async fn next(&mut self) -> Result<Option<(Period, Minutes)>, StoreError> {
        let Some(Piece { period, series }) = self.pieces.next().await? else { return Ok(None) };
        let of_devices = self.devices.identify(&series);
        self.owners.look_up(of_devices.iter().filter_map(|(about, _)| about.pod.as_ref())).await?;
        let mut shares = self.devices.share_out(period, of_devices, &mut self.owners);
        servers::fill_in(period, &series, &mut shares);
        self.ledger.enter(period, &shares);
        Ok(Some((period, shares.workloads)))
    }
}
