//! One ConfigNode or DataNode: its home folder and its JVM.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::error::LabError;
use super::ports::{HOST, free_endpoint};
use super::service::Service;
use crate::deploy;
use crate::wire::Endpoint;

const PROPERTIES_FILE: &str = "conf/iotdb-system.properties";

/// A quick start on a small machine mostly matters more than peak speed.
const QUICK_START_FLAGS: &[&str] = &[
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
];
const JVM_FLAGS: &[&str] = &[
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    // Only a ceiling. In 2.0.12 each database takes tens of megabytes of it.
    "-XX:MaxDirectMemorySize=2g",
    "-Xss512k",
    "-Djdk.nio.maxCachedBufferSize=262144",
    "-Dfile.encoding=UTF-8",
    "-Dsun.jnu.encoding=UTF-8",
    "-Diotdb-foreground=yes",
];
const OPENED_PACKAGES: &[&str] = &["io", "lang", "net", "nio", "util", "util.concurrent"];

/// What the nodes of one cluster have in common.
pub(super) struct Template {
    pub jars: PathBuf,
    pub folder: PathBuf,
    pub zone: String,
    pub full_speed: bool,
    /// Lines of the properties file. They come last, and so win.
    pub properties: String,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Config,
    Data,
}

/// A node is killed when it is dropped.
#[derive(Debug)]
pub struct Node {
    pub(super) service: Service,
    role: Role,
    home: PathBuf,
    jars: PathBuf,
    zone: String,
    full_speed: bool,
    registered: Endpoint,
    listening: Endpoint,
}

impl Node {
    pub(super) fn config(
        template: &Template,
        number: usize,
        internal: Endpoint,
    ) -> io::Result<Self> {
        let ports = [
            ("cn_internal_port", internal.port),
            ("cn_consensus_port", free_endpoint()?.port),
        ];
        Self::create(
            template,
            Role::Config,
            number,
            &ports,
            internal.clone(),
            internal,
        )
    }

    pub(super) fn data(template: &Template, number: usize) -> io::Result<Self> {
        let (internal, client) = (free_endpoint()?, free_endpoint()?);
        let ports = [
            ("dn_internal_port", internal.port),
            ("dn_rpc_port", client.port),
            ("dn_mpp_data_exchange_port", free_endpoint()?.port),
            ("dn_schema_region_consensus_port", free_endpoint()?.port),
            ("dn_data_region_consensus_port", free_endpoint()?.port),
        ];
        Self::create(template, Role::Data, number, &ports, internal, client)
    }

    fn create(
        template: &Template,
        role: Role,
        number: usize,
        ports: &[(&str, u16)],
        registered: Endpoint,
        listening: Endpoint,
    ) -> io::Result<Self> {
        let name = format!("{role:?}Node-{number}");
        let home = template.folder.join(name.to_lowercase());
        for folder in ["conf", "logs", "tmp"] {
            fs::create_dir_all(home.join(folder))?;
        }
        let addresses = [
            "cn_internal_address",
            "dn_internal_address",
            "dn_rpc_address",
        ];
        let properties: String = (addresses.iter().map(|key| format!("{key}={HOST}\n")))
            .chain(ports.iter().map(|(key, port)| format!("{key}={port}\n")))
            .collect();
        fs::write(
            home.join(PROPERTIES_FILE),
            properties + &template.properties,
        )?;
        fs::write(home.join("conf/logback.xml"), include_str!("logback.xml"))?;
        Ok(Self {
            service: Service::new(name, home.join("logs/console.log")),
            role,
            home,
            jars: template.jars.clone(),
            zone: template.zone.clone(),
            full_speed: template.full_speed,
            registered,
            listening,
        })
    }

    /// Laid out like a real installation, with `conf/` and `data/`.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The internal endpoint by which the cluster knows this node.
    pub fn registered(&self) -> &Endpoint {
        &self.registered
    }

    /// Where the node itself answers: a ConfigNode's internal port, moved or not, or a
    /// DataNode's SQL port.
    pub fn endpoint(&self) -> &Endpoint {
        &self.listening
    }

    #[cfg(feature = "testing")]
    pub fn pid(&self) -> Option<u32> {
        self.service.process.as_ref().map(super::Process::id)
    }

    /// False after a stop or a kill, and once it has ended by itself.
    #[cfg(feature = "testing")]
    pub fn is_running(&mut self) -> bool {
        let process = self.service.process.as_mut();
        process.is_some_and(|process| process.exit_status().is_none())
    }

    /// Everything that the node has logged, over all its runs.
    pub fn log(&self) -> String {
        self.service.log()
    }

    /// Starts the node again, and waits until [`Self::endpoint`] takes connections.
    pub fn start(&mut self) -> Result<(), LabError> {
        self.spawn()?;
        self.wait_until_listening()
    }

    /// A clean stop, at which a ConfigNode writes its snapshot.
    pub fn stop(&mut self) -> Result<(), LabError> {
        self.service.stop().map(drop)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.service.process = None;
    }

    /// Moves a stopped ConfigNode to `port`, as `cq-shim install` does. Its registered port
    /// moves it back.
    pub fn move_port(&mut self, port: u16) -> Result<(), LabError> {
        deploy::move_port(&self.home, port)
            .map_err(|error| LabError::Setup(format!("can't move the port: {error}")))?;
        self.expect_at(port);
        Ok(())
    }

    /// For a ConfigNode whose port another program has moved.
    pub fn expect_at(&mut self, port: u16) {
        self.listening.port = port;
    }

    /// Starts the node without waiting for it.
    pub fn spawn(&mut self) -> Result<(), LabError> {
        let mut command = self.command();
        self.service.spawn(&mut command).map(drop)
    }

    pub(super) fn wait_until_listening(&mut self) -> Result<(), LabError> {
        let address = (HOST, self.listening.port);
        self.service
            .wait_until(|| TcpStream::connect(address).is_ok())
    }

    fn command(&self) -> Command {
        let (heap, main_class) = match self.role {
            Role::Config => ("256m", "org.apache.iotdb.confignode.service.ConfigNode"),
            Role::Data => ("512m", "org.apache.iotdb.db.service.DataNode"),
        };
        let home = self.home.display();
        let mut command = Command::new("java");
        command.current_dir(&self.home).args(JVM_FLAGS);
        if !self.full_speed {
            command.args(QUICK_START_FLAGS);
        }
        command.args([format!("-Xms{heap}"), format!("-Xmx{heap}")]);
        for package in OPENED_PACKAGES {
            command.arg(format!("--add-opens=java.base/java.{package}=ALL-UNNAMED"));
        }
        for part in ["CONFIGNODE", "IOTDB", "TSFILE"] {
            command.args([
                format!("-D{part}_HOME={home}"),
                format!("-D{part}_CONF={home}/conf"),
            ]);
        }
        command
            .arg(format!(
                "-Dlogback.configurationFile={home}/conf/logback.xml"
            ))
            .arg(format!("-Djava.io.tmpdir={home}/tmp"))
            .arg(format!("-Duser.timezone={}", self.zone))
            .arg("-cp")
            .arg(self.jars.join("*"))
            .args([main_class, "-s"]);
        command
    }
}
