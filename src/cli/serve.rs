//! `serve`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::value_parser;
use tracing::Level;

use super::log;
use crate::calendar::parse_fixed_duration;
use crate::engine::Settings;
use crate::leader::Mode;
use crate::proxy::{Manage, Options};
use crate::server::{self, Addresses, Config};
use crate::store::EtcdOptions;
use crate::wire::{Endpoint, LegacyCalendar};

#[derive(clap::Args)]
pub struct Args {
    /// Where DataNodes reach the shim: the ConfigNode's registered endpoint, or with --intercept any free loopback port
    #[arg(long, env = "CQ_SHIM_LISTEN", value_name = "ADDR")]
    listen: Endpoint,

    /// Where the ConfigNode really listens; with --intercept, that is its registered endpoint
    #[arg(long, env = "CQ_SHIM_UPSTREAM", value_name = "ADDR")]
    upstream: Endpoint,

    /// Where the shim keeps its CQs; created if missing
    #[arg(long, env = "CQ_SHIM_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,

    /// The HTTP API, by which the operating commands reach the shim
    #[arg(
        long,
        env = "CQ_SHIM_ADMIN",
        value_name = "ADDR",
        default_value = "127.0.0.1:0"
    )]
    admin: Endpoint,

    /// What to do with a statement whose months a DataNode has turned into 30 days
    #[arg(
        long,
        env = "CQ_SHIM_LEGACY_CALENDAR",
        default_value = "upgrade",
        ignore_case = true
    )]
    legacy_calendar: LegacyCalendar,

    /// Which new CQs the shim runs [default: all, but calendar with --owner]
    #[arg(long, env = "CQ_SHIM_MANAGE", ignore_case = true)]
    manage: Option<Manage>,

    /// A port for SQL clients, which takes the calendar CQs that a DataNode refuses
    #[arg(long, env = "CQ_SHIM_SQL_LISTEN", value_name = "ADDR")]
    sql_listen: Option<Endpoint>,

    /// Allow a --sql-listen address other than loopback
    #[arg(long, env = "CQ_SHIM_SQL_ALLOW_REMOTE", value_parser = FalseyValueParser::new())]
    sql_allow_remote: bool,

    /// An IoTDB user with which the shim reads and deletes rows, for `verify` and `recheck`
    #[arg(
        long,
        env = "CQ_SHIM_IOTDB_USER",
        value_name = "U",
        requires = "iotdb_password_file"
    )]
    iotdb_user: Option<String>,

    /// A file whose first line is that user's password. It is read again at each login
    #[arg(
        long,
        env = "CQ_SHIM_IOTDB_PASSWORD_FILE",
        value_name = "F",
        requires = "iotdb_user"
    )]
    iotdb_password_file: Option<PathBuf>,

    /// Calls at a time on each DataNode
    #[arg(
        long,
        env = "CQ_SHIM_CONCURRENCY",
        value_name = "N",
        default_value_t = 4
    )]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    concurrency: u16,

    /// The least time that a run is allowed
    #[arg(
        long,
        env = "CQ_SHIM_MIN_TIMEOUT",
        value_name = "D",
        default_value = "60s"
    )]
    #[arg(value_parser = positive_duration)]
    min_timeout: Duration,

    /// The shortest EVERY, for statements that no DataNode has checked against its own minimum
    #[arg(
        long,
        env = "CQ_SHIM_MIN_EVERY",
        value_name = "D",
        default_value = "1s"
    )]
    #[arg(value_parser = positive_duration)]
    min_every: Duration,

    /// Take over --upstream with nftables, without restarting the ConfigNode (Linux, CAP_NET_ADMIN)
    #[arg(long, env = "CQ_SHIM_INTERCEPT", value_parser = FalseyValueParser::new())]
    intercept: bool,

    /// With several ConfigNodes: the registered endpoint of the one whose shim keeps and runs the CQs
    #[arg(
        long,
        env = "CQ_SHIM_OWNER",
        value_name = "ADDR",
        conflicts_with = "etcd"
    )]
    owner: Option<Endpoint>,

    /// error, warn, info or debug
    #[arg(
        long,
        env = "CQ_SHIM_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,

    /// Lines of text, or one JSON object a line
    #[arg(
        long,
        env = "CQ_SHIM_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: log::Format,

    #[command(flatten, next_help_heading = "With several ConfigNodes and etcd")]
    etcd: EtcdOptions,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let _flush_on_drop = log::start(args.log_level, args.log_format);
    let (mode, manage) = match args.owner {
        // One disk is no place for CQs that the ConfigNodes would replicate.
        Some(owner) => (Mode::Owner(owner), Manage::Calendar),
        None if args.etcd.is_set() => (Mode::Etcd, Manage::All),
        None => (Mode::Solo, Manage::All),
    };
    Ok(server::run(Config {
        addresses: Addresses {
            listen: args.listen,
            upstream: args.upstream,
            intercept: args.intercept,
            sql_listen: args.sql_listen,
            sql_allow_remote: args.sql_allow_remote,
            admin: args.admin,
        },
        data_dir: args.data_dir,
        mode,
        etcd: args.etcd,
        login: args.iotdb_user.zip(args.iotdb_password_file),
        statements: Options {
            legacy_calendar: args.legacy_calendar,
            manage: args.manage.unwrap_or(manage),
            min_every: args.min_every,
        },
        engine: Settings {
            concurrency: args.concurrency.into(),
            min_timeout: args.min_timeout,
            min_every: args.min_every,
            grace: Settings::GRACE,
        },
    })?)
}

pub(super) fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_fixed_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be above 0");
    Ok(duration)
}
