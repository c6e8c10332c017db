//! `demo`: monthly and daily CQs on a real, unmodified IoTDB.

use std::env;

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::output;
use crate::admin::Contact;
use crate::calendar::{Precision, Timestamp, Zone};
use crate::lab::{Comparison, Demo, Login};
use crate::wire::Endpoint;

#[derive(clap::Args)]
pub struct Args {
    /// Leave IoTDB and the shim running until Ctrl-C, and print how to connect
    #[arg(long)]
    keep: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let binary = env::current_exe().context("can't find this program's own file")?;
    let demo = Demo::run(binary, |step, text| {
        eprintln!("[{step}/{}] {text}", Demo::STEPS)
    })?;
    let differing = print_results(&demo)?;
    if args.keep {
        keep(&demo)?;
    }
    ensure!(
        differing == 0,
        "{differing} row(s) differ from the expected ones"
    );
    Ok(())
}

/// Prints each CQ and its rows, and returns how many differ.
fn print_results(demo: &Demo) -> anyhow::Result<usize> {
    let (mut total, mut differing) = (0, 0);
    for cq in &demo.results {
        // The tree model's bodies are alike, so only the first is shown.
        let shown = match cq.statement.split_once("BEGIN") {
            Some((head, body)) if total > 0 && !body.contains("INSERT") => {
                format!("{head}BEGIN ... END")
            }
            _ => cq.statement.clone(),
        };
        output::line(format_args!(
            "\n{}\n\n    {}\n",
            cq.title,
            shown.replace('\n', "\n    ")
        ))?;
        print_rows(&cq.rows, &cq.zone)?;
        total += cq.rows.len();
        differing += cq.rows.iter().filter(|row| !row.matches()).count();
    }
    output::line(format_args!(
        "\n{} of {total} rows read back from IoTDB equal the values computed without the shim.\n\
         The readings rise by one each hour, so MAX and MIN mark each window's edges.",
        total - differing
    ))?;
    let correction = &demo.correction;
    output::line(
        "\nJanuary to April are billed and closed. Then the readings before March 16 are deleted,\nand readings of 9999 arrive late, for April and for June.",
    )?;
    for (command, said) in &correction.commands {
        output::line(format_args!(
            "\n    cq-shim {command}\n\n{}",
            said.trim_end()
        ))?;
    }
    output::line("\nThe closed months stay as they were billed, and June has the late reading:\n")?;
    print_rows(&correction.months, &demo.results[0].zone)?;
    ensure!(
        correction.is_logged,
        "the change log should have April's adjustment and June's old and new figure, and no other"
    );
    let months = correction.months.iter();
    Ok(differing + months.filter(|row| !row.matches()).count())
}

fn print_rows(comparisons: &[Comparison], zone: &Zone) -> anyhow::Result<()> {
    let pair = |values: &[f64]| match values {
        [] => "no row".to_owned(),
        _ => values
            .iter()
            .map(|value| format!("{value:>4}"))
            .collect::<Vec<_>>()
            .join(", "),
    };
    let rows = comparisons.iter().map(|row| {
        vec![
            zone.format(Timestamp(row.time), Precision::Ms),
            String::from_iter(row.hours.map(|hours| match hours {
                ..48 => format!("{hours} hours"),
                _ => format!("{} days", hours / 24),
            })),
            pair(&row.stored),
            pair(&row.expected),
            if row.matches() { "ok" } else { "DIFFERS" }.to_owned(),
        ]
    });
    output::table(
        &["ROW TIME", "LENGTH", "MAX, MIN IN IOTDB", "EXPECTED", ""],
        rows,
    )
}

/// Prints how to connect, and returns at Ctrl-C or SIGTERM.
fn keep(demo: &Demo) -> anyhow::Result<()> {
    let Demo { shim, login, .. } = demo;
    let data_node = demo.cluster.data_nodes[0].endpoint();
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
