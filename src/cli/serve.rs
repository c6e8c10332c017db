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
use crate::server::{self, Addresses, Config, Upstream};
use crate::store::EtcdOptions;
use crate::wire::{Endpoint, Identity, LegacyCalendar, Trust};

#[derive(clap::Args)]
pub struct Args {
    /// Run as an ordinary client of these SQL ports: of DataNodes, or of a load balancer
    #[arg(
        long,
        env = "CQ_SHIM_CONNECT",
        value_name = "ADDR,…",
        value_delimiter = ','
    )]
    #[arg(requires = "iotdb_user", conflicts_with_all = ["upstream", "intercept", "owner", "manage", "legacy_calendar"])]
    connect: Vec<Endpoint>,

    /// Stand in front of the ConfigNode that really listens here; with --intercept, that is its registered endpoint
    #[arg(
        long,
        env = "CQ_SHIM_UPSTREAM",
        value_name = "ADDR",
        requires = "listen",
        required_unless_present = "connect"
    )]
    upstream: Option<Endpoint>,

    /// Where DataNodes reach the shim: the ConfigNode's registered endpoint, or with --intercept any free loopback port. With --connect and --etcd, where other shims reach it
    #[arg(long, env = "CQ_SHIM_LISTEN", value_name = "ADDR")]
    listen: Option<Endpoint>,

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

    /// The certificates, in PEM, with which the SQL port takes only TLS; its own comes first
    #[arg(long, env = "CQ_SHIM_SQL_CERT", value_name = "F", requires_all = ["sql_key", "sql_listen"])]
    sql_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, env = "CQ_SHIM_SQL_KEY", value_name = "F", requires = "sql_cert")]
    sql_key: Option<PathBuf>,

    /// For DataNodes with enable_thrift_ssl: their authority's certificate or their own, in PEM
    #[arg(long, env = "CQ_SHIM_IOTDB_CA", value_name = "F")]
    iotdb_ca: Option<PathBuf>,

    /// The shim's own IoTDB user: for --connect, `verify`, `recheck` and targets by name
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

    /// With a login: how many months of each calendar CQ to watch for late data; 0 for none
    #[arg(
        long,
        env = "CQ_SHIM_WATCH_MONTHS",
        value_name = "N",
        default_value_t = 13
    )]
    #[arg(value_parser = clap::value_parser!(u8).range(..=120))]
    watch_months: u8,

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
    let upstream = match args.upstream {
        Some(endpoint) => Upstream::ConfigNode {
            endpoint,
            intercept: args.intercept,
        },
        None if args.listen.is_some() == args.etcd.is_set() => Upstream::SqlPorts(args.connect),
        None => anyhow::bail!(
            "with --connect, --etcd and --listen go together: --listen is where other shims reach \
             this one, and --sql-listen is for clients"
        ),
    };
    let identity = args
        .sql_cert
        .zip(args.sql_key)
        .map(|(chain, key)| Identity::load(&chain, &key));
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
            upstream,
            sql_listen: args.sql_listen,
            sql_allow_remote: args.sql_allow_remote,
            admin: args.admin,
        },
        data_dir: args.data_dir,
        mode,
        etcd: args.etcd,
        login: args.iotdb_user.zip(args.iotdb_password_file),
        trust: args.iotdb_ca.as_deref().map(Trust::load).transpose()?,
        identity: identity.transpose()?,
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
            watch_months: args.watch_months,
        },
    })?)
}

pub(super) fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_fixed_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be above 0");
    Ok(duration)
}
