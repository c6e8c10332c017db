//! Captures the frame and snapshot fixtures again from the lab's IoTDB, and compares.
//!
//! The committed files are the script: their statements are typed again, under the same users and
//! in the same zones. See compat-fixtures/README.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use iotdb_cq_shim::internals::cq::Definition;
use iotdb_cq_shim::internals::deploy::find_snapshot;
use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Session, free_port};
use iotdb_cq_shim::internals::snapshot;
use iotdb_cq_shim::internals::wire::*;

use crate::fixtures::{file, inner_fields};
use crate::recorder::{Exchange, Recorder};
use crate::support::stand_in::Caller;
use crate::support::wait_for;

pub const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compat-fixtures");
const CAPTURED: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compat-fixtures");

/// The CQs that the ConfigNode runs, and the case of their executeCQ frames. The last runs once, after 5 s.
const RUNNING: [(&str, &str); 3] = [
    ("ticker", "executeCQ_ok"),
    ("broken", "executeCQ_failed"),
    ("ran_once", "executeCQ_flattened"),
];
/// Their BOUNDARY depends on the day: it is `now()`, or a local time read at today's offset.
const MOVING_BOUNDARIES: [&str; 3] = ["from_now", "ran_once", "MixedCase"];
pub const DISCOVERY: [&str; 5] = [
    "showCluster",
    "showVariables",
    "showConfigNodes",
    "showDataNodes",
    "getSystemConfiguration",
];
const PASSWORD: &str = "Only_for_1_test";

struct Capture {
    cluster: Cluster,
    protocol: Protocol,
    config_port: Recorder,
    /// Both by the end of their file's name, such as `showCQ_empty_call.bin`.
    committed: BTreeMap<String, Vec<u8>>,
    captured: BTreeMap<String, Vec<u8>>,
}

impl Capture {
    fn start(protocol: Protocol, precision: &str) -> Self {
        let mut cluster = Cluster::start(&ClusterOptions {
            protocol,
            precision: precision.parse().unwrap(),
            ..ClusterOptions::default()
        })
        .unwrap();
        let node = &mut cluster.config_nodes[0];
        node.stop().unwrap();
        node.move_port(free_port().unwrap()).unwrap();
        let config_port = Recorder::start(node.registered(), Some(node.endpoint()), protocol);
        node.start().unwrap();
        cluster.wait_until_running().unwrap();
        let files = fs::read_dir(format!("{COMMITTED}/frames")).unwrap();
        let committed = files.filter_map(|entry| {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let rest = name.strip_prefix(&format!("{protocol}_{precision}_"))?;
            Some((rest.to_owned(), file(&name)))
        });
        Self {
            cluster,
            protocol,
            config_port,
            committed: committed.collect(),
            captured: BTreeMap::new(),
        }
    }

    fn session(&self, user: &str, zone: &str) -> Session {
        let mut login = self.cluster.root(zone);
        if user != login.user {
            (login.user, login.password) = (user.to_owned(), PASSWORD.to_owned());
        }
        Session::open(self.cluster.data_nodes[0].endpoint(), &login).unwrap()
    }

    fn keep(&mut self, case: &str, Exchange { call, reply }: Exchange) {
        self.captured.insert(format!("{case}_call.bin"), call);
        let reply = reply.map(|reply| (format!("{case}_reply.bin"), reply));
        self.captured.extend(reply);
    }

    /// `case` begins with the method's name.
    fn keep_latest(&mut self, case: &str) {
        let method = case.split('_').next().unwrap();
        self.keep(case, self.config_port.take(method, |_| true));
    }

    /// A refusal is as good as a success.
    fn type_statement(&mut self, case: &str, user: &str, zone: &str, sql: &str) {
        self.session(user, zone).execute(sql).ok();
        self.keep_latest(case);
    }

    fn ask_config_node(&mut self, method: &str, case: &str) {
        let caller = Caller::to(self.cluster.config_nodes[0].registered(), self.protocol);
        caller.call::<Fields>(method, &Fields::default()).unwrap();
        self.keep_latest(case);
    }

    fn statements(&mut self) {
        let mut root = self.session("root", "UTC");
        let create_user = format!("CREATE USER analyst '{PASSWORD}'");
        for statement in [&create_user, "GRANT ALL ON root.** TO USER analyst"] {
            root.execute(statement).unwrap();
        }
        self.type_statement("showCQ_empty", "root", "UTC", "SHOW CQS");
        for (name, frame) in self.committed.clone() {
            let case = name.strip_suffix("_call.bin");
            if let Some(case) = case.filter(|case| case.starts_with("createCQ")) {
                let call = Message::read(&frame).unwrap();
                let ConfigNodeCreateCQArgs { req } = call.decode().unwrap();
                self.type_statement(case, &req.username, &req.zone_id, &req.sql);
                if case == "createCQ_monthly" {
                    self.type_statement("createCQ_duplicate", "root", &req.zone_id, &req.sql);
                }
            }
        }
        self.type_statement("dropCQ_unknown", "root", "UTC", "DROP CQ missing");
        self.type_statement("dropCQ_ok", "root", "UTC", "DROP CQ short_range");
    }

    /// No forwarder can be put before a DataNode's internal port. So it is sent the committed
    /// calls for their replies, and is then killed, and the ConfigNode's calls are taken there.
    fn runs(&mut self, cqs: &[Definition]) {
        let internal = self.cluster.data_nodes[0].registered().clone();
        let mut running = Vec::new();
        for (id, case) in RUNNING {
            if let Some(call) = self.committed.get(&format!("{case}_call.bin")) {
                let reply = Caller::to(&internal, self.protocol).exchange(call).unwrap();
                self.captured.insert(format!("{case}_reply.bin"), reply);
            }
            if let Some(cq) = cqs.iter().find(|cq| cq.id == id) {
                self.session(&cq.user, &cq.zone).execute(&cq.sql).unwrap();
                running.push((id, case));
            }
        }
        self.cluster.data_nodes[0].kill();
        let recorder = Recorder::start(&internal, None, self.protocol);
        for (id, case) in running {
            let is_its = |call: &[u8]| inner_fields(call).contains(&(6, id.into()));
            self.keep(case, recorder.take("executeCQ", is_its));
        }
    }

    fn drop_all_but(&self, is_kept: impl Fn(&str) -> bool) {
        let stock = Caller::to(self.cluster.config_nodes[0].endpoint(), self.protocol);
        for cq in stock.listed().iter().filter(|cq| !is_kept(&cq.cq_id)) {
            stock.drop_cq(&cq.cq_id);
        }
    }

    /// Lists the CQs that the committed reply lists.
    fn listing(&mut self) {
        if let Some(frame) = self.committed.get("showCQ_filled_reply.bin") {
            let reply: ConfigNodeShowCQResult = Message::read(frame).unwrap().decode().unwrap();
            let listed = reply.result_value.unwrap().cq_list;
            self.drop_all_but(|id| listed.iter().any(|cq| cq.cq_id == id));
            self.ask_config_node("showCQ", "showCQ_filled");
        }
    }

    /// The ConfigNode's snapshot, with none but `cqs` left in it.
    fn snapshot(&mut self, cqs: &[Definition]) -> Vec<u8> {
        self.drop_all_but(|id| cqs.iter().any(|cq| cq.id == id));
        let node = &mut self.cluster.config_nodes[0];
        node.stop().unwrap();
        let written = fs::read(find_snapshot(node.home()).unwrap()).unwrap();
        node.start().unwrap();
        written
    }
}

/// What of a frame is the same in every capture. The sequence number never is.
pub fn lasting_part(frame: &[u8]) -> (Protocol, Kind, String, Fields) {
    let message = Message::read(frame).unwrap();
    let mut body: Fields = message.decode().unwrap();
    if let Some((_, Value::Struct(Fields(fields)))) = body.0.first_mut() {
        let is_of = |id: &&str| fields.contains(&(1, (*id).into()));
        match (message.method, message.kind) {
            ("createCQ", Kind::Call) if MOVING_BOUNDARIES.iter().any(is_of) => {
                fields.retain(|(id, _)| *id != 3);
            }
            ("executeCQ", Kind::Call) => {
                if let [_, (2, Value::I64(start)), (3, Value::I64(end)), ..] = &mut fields[..] {
                    (*start, *end) = (0, *end - *start);
                }
            }
            // Beside their status, they are full of ports and settings.
            (method, _) if DISCOVERY.contains(&method) => {
                for (_, value) in fields.iter_mut().skip(1) {
                    *value = Value::Bool(true);
                }
            }
            _ => {}
        }
    }
    let method = message.method.to_owned();
    (message.protocol, message.kind, method, body)
}

/// A snapshot's CQs, without what depends on the day.
pub fn lasting_cqs(file: &[u8]) -> Vec<Definition> {
    let records = snapshot::read(file).unwrap().records.into_iter();
    let mut cqs: Vec<_> = records.map(|record| record.definition).collect();
    for cq in &mut cqs {
        if MOVING_BOUNDARIES.contains(&cq.id.as_str()) {
            cq.boundary.0 = 0;
        }
    }
    cqs
}

/// Writes a captured file, and returns its path if it differs from the committed one: that in
/// the release's own folder, or else that of 2.0.1-beta.
fn save<T: PartialEq>(
    release: &str,
    path: &str,
    captured: &[u8],
    lasting: fn(&[u8]) -> T,
) -> Option<String> {
    let own = format!("{release}/{path}");
    let target = Path::new(CAPTURED).join(&own);
    fs::create_dir_all(target.parent().unwrap()).unwrap();
    fs::write(target, captured).unwrap();
    let has_own = Path::new(COMMITTED).join(&own).exists();
    let expected = committed(if has_own { &own } else { path });
    (lasting(&expected) != lasting(captured)).then_some(own)
}

pub fn committed(path: &str) -> Vec<u8> {
    fs::read(Path::new(COMMITTED).join(path)).unwrap()
}

/// A later one of `snapshots` holds a part of the first one's CQs.
fn assert_capture_equals_fixtures(protocol: Protocol, precision: &str, snapshots: &[&str]) {
    static ONE_CLUSTER: Mutex<()> = Mutex::new(());
    let _turn = ONE_CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
    let snapshot_path = |case| format!("snapshots/{case}/cq_info.snapshot");
    let mut differences = Vec::new();
    let mut capture = Capture::start(protocol, precision);
    let release = wait_for("the release", || {
        capture.cluster.leader()?.1.data_nodes[0].version.clone()
    });
    for method in DISCOVERY {
        capture.ask_config_node(method, method);
    }
    capture.statements();
    capture.runs(&lasting_cqs(&committed(&snapshot_path(snapshots[0]))));
    capture.listing();
    for name in capture.committed.keys() {
        let path = format!("frames/{protocol}_{precision}_{name}");
        let frame = capture.captured.get(name).expect(&path);
        differences.extend(save(&release, &path, frame, lasting_part));
    }
    // The protocol leaves no trace in a snapshot.
    for case in snapshots.iter().filter(|_| protocol == Protocol::Binary) {
        let path = snapshot_path(case);
        let written = capture.snapshot(&lasting_cqs(&committed(&path)));
        differences.extend(save(&release, &path, &written, lasting_cqs));
    }
    println!("The new files are in {CAPTURED}/{release}");
    assert!(differences.is_empty(), "these differ: {differences:#?}");
}

#[test]
#[ignore = "checks the fixtures rather than the shim"]
fn binary_ms() {
    assert_capture_equals_fixtures(Protocol::Binary, "ms", &["many", "one"]);
}

#[test]
#[ignore = "checks the fixtures rather than the shim"]
fn binary_us() {
    assert_capture_equals_fixtures(Protocol::Binary, "us", &["us"]);
}

#[test]
#[ignore = "checks the fixtures rather than the shim"]
fn binary_ns() {
    assert_capture_equals_fixtures(Protocol::Binary, "ns", &["ns", "empty"]);
}

#[test]
#[ignore = "checks the fixtures rather than the shim"]
fn compact_ms() {
    assert_capture_equals_fixtures(Protocol::Compact, "ms", &["many"]);
}

#[test]
#[ignore = "checks the fixtures rather than the shim"]
fn compact_ns() {
    assert_capture_equals_fixtures(Protocol::Compact, "ns", &["ns"]);
}
