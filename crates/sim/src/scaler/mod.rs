//! What sets the replicas.

pub mod hpa;
mod knative;
mod leader;
mod node_watch;
mod server;

pub use self::knative::Knative;
pub use self::leader::Leader;
pub use self::server::{Server, Signal};
pub use crate::world::Scaler;
use crate::world::World;

/// It keeps this many replicas.
pub struct Fixed(pub u32);

impl Scaler for Fixed {
    fn act(&mut self, world: &mut World) {
        world.scale(world.kubernetes.within_bounds(self.0), "");
    }
}
