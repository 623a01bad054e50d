//! The world's clock.

pub const SECOND: u64 = 1000;
/// When a world begins, in milliseconds since the epoch, unless its template says otherwise.
pub const USUAL_BEGINNING: i64 = 1_790_000_000_000;

/// In such a world.
pub fn wall(time: u64) -> i64 {
    USUAL_BEGINNING + time as i64
}

/// How long things take between the parts. Each is rounded up to a tick.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A second is a whole number of them, or it a whole number of seconds.
    pub tick: u64,
    /// How far into each second the server reads the pages, and the controller steps.
    pub reads_at: u64,
    pub steps_at: u64,
    /// From a step until its write to `/scale` lands.
    pub write_takes: u64,
    /// How far each gateway pod's watches are behind.
    pub gateway_lags: [u64; 2],
    /// A client whose request has not begun by then gives up.
    pub patience: Option<u64>,
}

impl Timing {
    pub const PROMPT: Self = Self {
        tick: SECOND,
        reads_at: 0,
        steps_at: 0,
        write_takes: 0,
        gateway_lags: [0; 2],
        patience: None,
    };
}
