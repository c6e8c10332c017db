//! Who the peer shims are, the gate, and who leads.

mod greeting;
mod memory;
mod peers;
mod view;

pub use self::memory::catalog_was_in_use;
pub use self::peers::Peers;
pub use self::view::{Gate, Mode, Presence, View};
