//! `install` and `uninstall`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;

use super::output;
use crate::admin::{Client, ClientError};
use crate::deploy::{Installation, PortMove, Service};
use crate::{leader, store};

const SERVICE_ADVICE: &str = "\
# or save this output as /etc/systemd/system/cq-shim.service and enable it.
# So that a restart fails no statement, also save the unit that `install --socket` prints.";
const SOCKET_ADVICE: &str = "\
# or save this output as /etc/systemd/system/cq-shim.socket and enable cq-shim.service.";

#[derive(Args)]
pub struct Target {
    /// The ConfigNode's home: the folder that holds conf/
    home: PathBuf,

    /// The shim's data directory [default: the one given to the last install]
    #[arg(long, env = "CQ_SHIM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct InstallArgs {
    #[command(flatten)]
    target: Target,

    /// The ConfigNode's new port [default: the registered port plus one]
    #[arg(long, value_name = "PORT")]
    to_port: Option<u16>,

    /// Print the socket unit, which holds the port while the shim restarts, and not the service
    #[arg(long)]
    socket: bool,
}

/// Standard output is a unit file, with the rest in its comments.
pub fn install(args: InstallArgs) -> anyhow::Result<()> {
    let target = args.target;
    let installation = Installation::open(&target.home)?;
    let data_dir = target.data_dir.as_deref().or(installation.data_dir());
    let data_dir = data_dir.context("say with --data-dir where the shim is to keep its CQs")?;
    let data_dir = std::path::absolute(data_dir)?;
    let port = args.to_port.unwrap_or_else(|| installation.default_port());
    let port_move = installation.plan_install(port)?;
    let service = Service {
        program: one_line(&std::env::current_exe()?)?,
        listen: installation.registered(),
        upstream: installation.endpoint(port),
        data_dir: one_line(&data_dir)?,
        user_id: match data_dir.metadata() {
            Ok(existing) => existing.uid(),
            Err(_) => rustix::process::geteuid().as_raw(),
        },
    };
    let (advice, unit) = if args.socket {
        let unit = service.socket_unit();
        let unit = unit.with_context(|| format!("systemd can't listen on {}", service.listen))?;
        (SOCKET_ADVICE, unit)
    } else {
        (SERVICE_ADVICE, service.service_unit())
    };
    if !target.dry_run {
        installation.install(&port_move, &data_dir)?;
    }
    for line in describe(&port_move, target.dry_run) {
        output::line(format_args!("# {line}"))?;
    }
    output::line(format_args!(
        "#\n\
         # The cluster reaches this ConfigNode only through the shim. Start that first:\n\
         #   {}\n\
         {advice}\n\
         \n\
         {unit}",
        service.shell_line(),
    ))
}

pub fn uninstall(target: Target) -> anyhow::Result<()> {
    let installation = Installation::open(&target.home)?;
    let port_move = installation.plan_uninstall()?;
    if !port_move.is_done() {
        ensure_no_cqs(target.data_dir.as_deref(), installation.data_dir())?;
    }
    if !target.dry_run {
        installation.uninstall(&port_move)?;
    }
    for line in describe(&port_move, target.dry_run) {
        output::line(line)?;
    }
    if !target.dry_run && !port_move.is_done() {
        let registered = installation.registered();
        output::line(format_args!(
            "Stop and disable the shim, remove its cq-shim.socket, then start the ConfigNode: it \
             needs {registered} again."
        ))?;
    }
    Ok(())
}

/// Looks in both directories, so that a mistaken `--data-dir` can't hide the CQs.
fn ensure_no_cqs(given: Option<&Path>, remembered: Option<&Path>) -> anyhow::Result<()> {
    match (given, remembered) {
        (None, None) => bail!("name the shim's data directory with --data-dir"),
        (Some(given), _) if Some(given) != remembered => {
            ensure!(given.is_dir(), "the data directory {given:?} doesn't exist");
        }
        _ => {}
    }
    for data_dir in given.into_iter().chain(remembered) {
        let count = cq_count(data_dir)
            .with_context(|| format!("can't tell whether the shim in {data_dir:?} owns any CQ"))?;
        let owned = match count {
            Some(0) => continue,
            Some(count) => format!("{count} CQ(s)"),
            None if leader::catalog_was_in_use(data_dir) => "CQs".to_owned(),
            None => continue,
        };
        bail!(
            "the shim in {data_dir:?} still owns {owned}, which would stop running: with the \
             ConfigNode and the shim up, run `cq-shim handback`, and drop those that can't go back"
        );
    }
    Ok(())
}

/// `None` if the catalog is in etcd or with the owner, and no leader can be asked.
fn cq_count(data_dir: &Path) -> anyhow::Result<Option<u64>> {
    let told = match Client::open(data_dir).and_then(|client| client.status()) {
        Err(ClientError::NotRunning(_)) => None,
        status => status?.cq_count,
    };
    if told.is_some() {
        return Ok(told);
    }
    Ok(store::read_offline(data_dir)?
        .map(|(_, held)| (held.entries.len() + held.damaged.len()) as u64))
}

fn describe(port_move: &PortMove, dry_run: bool) -> Vec<String> {
    if port_move.is_done() {
        return vec!["The ConfigNode's files need no change.".to_owned()];
    }
    let verb = if dry_run { "Would set" } else { "Set" };
    let mut lines: Vec<_> = port_move
        .changes()
        .map(|(path, setting)| format!("{verb} {setting} in {path:?}"))
        .collect();
    if !dry_run {
        lines.push("Each file's former contents are beside it, in NAME.cq-shim.bak.".to_owned());
    } else if let Err(obstacle) = port_move.ensure_possible() {
        lines.push(format!("Not yet: {}.", obstacle.to_string().escape_debug()));
    }
    lines
}

fn one_line(path: &Path) -> anyhow::Result<String> {
    let text = path
        .to_str()
        .filter(|text| !text.contains(char::is_control));
    let text = text.with_context(|| format!("{path:?} can't be written in a unit file"))?;
    Ok(text.to_owned())
}
