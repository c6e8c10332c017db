//! A ConfigNode as its files describe it.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use rustix::process::{Flock, FlockType, fcntl_getlk};
use socket2::{Domain, Socket, Type};

use super::HomeError;
use super::properties::Properties;

pub(super) const PORT_KEY: &str = "cn_internal_port";

/// The Raft group of the ConfigNodes, which has the same id in every cluster.
pub(super) const RAFT_GROUP: &str = "47474747-4747-4747-4747-000000000000";

/// The folder that holds a ConfigNode's `conf/`, once that ConfigNode has run.
#[derive(Clone, Debug)]
pub struct ConfigNodeHome {
    /// What the operator wrote.
    pub(super) settings: Properties,
    /// What the ConfigNode wrote on its first start. It overrides `settings`.
    pub(super) stored: Properties,
    consensus_dir: PathBuf,
    pub(super) host: String,
    /// The port that the ConfigNode will listen on.
    pub(super) port: u16,
    pub(super) consensus_port: u16,
}

impl ConfigNodeHome {
    pub fn open(home: &Path) -> Result<Self, HomeError> {
        let settings = read_settings(home)?.ok_or_else(|| HomeError::NotAHome(home.to_owned()))?;
        let stored_path = folder(home, &settings, "system").join("confignode-system.properties");
        if !exists(&stored_path)? {
            return Err(HomeError::NeverStarted(stored_path));
        }
        let stored = Properties::read(&stored_path)?;
        Ok(Self {
            consensus_dir: folder(home, &settings, "consensus"),
            host: stored.require("cn_internal_address")?,
            port: stored.require(PORT_KEY)?,
            consensus_port: stored.require("cn_consensus_port")?,
            settings,
            stored,
        })
    }

    pub(super) fn uses_simple_consensus(&self) -> bool {
        let class = self.stored.get("config_node_consensus_protocol_class");
        class.is_some_and(|class| class.ends_with("SimpleConsensus"))
    }

    /// Its port in the stored list of members, whose items are `ID,INTERNAL,CONSENSUS`.
    pub(super) fn listed_port(&self) -> Option<u16> {
        let id = self.stored.get("config_node_id")?;
        let members = self.stored.get("config_node_list")?;
        members.split(';').find_map(|member| {
            let mut fields = member.split(',');
            fields.next().filter(|&listed| listed == id)?;
            fields.next()?.rsplit(':').next()?.parse().ok()
        })
    }

    /// A key that gives `port` to something else, such as a DataNode that shares the file.
    pub(super) fn other_setting_with(&self, port: u16) -> Option<String> {
        let port = Some(port.to_string());
        let mut keys = self.settings.keys();
        keys.find(|key| key.ends_with("_port") && key != PORT_KEY && self.settings.get(key) == port)
    }

    /// The registered port proves nothing, since a shim may hold it. Ratis's lock can be seen from
    /// outside the ConfigNode's container too.
    pub(super) fn ensure_stopped(&self) -> Result<(), HomeError> {
        let lock = self.consensus_dir.join(RAFT_GROUP).join("in_use.lock");
        if is_locked(&lock) {
            return Err(HomeError::Running(format!("{} is locked", lock.display())));
        }
        // SimpleConsensus has no lock, and doesn't listen on the consensus port.
        let port = if self.uses_simple_consensus() {
            self.port
        } else {
            self.consensus_port
        };
        if self.is_port_taken(port) {
            return Err(HomeError::Running(format!("port {port} is in use")));
        }
        Ok(())
    }

    /// Binding sends nothing, so an address of another host is never contacted.
    pub(super) fn is_port_taken(&self, port: u16) -> bool {
        let addresses = (self.host.as_str(), port).to_socket_addrs();
        // It doesn't listen, or two such checks would take each other for a ConfigNode.
        let bind = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())
        };
        let mut results = addresses.into_iter().flatten().map(bind);
        results.any(|bound| bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse))
    }
}

/// Releases before 1.3.3 have a file for each kind of node. Later ones ignore those.
pub(super) fn read_settings(home: &Path) -> Result<Option<Properties>, HomeError> {
    for name in ["iotdb-system.properties", "iotdb-confignode.properties"] {
        let path = home.join("conf").join(name);
        if exists(&path)? {
            return Properties::read(&path).map(Some);
        }
    }
    Ok(None)
}

/// The `system` or the `consensus` folder.
pub(super) fn folder(home: &Path, settings: &Properties, name: &str) -> PathBuf {
    let configured = settings.get(&format!("cn_{name}_dir"));
    home.join(configured.unwrap_or_else(|| format!("data/confignode/{name}")))
}

pub(super) fn exists(path: &Path) -> Result<bool, HomeError> {
    match path.try_exists() {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(false),
        outcome => outcome.map_err(HomeError::io("read", path)),
    }
}

fn is_locked(path: &Path) -> bool {
    let wanted = Flock::from(FlockType::WriteLock);
    File::open(path).is_ok_and(|file| matches!(fcntl_getlk(&file, &wanted), Ok(Some(_))))
}
