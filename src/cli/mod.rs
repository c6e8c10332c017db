//! Arguments and output.

mod access;
mod apply;
mod demo;
mod doctor;
mod explain;
mod explain_clashes;
mod explain_dependencies;
mod generate;
mod install;
mod log;
mod operate;
mod output;
mod rehearse;
mod serve;
mod snapshot;
mod snapshot_file;
mod snapshot_show;
mod statement_files;
mod transfer;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs Apache IoTDB continuous queries by the real calendar, on an unmodified cluster.
#[derive(Parser)]
#[command(name = "cq-shim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a real IoTDB, run monthly and daily CQs on it through the shim, and check their rows
    Demo(demo::Args),
    /// Show a statement's next runs, windows and buckets, with no server
    Explain(explain::Args),
    /// Make a cluster's CQs equal to those in .sql files
    Apply(apply::Apply),
    /// Print a cluster's CQs as a file for `apply`
    Dump(apply::Connection),
    /// Stand in front of a ConfigNode and run its cluster's CQs
    Serve(Box<serve::Args>),
    /// Check a running shim and its cluster
    Doctor(operate::Listing),
    /// List the shim's CQs and how they are doing
    List(operate::List),
    /// Show a CQ's latest runs
    History(operate::History),
    /// Stop running a CQ until it is resumed
    Pause(operate::OneCq),
    /// Run a paused CQ again, or move its next run
    Resume(operate::Resume),
    /// Run a CQ's windows of the past
    Backfill(operate::Backfill),
    /// Compare the stored rows with what the CQs' queries give now, and repair them
    Verify(operate::Verify),
    /// Wait until a CQ's periods are final
    Wait(operate::Wait),
    /// Verify a CQ's periods, and keep their rows as they are from now on
    Close(operate::Close),
    /// Let closed periods change again
    Reopen(operate::Reopen),
    /// List the changes to a CQ's stored figures, with their old values
    Changes(operate::Changes),
    /// Put back the figures that a revision has changed or deleted
    Undo(operate::Undo),
    /// Remove old entries from the change log
    TrimChanges(operate::TrimChanges),
    /// Have a CQ wait for others or for late points, keep its open window up to date, repair itself or close its periods
    Set(operate::Set),
    /// Accept a CQ's missing or doubted rows as they are, so that it is ok again and others stop waiting for them
    Acknowledge(operate::Acknowledge),
    /// Take over the CQs that the ConfigNode runs
    Adopt(transfer::Adopt),
    /// Give the shim's fixed CQs to the ConfigNode
    Handback(transfer::Selection),
    /// Move a stopped ConfigNode to another port, so that the shim can listen on its registered one
    Install(install::InstallArgs),
    /// Move a stopped ConfigNode back to its registered port
    Uninstall(install::Target),
    /// Try the upgrade, its failures and the roll-back on a temporary cluster of three ConfigNodes
    Rehearse(rehearse::Args),
    /// Read and write files of CQs
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Write shell completions or man pages
    #[command(subcommand)]
    Generate(generate::Command),
}

/// The `cq-shim` program. Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 differs.
pub fn main() -> ExitCode {
    match run() {
        Ok(status) => status,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<ExitCode> {
    match Cli::parse().command {
        Command::Apply(args) => return apply::apply(args),
        Command::Dump(args) => apply::dump(args),
        Command::Demo(args) => demo::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Serve(args) => serve::run(*args),
        Command::Doctor(args) => doctor::run(args),
        Command::List(args) => operate::list(args),
        Command::Pause(cq) => operate::pause(cq),
        Command::History(args) => operate::history(args),
        Command::Set(args) => operate::set(args),
        Command::Acknowledge(args) => operate::acknowledge(args),
        Command::Resume(cq) => operate::resume(cq),
        Command::Backfill(args) => operate::backfill(args),
        Command::Verify(args) => operate::verify(args),
        Command::Wait(args) => operate::wait(args),
        Command::Close(args) => operate::close(args),
        Command::Reopen(args) => operate::reopen(args),
        Command::Changes(args) => operate::changes(args),
        Command::TrimChanges(args) => operate::trim_changes(args),
        Command::Undo(args) => operate::undo(args),
        Command::Adopt(args) => transfer::adopt(args),
        Command::Handback(args) => transfer::handback(args),
        Command::Install(args) => install::install(args),
        Command::Uninstall(args) => install::uninstall(args),
        Command::Rehearse(args) => rehearse::run(args),
        Command::Snapshot(command) => snapshot::run(command),
        Command::Generate(command) => generate::run(command),
    }?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// A variable outlives the command that it was meant for.
    #[test]
    fn only_settings_come_from_the_environment() {
        const SETTINGS: [&str; 4] = ["data-dir", "min-every", "precision", "zone"];
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let name = command.get_name();
            for argument in command.get_arguments() {
                let flag = argument.get_long().unwrap_or_default();
                let is_setting = name == "serve" || SETTINGS.contains(&flag);
                assert_eq!(argument.get_env().is_some(), is_setting, "{name} --{flag}");
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
