//! `install` and `uninstall`, on a ConfigNode's files.

use std::fs::{self, File, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::PathBuf;
use std::sync::Mutex;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::store::{Backend, Binding, SqliteBackend, Write};
use iotdb_cq_shim::internals::{deploy, snapshot};
use rustix::fs::{FlockOperation, fcntl_lock};
use tempfile::TempDir;

use crate::{fails, succeeds};

const SETTINGS: &str = "conf/iotdb-system.properties";
const STORED: &str = "data/confignode/system/confignode-system.properties";

/// The ports are ones that nothing listens on, and are outside the ephemeral range.
const SETTINGS_TEXT: &[u8] = b"# \xb6\xcb\xbf\xda\r\n\
    #cn_internal_port=1\r\n\
    cn_internal_port=910\r\n\
    cn_seed_config_node=127.0.0.1:910\r\n\
    dn_internal_port=930\r\n";
const STORED_TEXT: &str = "cn_internal_address=127.0.0.1\n\
    cn_internal_port=910\n\
    cn_consensus_port=920\n\
    config_node_id=1\n\
    config_node_list=0,a\\:1,a\\:2;1,127.0.0.1\\:910,127.0.0.1\\:920\n";

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write(SETTINGS, SETTINGS_TEXT);
        home.write(STORED, STORED_TEXT);
        home
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    fn append(&self, file: &str, line: &str) {
        self.write(file, [&self.read(file), line.as_bytes(), b"\n"].concat());
    }

    fn has(&self, file: &str, line: &str) -> bool {
        let text = String::from_utf8_lossy(&self.read(file)).into_owned();
        text.lines().any(|found| found == line)
    }

    fn is_on(&self, port: u16) -> bool {
        let line = format!("cn_internal_port={port}");
        self.has(SETTINGS, &line) && self.has(STORED, &line)
    }

    fn install(&self, run: fn(&[&str]) -> String, flags: &[&str]) -> String {
        let [home, data_dir] = ["", "shim"].map(|name| self.path(name).display().to_string());
        // It tries a port by listening on it, and all tests have the same.
        static PORT: Mutex<()> = Mutex::new(());
        let _turn = PORT.lock();
        run(&[&["install", &home, "--data-dir", &data_dir], flags].concat())
    }

    fn uninstall(&self, run: fn(&[&str]) -> String, flags: &[&str]) -> String {
        run(&[&["uninstall", self.0.path().to_str().unwrap()], flags].concat())
    }
}

fn busy_port() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
fn install_moves_the_port_once_and_prints_the_service() {
    let home = Home::new();
    let data_dir = home.path("shim").display().to_string();
    let serve = "serve --listen 127.0.0.1:910 --upstream 127.0.0.1:911 --data-dir";
    for _ in 0..2 {
        let text = home.install(succeeds, &[]);
        assert_eq!(text.matches(&format!("{serve} {data_dir}\n")).count(), 2);
        assert!(text.contains("\nRestart=always\n"));
        assert!(home.is_on(911));
        assert!(home.has(SETTINGS, "cn_seed_config_node=127.0.0.1:910"));
        assert_eq!(home.read(&format!("{SETTINGS}.cq-shim.bak")), SETTINGS_TEXT);
        let backup = home.read(&format!("{STORED}.cq-shim.bak"));
        assert_eq!(backup, STORED_TEXT.as_bytes());
    }
}

fn settings(unit: &str) -> Vec<&str> {
    let is_setting = |line: &&str| !line.is_empty() && !line.starts_with('#');
    unit.lines().filter(is_setting).collect()
}

#[test]
fn the_printed_service_is_the_packaged_one_but_for_its_user_and_paths() {
    let text = Home::new().install(succeeds, &[]);
    let printed = settings(&text);
    let packaged = settings(include_str!("../../src/deploy/systemd/cq-shim.service"));
    let (common, own) = printed.split_at(printed.len() - 2);
    assert!(packaged.starts_with(common) && common.contains(&"Type=notify"));
    assert_eq!(packaged[common.len()], "ExecStart=cq-shim serve");
    assert!(own[0].starts_with("ExecStart=") && own[1].starts_with("User="));
}

#[test]
fn the_socket_unit_holds_the_registered_endpoint_by_its_address() {
    let home = Home::new();
    // The first run moves the port, and the second finds it moved.
    for host in ["127.0.0.1", "localhost"] {
        home.append(STORED, &format!("cn_internal_address={host}"));
        let text = home.install(succeeds, &["--socket"]);
        let unit = settings(&text);
        assert!(unit.contains(&"[Socket]") && !unit.contains(&"[Service]"));
        let address = unit.last().unwrap().strip_prefix("ListenStream=").unwrap();
        let address: SocketAddr = address.parse().unwrap();
        assert!(address.ip().is_loopback() && address.port() == 910);
        assert!(home.is_on(911));
    }
}

#[test]
fn uninstall_undoes_the_port_and_no_other_edit() {
    let home = Home::new();
    home.install(succeeds, &[]);
    home.install(succeeds, &["--to-port", "915"]);
    home.append(SETTINGS, "later=1");
    for _ in 0..2 {
        home.uninstall(succeeds, &[]);
        assert_eq!(home.read(SETTINGS), [SETTINGS_TEXT, b"later=1\n"].concat());
        assert_eq!(home.read(STORED), STORED_TEXT.as_bytes());
    }
}

#[test]
fn a_dry_run_changes_nothing() {
    let home = Home::new();
    let text = home.install(succeeds, &["--dry-run"]);
    assert_eq!(text.matches("Would set cn_internal_port=911").count(), 2);
    assert!(home.is_on(910));
    for file in [SETTINGS, STORED] {
        let folder = fs::read_dir(home.path(file).parent().unwrap()).unwrap();
        assert_eq!(folder.count(), 1);
    }
    home.install(succeeds, &[]);
    home.uninstall(succeeds, &["--dry-run"]);
    assert!(home.is_on(911));
}

#[test]
fn a_crash_between_the_two_files_is_mended_by_either_command() {
    let home = Home::new();
    let crash_while_installing = || {
        home.install(succeeds, &[]);
        home.write(STORED, STORED_TEXT);
    };
    crash_while_installing();
    home.install(succeeds, &[]);
    assert!(home.is_on(911));
    crash_while_installing();
    home.uninstall(succeeds, &[]);
    assert!(home.is_on(910));
}

#[test]
fn a_running_confignode_is_refused() {
    let home = Home::new();
    let lock = "data/confignode/consensus/47474747-4747-4747-4747-000000000000/in_use.lock";
    home.write(lock, "");
    let lock = File::create(home.path(lock)).unwrap();
    fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
    assert!(home.install(fails, &[]).contains("is running"));
    assert!(
        home.install(succeeds, &["--dry-run"])
            .contains("is running")
    );
    drop(lock);
    home.install(succeeds, &[]);

    let (_ratis, port) = busy_port();
    home.append(STORED, &format!("cn_consensus_port={port}"));
    assert!(home.uninstall(fails, &[]).contains("is running"));
    assert!(home.is_on(911));
}

#[test]
fn a_shim_on_the_registered_port_is_no_running_confignode() {
    let home = Home::new();
    let (_shim, port) = busy_port();
    home.write(STORED, STORED_TEXT.replace("910", &port.to_string()));
    home.install(succeeds, &["--to-port", "911"]);
    home.uninstall(succeeds, &[]);
    assert!(home.is_on(port));
}

#[test]
fn a_port_that_something_else_needs_is_refused() {
    let home = Home::new();
    let (_other, busy) = busy_port();
    for (port, cause) in [
        (910, "registered port"),
        (920, "consensus port"),
        (930, "dn_internal_port"),
        (0, "beforehand"),
        (busy, "in use"),
    ] {
        let message = home.install(fails, &["--to-port", &port.to_string()]);
        assert!(message.contains(cause), "{message}");
    }
    assert!(home.is_on(910));
}

#[test]
fn a_folder_without_a_confignode_is_refused() {
    let home = Home::new();
    fs::remove_file(home.path(STORED)).unwrap();
    assert!(home.install(fails, &[]).contains("start it once"));
    fs::remove_file(home.path(SETTINGS)).unwrap();
    assert!(home.install(fails, &[]).contains("not a ConfigNode's home"));
}

#[test]
fn an_old_release_with_its_own_system_folder_and_simple_consensus_moves_too() {
    let home = Home(tempfile::tempdir().unwrap());
    let settings = "conf/iotdb-confignode.properties";
    let stored = "my system/confignode-system.properties";
    let class = "org.apache.iotdb.consensus.simple.SimpleConsensus";
    home.write(settings, "cn_system_dir : my\\ system\n");
    home.append(settings, "cn_target_config_node_list=127.0.0.1:910");
    home.write(stored, STORED_TEXT);
    home.append(
        stored,
        &format!("config_node_consensus_protocol_class={class}"),
    );
    home.install(succeeds, &[]);
    assert!(home.has(stored, "cn_internal_port=911"));
    assert!(home.has(settings, "cn_internal_port=911"));
    assert!(home.has(settings, "cn_target_config_node_list=127.0.0.1:911"));
    home.uninstall(succeeds, &[]);
    assert!(home.has(settings, "cn_target_config_node_list=127.0.0.1:910"));
}

#[test]
fn links_modes_and_owners_survive() {
    let home = Home::new();
    let target = home.path("managed.properties");
    fs::rename(home.path(SETTINGS), &target).unwrap();
    symlink(&target, home.path(SETTINGS)).unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    if rustix::process::geteuid().is_root() {
        chown(&target, Some(12), Some(34)).unwrap();
    }
    let attributes = |file: &str| {
        let metadata = home.path(file).metadata().unwrap();
        (metadata.mode(), metadata.uid(), metadata.gid())
    };
    let before = attributes(SETTINGS);
    home.install(succeeds, &[]);
    assert!(home.is_on(911) && home.path(SETTINGS).is_symlink());
    assert_eq!(attributes(SETTINGS), before);
    assert_eq!(attributes(&format!("{SETTINGS}.cq-shim.bak")), before);
}

#[test]
fn a_port_that_was_moved_by_other_means_goes_back_to_the_listed_one() {
    let home = Home::new();
    deploy::move_port(home.0.path(), 915).unwrap();
    assert!(home.uninstall(fails, &[]).contains("--data-dir"));
    home.uninstall(succeeds, &["--data-dir", home.0.path().to_str().unwrap()]);
    assert!(home.is_on(910));
}

#[tokio::test]
async fn uninstall_refuses_while_the_shim_owns_a_cq() {
    let home = Home::new();
    home.install(succeeds, &[]);
    let sample = include_bytes!("../../compat-fixtures/snapshots/one/cq_info.snapshot");
    let precision = Precision::Ms;
    let entries = snapshot::read(sample)
        .unwrap()
        .restore("", precision)
        .unwrap();
    fs::create_dir(home.path("shim")).unwrap();
    let backend = SqliteBackend::new(&home.path("shim"), false);
    let cluster_id = String::new();
    let cluster = Binding {
        cluster_id,
        precision,
    };
    backend.bind(&cluster).await.unwrap();
    let store = backend.lead("test").await.unwrap();
    store.write(Write::Insert(entries)).await.unwrap();

    for flags in [&[][..], &["--data-dir", home.0.path().to_str().unwrap()]] {
        assert!(home.uninstall(fails, flags).contains("owns 1 CQ"));
    }
    assert!(home.is_on(911));
    let (id, dependants) = ("quarterly".to_owned(), Vec::new());
    store.write(Write::Remove { id, dependants }).await.unwrap();
    home.uninstall(succeeds, &[]);
    assert!(home.is_on(910));
}
