//! From the history to what each workload held and used, minute by minute.
//!
//! ```text
//! reading ─► piece ─┬─► devices ◄─ owners, starts ◄─ pod_names, state
//!                   └─► servers ──┴─► ledger
//! ```

mod devices;
mod ledger;
mod minute;
mod owners;
mod packing;
mod pod_names;
mod reading;
mod servers;
mod starts;
mod state;
mod tick;

use std::collections::{BTreeMap, BTreeSet};

use gpuscale_promapi::Refusal;

use self::devices::Devices;
pub use self::ledger::{Account, Curve, HeldMinute, Hours, Ledger};
pub use self::minute::Minute;
pub use self::owners::{Owners, Workload};
pub use self::packing::Packable;
pub use self::reading::Reading;
pub use self::starts::Starts;
use self::state::State;
use crate::history::{Fetch, HOUR, Period, Piece, Pieces, Store};
use crate::prices::Prices;

const LONGEST_PIECE: i64 = 6 * HOUR;

/// Reads the history into a ledger.
pub struct Reader<'a> {
    pieces: Pieces<'a>,
    devices: Devices<'a>,
    pub owners: Owners<'a>,
    pub starts: Starts<'a>,
    pub ledger: Ledger,
}

/// One piece's minutes, for each workload that held a GPU in it.
pub type Minutes = BTreeMap<Workload, Vec<Minute>>;

impl<'a> Reader<'a> {
    /// `names` are all that the store has.
    pub fn new(
        store: &'a Store,
        names: &'a BTreeSet<String>,
        reading: &'a Reading<'a>,
        period: Period,
        prices: &'a Prices,
    ) -> Self {
        let fetch: Fetch<'a> = Box::new(move |times| Box::pin(reading.fetch(times)));
        let state = State { store, names };
        Self {
            pieces: Pieces::new(fetch, period, LONGEST_PIECE),
            devices: Devices::new(prices),
            owners: Owners::new(state, period),
            starts: Starts::new(state),
            ledger: Ledger::new(period),
        }
    }

    /// Enters the next piece into the ledger, and gives it too.
    pub async fn next(&mut self) -> Result<Option<(Period, Minutes)>, Refusal> {
        let Some(Piece { period, series }) = self.pieces.next().await? else { return Ok(None) };
        let of_devices = self.devices.identify(&series);
        let pods = of_devices.iter().filter_map(|(about, _)| about.pod.as_ref());
        let new = self.owners.look_up(pods, period).await;
        self.starts.look_up(&new, &self.owners, period).await;
        let mut shares = self.devices.share_out(period, of_devices, &mut self.owners);
        servers::fill_in(period, &series, self.devices.common_price(), &mut shares);
        self.ledger.enter(period, &shares);
        Ok(Some((period, shares.workloads)))
    }

    /// Of the GPUs that it has read.
    pub fn models(&self) -> &BTreeSet<Option<String>> {
        &self.devices.models
    }
}
