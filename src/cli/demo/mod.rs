//! `demo`: monthly CQs on a real, unmodified IoTDB, checked against plain day counting.

mod expected;
mod report;

use std::env;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use self::expected::{DAY_MS, HOUR_MS, Meter, ZONE, month_before, months_of_2024, year_2024};
use super::output;
use crate::admin::Contact;
use crate::calendar::{Precision, Timestamp, Zone};
use crate::lab::{Cluster, ClusterOptions, Login, Row, Session, Shim, ShimOptions, Value, poll};
use crate::wire::Endpoint;

const STEPS: usize = 5;
/// How far ahead the live CQ's BOUNDARY lies. The longer ones are for a machine so busy that the
/// statement arrives after it.
const LIVE_LEADS_MS: [i64; 3] = [3_000, 10_000, 60_000];
const LIVE_WAIT_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Leave IoTDB and the shim running until Ctrl-C, and print how to connect
    #[arg(long)]
    keep: bool,
}

/// A CQ that writes a meter's highest and lowest reading, and the windows that it must have run.
struct Example<'a> {
    title: &'static str,
    id: &'static str,
    resample: String,
    /// It writes to `{target}_max` and `{target}_min`.
    target: &'static str,
    meter: &'a Meter,
    windows: Vec<Range<i64>>,
}

impl Example<'_> {
    fn statement(&self) -> String {
        let Self {
            id,
            resample,
            target,
            meter: Meter { device, .. },
            ..
        } = self;
        format!(
            "CREATE CONTINUOUS QUERY {id}\n\
             RESAMPLE {resample}\n\
             BEGIN\n  \
               SELECT max_value(s), min_value(s)\n  \
               INTO {device}({target}_max, {target}_min)\n  \
               FROM {device}\n  \
               GROUP BY(1mo)\n\
             END"
        )
    }

    fn create(&self, session: &mut Session) -> anyhow::Result<()> {
        session
            .execute(&self.statement())
            .with_context(|| format!("can't create {}", self.id))?;
        Ok(())
    }

    fn rows(&self, session: &mut Session) -> anyhow::Result<Vec<Row>> {
        let Self {
            target,
            meter: Meter { device, .. },
            ..
        } = self;
        Ok(session.execute(&format!("SELECT {target}_max, {target}_min FROM {device}"))?)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let zone = Zone::load(ZONE)?;
    let binary = env::current_exe().context("can't find this program's own file")?;

    step(1, "Starting a stock IoTDB: one ConfigNode and one DataNode");
    let mut cluster = Cluster::start(&ClusterOptions::default())?;

    step(
        2,
        "Moving the ConfigNode's port, and putting cq-shim on the old one",
    );
    let mut shim = cluster.put_behind_shim(0, ShimOptions::new(binary))?;
    shim.wait_for_open_gate()?;
    let login = cluster.root(ZONE);
    let mut session = Session::open(shim.sql_endpoint(), &login)?;

    step(
        3,
        "Loading hourly readings: all of 2024, and the last five weeks",
    );
    let this_hour = now_ms() / HOUR_MS * HOUR_MS;
    let year = Meter {
        device: "root.db.device",
        period: year_2024(),
    };
    let recent = Meter {
        device: "root.db.recent",
        period: this_hour - 35 * DAY_MS..this_hour + 1,
    };
    for meter in [&year, &recent] {
        session
            .insert(meter.device, meter.readings())
            .context("can't load the readings")?;
    }

    step(
        4,
        "Creating two monthly CQs through the shim's SQL port, and backfilling 2024",
    );
    let mut examples = Vec::from(backfilled_examples(&year));
    let (from, to) = (year.period.start.to_string(), year.period.end.to_string());
    for example in &examples {
        example.create(&mut session)?;
        shim.run(&["backfill", example.id, "--from", &from, "--to", &to])?;
    }

    step(
        5,
        "Creating a third that is due in a few seconds, and waiting for the scheduler",
    );
    examples.push(run_live(&recent, &zone, &mut session)?);

    let differing = check(&examples, &zone, &mut session)?;
    if args.keep {
        keep(&shim, cluster.data_nodes[0].endpoint(), &login)?;
    }
    ensure!(
        differing == 0,
        "{differing} row(s) differ from the expected ones"
    );
    Ok(())
}

fn step(number: usize, text: &str) {
    eprintln!("[{number}/{STEPS}] {text}");
}

fn now_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}

fn backfilled_examples(meter: &Meter) -> [Example<'_>; 2] {
    [
        Example {
            title: "One row for each calendar month. Stock IoTDB counts every month as 30 days.",
            id: "cq_monthly_spread",
            resample: "EVERY 1mo RANGE 1mo".into(),
            target: "monthly",
            meter,
            windows: months_of_2024(1),
        },
        Example {
            title: "Anchored on the 31st: a shorter month ends on its last day, and the 31st returns.",
            id: "cq_month_end",
            resample: "EVERY 1mo BOUNDARY 2024-01-31T00:00:00+08:00".into(),
            target: "month_end",
            meter,
            windows: months_of_2024(31),
        },
    ]
}

/// Returns once the scheduler has written the row, or should have long ago.
fn run_live<'a>(
    meter: &'a Meter,
    zone: &Zone,
    session: &mut Session,
) -> anyhow::Result<Example<'a>> {
    for lead_ms in LIVE_LEADS_MS {
        let due = (now_ms() / 1_000 + 1) * 1_000 + lead_ms;
        let boundary = zone
            .format(Timestamp(due), Precision::Ms)
            .replacen(' ', "T", 1)
            .replace(' ', "");
        let example = Example {
            title: "Run by the scheduler just now, over the month that ended at its BOUNDARY.",
            id: "cq_live",
            resample: format!("EVERY 1mo BOUNDARY {boundary}"),
            target: "live",
            meter,
            windows: vec![month_before(due)],
        };
        example.create(session)?;
        if now_ms() < due {
            let is_whole = |row: &Row| row.values.iter().filter_map(Value::number).count() == 2;
            poll(LIVE_WAIT_LIMIT, || {
                example.rows(session).ok()?.into_iter().find(is_whole)
            });
            return Ok(example);
        }
        session.execute(&format!("DROP CQ {}", example.id))?;
        session.execute(&format!(
            "DELETE FROM {}.{}_*",
            meter.device, example.target
        ))?;
    }
    bail!("this machine is too busy to create a CQ before it is due")
}

/// Prints each CQ and its rows, and returns how many differ.
fn check(examples: &[Example], zone: &Zone, session: &mut Session) -> anyhow::Result<usize> {
    let (mut total, mut differing) = (0, 0);
    for example in examples {
        let comparisons = report::compare(example.meter, &example.windows, &example.rows(session)?);
        let statement = example.statement();
        // The bodies are alike, so only the first is shown.
        let shown = match statement.split_once("BEGIN") {
            Some((head, _)) if total > 0 => format!("{head}BEGIN ... END"),
            _ => statement,
        };
        output::line(format_args!(
            "\n{}\n\n    {}\n",
            example.title,
            shown.replace('\n', "\n    ")
        ))?;
        report::print(&comparisons, zone)?;
        total += comparisons.len();
        differing += comparisons.iter().filter(|row| !row.matches()).count();
    }
    output::line(format_args!(
        "\n{} of {total} rows read back from IoTDB equal the values computed without the shim.\n\
         The readings rise by one each hour, so MAX and MIN mark each window's edges.",
        total - differing
    ))?;
    Ok(differing)
}

/// Prints how to connect, and returns at Ctrl-C or SIGTERM.
fn keep(shim: &Shim, data_node: &Endpoint, login: &Login) -> anyhow::Result<()> {
    let admin = Contact::read(&shim.data_dir())?.admin;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (Endpoint { host, port }, Login { user, password, .. }) = (shim.sql_endpoint(), login);
        output::line(format_args!(
            "\nIoTDB and the shim are still running. Any IoTDB client can connect.\n\n  \
               Status page      http://{admin}/\n  \
               Shim's SQL port  {host}:{port}\n  \
               DataNode's own   {data_node}\n  \
               User             {user}\n  \
               Password         {password}\n\n  \
               start-cli.sh -h {host} -p {port} -u {user} -pw {password}\n  \
               {} list --data-dir {}\n\n\
             Ctrl-C stops them and removes their files.",
            shim.options.binary.display(),
            shim.data_dir().display(),
        ))?;
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}
