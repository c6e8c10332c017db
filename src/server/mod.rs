//! Wires the modules into a running shim, and stops it.
//!
//! The relay has a runtime of its own, so that nothing that CQs do can take a thread from it. So
//! has the engine: it is one task, and a second thread would only be woken in vain.
//!
//! The ConfigNode's connections are shared out among further runtimes of one thread each. The
//! threads of one runtime take turns at a single poller, so its calls all wait in one line.

mod bridge;
mod inherited;
mod ports;

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::bridge::Bridge;
use self::inherited::Inherited;
use self::ports::Ports;
pub use self::ports::{Addresses, Upstream};
use crate::admin::{self, Contact};
use crate::deploy::{INTERCEPT_MARK, Intercept, InterceptError, wait_for_name};
use crate::engine::{LoggedIn, Settings, Sql, Surroundings, SystemClock};
use crate::iotdb::{Cluster, Directory, InternalPorts, Reader, SqlLogin};
use crate::leader::{Leader, Mode, Peers, catalog_was_in_use};
use crate::proxy::{self, Cqs, Options};
use crate::store::{self, Backend, DataDirLock, EtcdOptions, LockError, SqliteBackend, StoreError};
use crate::wire::{Dialer, Endpoint, Identity, Trust};

/// The relay does little but copy bytes; more threads would only take cores from the ConfigNode.
const RELAY_THREADS_MAX: usize = 4;
const CONTROL_THREADS: usize = 2;
/// How long the end of the process waits for a hung disk or name lookup.
const EXIT_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Config {
    pub addresses: Addresses,
    pub data_dir: PathBuf,
    pub mode: Mode,
    pub etcd: EtcdOptions,
    pub statements: Options,
    pub engine: Settings,
    /// An IoTDB user, and the file with that user's password.
    pub login: Option<(String, PathBuf)>,
    /// With one, the DataNodes' SQL ports are reached by TLS.
    pub trust: Option<Trust>,
    /// With one, the shim's SQL port takes only TLS.
    pub identity: Option<Identity>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Intercept(#[from] InterceptError),
    #[error("can't listen on {address} for {flag}: {cause}")]
    Listen {
        flag: &'static str,
        address: Endpoint,
        cause: io::Error,
    },
    #[error(
        "--sql-listen {0} is not a loopback address. The DataNode would see every client as this \
         host, and it trusts local clients more; add --sql-allow-remote to accept that"
    )]
    RemoteSql(Endpoint),
    #[error("{flag} {target} is the shim's own {own_flag} address, not IoTDB's")]
    Loop {
        flag: &'static str,
        target: Endpoint,
        own_flag: &'static str,
    },
    #[error(
        "other shims can't find this one at --listen {0}: name this host's address, and a port"
    )]
    Unfindable(std::net::SocketAddr),
    #[error("--connect needs --iotdb-user and --iotdb-password-file")]
    NoLogin,
    #[error("can't use the sockets that LISTEN_FDS passes: {0}")]
    BadSocket(io::Error),
    #[error(
        "was passed a socket on {0}, which is neither --listen nor --sql-listen: correct \
         ListenStream in cq-shim.socket, or remove that unit if the port isn't moved"
    )]
    UnservedSocket(std::net::SocketAddr),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Serves until SIGTERM or SIGINT.
pub fn run(config: Config) -> Result<(), StartError> {
    let inherited = Inherited::from_env()?;
    let _lock = DataDirLock::acquire(&config.data_dir)?;
    Contact::remove(&config.data_dir);
    raise_file_limit();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let relay_threads = cores.min(RELAY_THREADS_MAX);
    let relay = runtime("relay", relay_threads)?;
    let config_relays = (0..relay_threads).map(|_| runtime("config-relay", 1));
    let config_relays = config_relays.collect::<io::Result<Vec<_>>>()?;
    let control = runtime("control", CONTROL_THREADS)?;
    let engine = runtime("engine", 1)?;
    let serve = serve(
        &config,
        inherited,
        relay.handle(),
        &config_relays,
        engine.handle(),
    );
    let result = control.block_on(serve);
    Contact::remove(&config.data_dir);
    // Their connections have ended by now, and only a name lookup could be left.
    (config_relays.into_iter()).for_each(Runtime::shutdown_background);
    relay.shutdown_timeout(EXIT_LIMIT);
    engine.shutdown_timeout(EXIT_LIMIT);
    control.shutdown_timeout(EXIT_LIMIT);
    result
}

async fn serve(
    config: &Config,
    inherited: Inherited,
    relay: &Handle,
    config_relays: &[Runtime],
    engine: &Handle,
) -> Result<(), StartError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Unheeded, it would end the process when a file reaches its size limit.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    if let Some(registered) = config.addresses.registered() {
        tokio::select! {
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            () = wait_for_name(registered) => {}
        }
    }
    let held_cqs = catalog_was_in_use(&config.data_dir);
    let backend: Arc<dyn Backend> = match config.mode {
        Mode::Etcd => store::open_etcd(&config.etcd, held_cqs).await?,
        Mode::Solo | Mode::Owner(_) => Arc::new(SqliteBackend::new(&config.data_dir, held_cqs)),
    };
    // A socket is polled by the runtime that made it.
    let ports = relay.spawn(Ports::bind(config.addresses.clone(), inherited));
    let ports = ports.await.map_err(io::Error::other)??;
    let admin_port = ports::listen("--admin", &config.addresses.admin).await?;
    let contact = ports.contact(admin_port.local_addr()?)?;

    let mark = config.addresses.intercepts().then_some(INTERCEPT_MARK);
    let dialer = Dialer { mark };
    let (cluster, reader) = reach(config, dialer)?;
    let peers = Peers::new(Arc::clone(&cluster), config.mode.clone(), &config.data_dir);
    let logged_in = |reader| Arc::new(LoggedIn::new(reader, Arc::clone(&cluster))) as Arc<dyn Sql>;
    let surroundings = Surroundings {
        sql: reader.clone().map(logged_in),
        settings: config.engine,
        clock: Arc::new(SystemClock),
        iotdb: Arc::new(Arc::clone(&cluster)),
        data_nodes: cluster.directory().data_nodes(),
        seed: fastrand::u64(..),
    };
    let intercept_error = ports.intercept.as_ref().map(Intercept::error);
    let leader = Leader::new(
        Arc::clone(&peers),
        surroundings,
        engine.clone(),
        intercept_error,
    );
    let cqs = Cqs::new(
        Arc::clone(&cluster),
        reader,
        Arc::clone(&leader),
        config.statements,
    );
    let lease = ports.intercept.as_ref().map(Intercept::lease);
    let bridge = Arc::new(Bridge::new(Arc::clone(&cqs), lease));

    let stop_relay = CancellationToken::new();
    let mut relays = JoinSet::new();
    for port in ports.config {
        let (statements, stop) = (bridge.clone(), stop_relay.clone());
        let runtimes = Vec::from_iter(config_relays.iter().map(|one| one.handle().clone()));
        relays.spawn_on(
            proxy::serve_config_port(
                port,
                config.addresses.config_node().cloned(),
                dialer,
                statements,
                runtimes,
                stop,
            ),
            relay,
        );
    }
    if let Some(port) = ports.sql {
        let legacy_calendar = config.statements.legacy_calendar;
        let discovered =
            inherited::discovered(cluster.directory().data_nodes(), stop_relay.clone());
        let serve = proxy::serve_sql_port(
            port,
            bridge,
            legacy_calendar,
            config.identity.clone(),
            stop_relay.clone(),
        );
        relays.spawn_on(discovered.then(|()| serve), relay);
    }
    let engaged = match ports.intercept {
        Some(intercept) => Some(intercept.engage().await?),
        None => None,
    };

    let upstream = cluster.upstream().clone();
    let stop_cqs = CancellationToken::new();
    tokio::spawn(supervise("discovery", move || {
        let cluster = Arc::clone(&cluster);
        async move { cluster.run().await }
    }));
    let store = Arc::clone(&backend);
    tokio::spawn(supervise("greeting", move || {
        let (peers, store) = (Arc::clone(&peers), Arc::clone(&store));
        async move { peers.run(&*store).await }
    }));
    let token = admin::load_token(&config.data_dir);
    tokio::spawn(admin::serve(admin_port, Arc::clone(&cqs), token.clone()));
    let closer = Arc::clone(&cqs);
    tokio::spawn(supervise("close_after", move || {
        let cqs = Arc::clone(&closer);
        async move { cqs.keep_closing().await }
    }));
    tokio::spawn(supervise("the search for strays", move || {
        let cqs = Arc::clone(&cqs);
        async move { cqs.keep_reporting_strays().await }
    }));
    let stop = stop_cqs.clone();
    let leading = tokio::spawn(supervise("the engine", move || {
        let (leader, backend, stop) = (Arc::clone(&leader), Arc::clone(&backend), stop.clone());
        async move { leader.run(&*backend, &stop).await }
    }));
    announce(config, &contact, &upstream);

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        never = leave_contact(&config.data_dir, &contact, &token) => match never {},
    }
    info!("stopping");
    // The relay goes last, which keeps the cluster's gap during a restart short.
    stop_cqs.cancel();
    leading.await.ok();
    let hold = match engaged {
        Some(engaged) => Some(engaged.release().await),
        None => None,
    };
    stop_relay.cancel();
    while relays.join_next().await.is_some() {}
    if let Some(hold) = hold {
        hold.renew().await;
    }
    info!("stopped");
    Ok(())
}

/// The way to the cluster, and the shim's login.
type Reached = (Arc<dyn Cluster>, Option<Arc<Reader>>);

fn reach(config: &Config, dialer: Dialer) -> Result<Reached, StartError> {
    let reader_for = |directory: &Arc<Directory>| {
        let (user, file) = config.login.clone()?;
        Some(Reader::new(Arc::clone(directory), user, file))
    };
    Ok(match &config.addresses.upstream {
        Upstream::ConfigNode { endpoint, .. } => {
            let cluster = InternalPorts::new(endpoint.clone(), dialer, config.trust.clone());
            let reader = reader_for(cluster.directory());
            (Arc::new(cluster), reader)
        }
        Upstream::SqlPorts(ports) => {
            let directory = Directory::new(ports.clone(), config.trust.clone());
            let reader = reader_for(&directory).ok_or(StartError::NoLogin)?;
            let own = config.addresses.listen.clone();
            (
                Arc::new(SqlLogin::new(directory, Arc::clone(&reader), own)),
                Some(reader),
            )
        }
    })
}

/// A disk that is full at the start must not lock the operating commands out for good.
async fn leave_contact(data_dir: &Path, contact: &Contact, token: &str) -> Infallible {
    let written = contact.write(data_dir, token);
    // Only now, so that a command that follows `systemctl start` finds the shim.
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        warn!(%error, "can't tell systemd that the shim is ready");
    }
    if let Err(error) = written {
        warn!(%error, "can't write to the data directory, so the operating commands won't find this shim; still trying");
        while contact.write(data_dir, token).is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
    std::future::pending().await
}

fn announce(config: &Config, contact: &Contact, upstream: &Endpoint) {
    info!(
        release = env!("CARGO_PKG_VERSION"),
        listen = contact.listen.map(tracing::field::display),
        %upstream,
        sql_listen = contact.sql_listen.map(tracing::field::display),
        admin = %contact.admin,
        mode = %config.mode,
        intercept = config.addresses.intercepts(),
        "relaying"
    );
}

/// Runs a task to its end, and starts it again if it panics.
async fn supervise<F: Future<Output = ()> + Send + 'static>(name: &str, start: impl Fn() -> F) {
    while let Err(error) = tokio::spawn(start()).await {
        tracing::error!(%error, "{name} failed, and starts again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn runtime(name: &str, threads: usize) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .thread_name(name)
        .enable_all()
        .build()
}

/// Each client takes two descriptors, and a ConfigNode takes 3,000 clients.
fn raise_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).ok();
}
