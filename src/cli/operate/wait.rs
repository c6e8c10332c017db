//! `wait`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep};

use crate::admin::apply::{ApplyError, SqlPort};
use crate::admin::words::LocalTime;
use crate::admin::{Client, ClientError};
use crate::cli::access::Access;
use crate::cli::output::{self, one_line};
use crate::cli::serve::positive_duration;
use crate::engine::{FinalityQuery, Obstacle, Outlook};
use crate::iotdb::{Login, SessionError};
use crate::wire::{Endpoint, code};

const INTERVAL_MIN: Duration = Duration::from_millis(100);
const INTERVAL_MAX: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// A shim that has answered may be gone for so long, as for a restart or an election.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Wait {
    /// The CQ's id, without back quotes
    id: String,
    /// Wait for the periods that end by this time: a timestamp, or a date-time in the CQ's zone.
    /// 2024-04 waits for March
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    to: String,
    /// Fail after this long, such as 30m [default: no limit]
    #[arg(long, value_name = "D", value_parser = positive_duration)]
    timeout: Option<Duration>,
    /// The shim's data directory
    #[arg(
        long,
        env = "CQ_SHIM_DATA_DIR",
        value_name = "DIR",
        required_unless_present = "connect"
    )]
    data_dir: Option<PathBuf>,
    /// A shim's SQL port, in place of its data directory
    #[arg(long, value_name = "HOST:PORT", requires = "user")]
    connect: Option<Endpoint>,
    /// An IoTDB user who may read what the CQ writes
    #[arg(long, value_name = "U", requires = "connect")]
    user: Option<String>,
    #[command(flatten)]
    access: Access,
}

/// The end of the periods, and what keeps them from being final.
type Answer = (String, Option<Obstacle>);

enum Way {
    DataDir(PathBuf),
    SqlPort(Endpoint, Login, Option<Box<SqlPort>>),
}

impl Way {
    /// The inner error may pass.
    async fn ask(&mut self, query: &FinalityQuery) -> anyhow::Result<anyhow::Result<Answer>> {
        match self {
            Self::DataDir(data_dir) => {
                match Client::open(data_dir).and_then(|client| client.finality(query)) {
                    Ok(found) => {
                        let to = LocalTime::or_utc(&found.zone, found.precision).full(found.to);
                        Ok(Ok((to, found.obstacle)))
                    }
                    Err(error @ ClientError::Unreadable(..)) => Err(error.into()),
                    Err(error) => Ok(Err(error.into())),
                }
            }
            Self::SqlPort(endpoint, login, open) => {
                let mut port = match open.take() {
                    Some(port) => port,
                    None => match SqlPort::connect(endpoint, login).await {
                        Ok(port) => Box::new(port),
                        Err(error) => {
                            return passing(error)
                                .map(Err)
                                .with_context(|| format!("can't log in at {endpoint}"));
                        }
                    },
                };
                let answer = port.finality(&query.id, &query.to).await;
                *open = answer.is_ok().then_some(port);
                answer.map_or_else(|error| passing(error).map(Err), |answer| Ok(Ok(answer)))
            }
        }
    }
}

/// Trying a wrong password again and again would lock the user.
fn passing(error: ApplyError) -> anyhow::Result<anyhow::Error> {
    match &error {
        ApplyError::Session(SessionError::Refused {
            code: code::EXECUTE_STATEMENT_ERROR,
            ..
        }) => Ok(error.into()),
        ApplyError::Session(SessionError::Refused { .. }) | ApplyError::NoSqlPort => {
            Err(error.into())
        }
        _ => Ok(error.into()),
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn wait(args: Wait) -> anyhow::Result<()> {
    let mut way = match (args.connect.zip(args.user), args.data_dir) {
        (Some((endpoint, user)), _) => Way::SqlPort(endpoint, args.access.login(&user)?, None),
        (None, data_dir) => Way::DataDir(data_dir.unwrap_or_default()),
    };
    let mut query = FinalityQuery {
        id: args.id,
        to: args.to,
    };
    let (began, mut answered, mut told) = (Instant::now(), None, Instant::now());
    loop {
        let cause = match way.ask(&query).await? {
            Ok((to, None)) => {
                return output::line(one_line(&format!("{} is final up to {to}.", query.id)));
            }
            Ok((
                _,
                Some(Obstacle {
                    outlook: Outlook::Never,
                    cause,
                }),
            )) => bail!("those periods can't become final: {cause}"),
            Ok((to, Some(Obstacle { cause, .. }))) => {
                // `now` must not move on.
                (query.to, answered) = (to, Some(Instant::now()));
                cause
            }
            Err(error) if answered.is_none_or(|at| at.elapsed() > OUTAGE_LIMIT) => {
                return Err(error);
            }
            Err(error) => format!("{error:#}"),
        };
        if args
            .timeout
            .is_some_and(|timeout| began.elapsed() >= timeout)
        {
            bail!("those periods are not final in time: {cause}");
        } else if told <= Instant::now() {
            eprintln!("Waiting: {}.", one_line(&cause));
            told = Instant::now() + REPORT_INTERVAL;
        }
        sleep((began.elapsed() / 10).clamp(INTERVAL_MIN, INTERVAL_MAX)).await;
    }
}
