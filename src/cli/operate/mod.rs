//! The commands that show and steer a running shim's CQs.

mod backfill;
mod changes;
mod changes_csv;
mod close;
mod revision;
mod show;
mod steer;
mod verify;
mod wait;

use std::path::PathBuf;

pub use self::backfill::{Backfill, Undo, backfill, undo};
pub use self::changes::{Changes, TrimChanges, changes, trim_changes};
pub use self::close::{Close, Reopen, close, reopen};
pub use self::show::{History, List, history, list};
pub use self::steer::{Acknowledge, Resume, Set, acknowledge, pause, resume, set};
pub use self::verify::{Verify, verify};
pub use self::wait::{Wait, wait};
use crate::admin::{Client, ClientError};

/// Finds a running shim.
#[derive(clap::Args)]
pub struct Shim {
    /// The shim's data directory
    #[arg(long, env = "CQ_SHIM_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
}

impl Shim {
    pub fn client(&self) -> Result<Client, ClientError> {
        Client::open(&self.data_dir)
    }
}

#[derive(clap::Args)]
pub struct Listing {
    #[command(flatten)]
    pub shim: Shim,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct OneCq {
    /// The CQ's id, without back quotes
    id: String,

    #[command(flatten)]
    shim: Shim,
}
