//! `apply` and `dump`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::output::{self, one_line};
use super::statement_files::{find_files, read_file};
use crate::admin::apply::{Action, SqlPort, Step, Wanted, check_files, plan};
use crate::calendar::Zone;
use crate::iotdb::Login;
use crate::sql::{IfExists, Statement, quote_id, read_statements};
use crate::wire::{Endpoint, Protocol};

/// The exit status of a dry run that would change something.
const DIFFERS: u8 = 3;

#[derive(clap::Args)]
pub struct Connection {
    /// A shim's SQL port
    #[arg(long, value_name = "HOST:PORT")]
    connect: Endpoint,

    /// The IoTDB user, who becomes the owner of the CQs that are created or replaced
    #[arg(long, value_name = "U")]
    user: String,

    /// A file whose first line is the password [default: ask, or read a line of standard input]
    #[arg(long, value_name = "F")]
    password_file: Option<PathBuf>,

    /// For a cluster with dn_rpc_thrift_compression_enable=true
    #[arg(long)]
    compact: bool,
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

    /// Drop the CQs that are in none of the files
    #[arg(long)]
    prune: bool,
}

impl Connection {
    fn password(&self) -> anyhow::Result<String> {
        let text = match &self.password_file {
            Some(path) => read_file(path)?,
            None if io::stdin().is_terminal() => {
                eprint!("Password for {}: ", one_line(&self.user));
                console::Term::stderr().read_secure_line()?
            }
            None => io::stdin().lines().next().transpose()?.unwrap_or_default(),
        };
        let password = text.lines().next().unwrap_or_default();
        ensure!(
            !password.is_empty(),
            "the password is empty; give it with --password-file"
        );
        Ok(password.to_owned())
    }

    async fn open(&self) -> anyhow::Result<SqlPort> {
        let login = Login {
            user: self.user.clone(),
            password: self.password()?,
            zone: Zone::utc().id().to_owned(),
            protocol: if self.compact {
                Protocol::Compact
            } else {
                Protocol::Binary
            },
        };
        let port = SqlPort::connect(&self.connect, &login).await;
        port.with_context(|| format!("can't log in at {}", self.connect))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn apply(args: Apply) -> anyhow::Result<ExitCode> {
    let wanted = read_wanted(&args)?;
    check_files(&wanted)?;
    let mut port = args.connection.open().await?;
    let steps = plan(&wanted, &port.list().await?, args.prune)?;
    for step in &steps {
        port.check(step).await.context("nothing was changed")?;
    }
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
    output::line(format_args!("Made {} change(s).", changes.len()))?;
    Ok(ExitCode::SUCCESS)
}

fn read_wanted(args: &Apply) -> anyhow::Result<Vec<Wanted>> {
    let zone = (args.zone.as_deref().map(Zone::load_typed)).transpose()?;
    let mut wanted = Vec::new();
    for path in &args.paths {
        for file in find_files(path)? {
            let name = file.display().to_string();
            let statements = read_statements(&read_file(&file)?).context(name.clone())?;
            let zone = zone.as_ref().map(Zone::id);
            wanted.extend(
                statements
                    .into_iter()
                    .map(|one| Wanted::new(&name, one, zone)),
            );
        }
    }
    // With --prune, a wrong path would drop every CQ.
    ensure!(
        !wanted.is_empty(),
        "there is no CREATE CQ statement in any .sql file there"
    );
    Ok(wanted)
}

fn print_plan(steps: &[Step<'_>]) -> anyhow::Result<()> {
    let mut counts = [0; 4];
    for step in steps {
        let (place, verb, details) = match &step.action {
            Action::Create => (0, "create", &[][..]),
            Action::Replace(differences) => (1, "replace", &differences[..]),
            Action::Keep => (2, "unchanged", &[][..]),
            Action::Drop => (3, "drop", &[][..]),
        };
        counts[place] += 1;
        output::line(format_args!("{verb:<10} {}", one_line(&quote_id(&step.id))))?;
        for detail in details {
            output::line(format_args!("{:<12} {}", "", one_line(detail)))?;
        }
    }
    let [create, replace, unchanged, drop] = counts;
    output::line(format_args!(
        "\n{create} to create, {replace} to replace, {unchanged} unchanged, {drop} to drop."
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
