//! The `snapshot` commands.

use clap::Subcommand;

use super::{snapshot_show, transfer};

#[derive(Subcommand)]
pub enum Command {
    /// List the CQs in a snapshot, and say how to fix those with 30-day months
    Show(snapshot_show::Args),
    /// Write the shim's CQs and their progress to a file
    Export(transfer::Export),
    /// Add the CQs in a file to a running shim: all of them, or none
    Import(transfer::Import),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show(args) => snapshot_show::run(args),
        Command::Export(args) => transfer::export(args),
        Command::Import(args) => transfer::import(args),
    }
}
