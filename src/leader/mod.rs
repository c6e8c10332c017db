//! Who leads, the gate, and the one way to the engine from any shim.

mod candidate;
mod greeting;
mod memory;
mod peers;
mod status;
mod submit;
mod term;
mod view;

pub use self::memory::catalog_was_in_use;
pub use self::peers::Peers;
pub use self::status::{Front, NodeStatus, Status};
pub use self::term::Leader;
pub use self::view::{Gate, Mode, View};
