//! `apply` and `dump`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::access::Access;
use super::output::{self, one_line};
use super::statement_files::{find_files, read_file};
use crate::admin::apply::{Action, Files, Mistake, SqlPort, Step};
use crate::calendar::Zone;
use crate::sql::{IfExists, Statement, quote_id};
use crate::wire::Endpoint;

/// The exit status of a dry run that would change something.
const DIFFERS: u8 = 3;
/// With --prune, a wrong path would drop every CQ.
const NO_STATEMENT: &str = "there is no CREATE CQ statement in any .sql file there";

#[derive(clap::Args)]
pub struct Connection {
    /// A shim's SQL port
    #[arg(long, value_name = "HOST:PORT")]
    connect: Endpoint,

    /// The IoTDB user, who becomes the owner of the CQs that are created or replaced
    #[arg(long, value_name = "U")]
    user: String,

    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Apply {
    /// Files of CREATE CQ statements, or folders with .sql files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    connection: Connection,

    /// The time zone of the CQs whose statement names none
    #[arg(
        long,
        env = "CQ_SHIM_ZONE",
        value_name = "Z",
        allow_hyphen_values = true
    )]
    zone: Option<String>,

    /// Print the plan and change nothing. The exit status is 3 if anything differs
    #[arg(long)]
    dry_run: bool,

    /// Drop the CQs that are in none of the files, or rename those that are there under another id
    #[arg(long)]
    prune: bool,
}

impl Connection {
    async fn open(&self) -> anyhow::Result<SqlPort> {
        let login = self.access.login(&self.user)?;
        let port = SqlPort::connect(&self.connect, &login).await;
        port.with_context(|| format!("can't log in at {}", self.connect))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn apply(args: Apply) -> anyhow::Result<ExitCode> {
    let files = read_files(&args)?;
    let listed = async {
        ensure!(files.has_statements(), "{NO_STATEMENT}");
        let mut port = args.connection.open().await?;
        Ok((port.list().await?, port))
    };
    let (running, mut port) = match listed.await {
        Err(_) if !files.mistakes.is_empty() => return Err(refuse(&files.mistakes)),
        listed => listed?,
    };
    let planned = port.plan(&files, &running, args.prune).await;
    let steps = (planned.context("nothing was changed")?).map_err(|mistakes| refuse(&mistakes))?;
    // A reader that has left must not pass for success.
    print_plan(&steps).map_err(|error| anyhow::anyhow!("nothing was changed: {error}"))?;
    let changes = Vec::from_iter(steps.iter().filter(|step| step.action != Action::Keep));
    if args.dry_run || changes.is_empty() {
        return Ok(ExitCode::from(if changes.is_empty() { 0 } else { DIFFERS }));
    }
    for (done, step) in changes.iter().enumerate() {
        let total = changes.len();
        let stopped = || format!("stopped after {done} of {total} changes; run it again to go on");
        port.carry_out(step).await.with_context(stopped)?;
    }
    let made = changes.iter().filter(|step| step.action != Action::Loosen);
    output::line(format_args!("Made {} change(s).", made.count()))?;
    Ok(ExitCode::SUCCESS)
}

fn read_files(args: &Apply) -> anyhow::Result<Files> {
    let zone = (args.zone.as_deref().map(Zone::load_typed)).transpose()?;
    let (zone, mut files) = (zone.as_ref().map(Zone::id), Files::default());
    for path in &args.paths {
        for file in find_files(path)? {
            match read_file(&file) {
                Ok(text) => files.add(&file.display().to_string(), &text, zone),
                Err(error) => files.add_unread(format!("{error:#}")),
            }
        }
    }
    files.check_cycles();
    files.mistakes.sort();
    Ok(files)
}

fn refuse(mistakes: &[Mistake]) -> anyhow::Error {
    for mistake in mistakes {
        eprintln!("error: {}", output::printable(&mistake.to_string()));
    }
    anyhow::anyhow!(
        "nothing was changed, because of {} mistake(s)",
        mistakes.len()
    )
}

fn print_plan(steps: &[Step<'_>]) -> anyhow::Result<()> {
    let mut counts = [0; 6];
    for step in steps {
        let (place, verb, details) = match &step.action {
            Action::Create => (0, "create", Vec::new()),
            Action::Replace(differences) => (1, "replace", differences.clone()),
            Action::Keep if step.stop.is_none() => (2, "unchanged", Vec::new()),
            Action::Drop => (3, "drop", Vec::new()),
            Action::Rename(old) => (4, "rename", vec![format!("id: {old} -> {}", step.id)]),
            Action::Keep => (5, "stop", Vec::new()),
            Action::Loosen => continue,
        };
        counts[place] += 1;
        output::line(format_args!("{verb:<10} {}", one_line(&quote_id(&step.id))))?;
        for detail in details.iter().chain(&step.stop) {
            output::line(format_args!("{:<12} {}", "", one_line(detail)))?;
        }
    }
    let [create, replace, unchanged, drop, rename, stop] = counts;
    let rare = [(rename, "to rename"), (stop, "to stop")].into_iter();
    let rare = rare.filter(|(count, _)| *count > 0);
    let rare = String::from_iter(rare.map(|(count, what)| format!(", {count} {what}")));
    output::line(format_args!(
        "\n{create} to create, {replace} to replace, {unchanged} unchanged, {drop} to drop{rare}."
    ))
}

#[tokio::main(flavor = "current_thread")]
pub async fn dump(connection: Connection) -> anyhow::Result<()> {
    let running = connection.open().await?.list().await?;
    let damaged = running.iter().find(|cq| cq.definition.is_empty());
    // `apply --prune` would drop a CQ that the file lacks.
    if let Some(cq) = damaged {
        anyhow::bail!("CQ {} is damaged; drop it first", quote_id(&cq.id));
    }
    for cq in running {
        let note = match cq.is_stock {
            true => "-- The ConfigNode runs this CQ, and doesn't tell its zone.\n",
            false => "",
        };
        let statement = match Statement::read_stock(&cq.definition) {
            Ok(statement) => statement.rewritten(IfExists::Refuse, statement.options()),
            Err(_) => cq.definition.trim_end().trim_end_matches(';').to_owned(),
        };
        output::verbatim(&format!("{note}{statement};\n"))?;
    }
    Ok(())
}
