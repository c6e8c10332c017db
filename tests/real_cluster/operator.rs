//! What an operator sees of the shared shim, and a clock with which months pass at once.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::RwLockWriteGuard;
use std::{fs, thread};

use iotdb_cq_shim::internals::admin::Contact;
use serde_json::Value;

use crate::fixture::{Deployment, UTC, exclusive, ok};
use crate::support::stand_in::{Clock, Running, at};
use crate::support::wait_for;
use crate::way::has_only_a_login;

const WATCH: &str = "CQ_SHIM_WATCH_MONTHS";

/// Takes an entry of `list --json`. Periods that wait out a late call have their rows.
pub fn has_rows_to_repair(cq: &Value) -> bool {
    let mut to_do = cq["to_do"].as_array().unwrap().iter();
    to_do.any(|periods| periods["reason"] != "late_call")
}

impl Deployment {
    /// The CQ's entry in `list --json`.
    #[track_caller]
    pub fn listed(&self, id: &str) -> Value {
        let cqs: Vec<Value> =
            serde_json::from_str(&ok(self.shim.run(&["list", "--json"]))).unwrap();
        cqs.into_iter().find(|cq| cq["id"] == id).expect(id)
    }

    #[track_caller]
    pub fn await_health(&self, id: &str, health: &str) -> Value {
        wait_for(&format!("{id} to be {health}"), || {
            Some(self.listed(id)).filter(|cq| cq["health"] == health)
        })
    }

    /// The CQ's runs of one kind in `history --json`.
    #[track_caller]
    pub fn runs(&self, id: &str, kind: &str) -> Vec<Value> {
        let history = ok(self.shim.run(&["history", id, "--json"]));
        let history: Value = serde_json::from_str(&history).unwrap();
        let runs = history["runs"].as_array().unwrap().iter();
        runs.filter(|run| run["kind"] == kind).cloned().collect()
    }

    /// The standard error of a command that must end with status 1.
    #[track_caller]
    pub fn refuses(&self, args: &[&str]) -> String {
        Running::spawn(&mut self.shim.command(args)).output(1).1
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        ok(self.shim.run(args))
    }

    /// Runs a statement as root, on the shim's SQL port.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        ok(self.sql_port(UTC).execute(sql));
    }

    /// The verdict and the finding of `doctor` on the CQs.
    pub fn diagnosis(&self) -> (String, String) {
        self.diagnosis_of("cqs")
    }

    pub fn diagnosis_of(&self, name: &str) -> (String, String) {
        let output = self.shim.command(&["doctor", "--json"]).output().unwrap();
        let checks: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let check = checks.iter().find(|check| check["name"] == name).unwrap();
        let text = |key: &str| check[key].as_str().unwrap().to_owned();
        (text("verdict"), text("finding"))
    }

    pub fn metrics(&self) -> String {
        let admin = Contact::read(&self.shim.data_dir()).unwrap().admin;
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        let reply = agent.get(format!("http://{admin}/metrics")).call().unwrap();
        reply.into_body().read_to_string().unwrap()
    }

    /// What `verify --json` says of each CQ. It must end with this status.
    #[track_caller]
    pub fn verify(&self, args: &[&str], code: i32) -> Vec<Value> {
        let mut command = self.shim.command(&[&["verify", "--json"], args].concat());
        serde_json::from_str(&Running::spawn(&mut command).output(code).0).unwrap()
    }

    /// Every CQ must have rows to compare, and all must be right.
    #[track_caller]
    pub fn require_no_finding(&self) {
        let cqs = self.verify(&[], 0);
        assert!(
            !cqs.is_empty() && cqs.iter().all(|cq| !cq["checked"].is_null()),
            "{cqs:#?}"
        );
    }

    /// Waits for a health that `list` and `doctor` must both explain with `cause`.
    #[track_caller]
    pub fn await_trouble(&self, id: &str, health: &str, cause: &str) -> Value {
        let listed = self.await_health(id, health);
        let (table, (verdict, finding)) = (self.cli(&["list"]), self.diagnosis());
        assert!(table.contains(cause), "{table}");
        assert!(
            finding.contains(&format!("{id:?} is {health}")),
            "{finding}"
        );
        assert!(finding.contains(cause) && verdict != "ok", "{finding}");
        listed
    }

    /// Waits until no CQ has anything left to run, and then all must be well.
    #[track_caller]
    pub fn await_all_well(&self) {
        let cqs = wait_for("the CQs to catch up", || {
            let cqs: Vec<Value> = serde_json::from_str(&self.cli(&["list", "--json"])).unwrap();
            let is_idle = |cq: &Value| cq["due"] == 0 && !has_rows_to_repair(cq);
            cqs.iter().all(is_idle).then_some(cqs)
        });
        assert!(cqs.iter().all(|cq| cq["health"] == "ok"), "{cqs:#?}");
        let (verdict, finding) = self.diagnosis();
        assert_eq!(verdict, "ok", "{finding}");
    }
}

/// A shared cluster behind a shim that has an empty catalog and a clock of its own. IoTDB's
/// clock matters only to a TTL.
pub struct Rewound {
    deployment: RwLockWriteGuard<'static, Deployment>,
    pub clock: Clock,
}

impl Rewound {
    pub fn to(time: &str) -> Self {
        Self::to_ms(at(time))
    }

    /// The same, and the shim has root's login.
    pub fn with_login(time: &str) -> Self {
        let mut rewound = Self::to(time);
        let root = rewound.cluster.root(UTC);
        rewound.log_in_as(&root.user, &root.password);
        rewound
    }

    /// Returns the password's file.
    pub fn log_in_as(&mut self, user: &str, password: &str) -> PathBuf {
        let file = ok(self.shim.set_login(user, password));
        self.start_shim();
        file
    }

    /// With the privileges that docs/installation.md names, and no others.
    pub fn log_in_as_in_the_manual(&mut self) -> PathBuf {
        const PASSWORD: &str = "Long-enough-1";
        self.prepare("the manual's login", || {
            self.execute(&format!("CREATE USER cq_shim '{PASSWORD}'"));
            self.execute("GRANT READ ON root.db.** TO USER cq_shim");
            self.execute("GRANT READ, WRITE_DATA ON root.out.** TO USER cq_shim");
            if has_only_a_login() {
                self.execute("GRANT SYSTEM, SECURITY ON root.** TO USER cq_shim");
                self.execute("GRANT WRITE_SCHEMA ON root.out.** TO USER cq_shim");
            }
        });
        self.log_in_as("cq_shim", PASSWORD)
    }

    pub fn to_ms(time_ms: i64) -> Self {
        let mut rewound = Self {
            deployment: exclusive(),
            clock: Clock::showing(time_ms),
        };
        ok(rewound.shim.stop());
        fs::rename(rewound.shim.data_dir(), rewound.set_aside()).unwrap();
        // The watch would find a test's late points at any moment.
        rewound.shim.options.env = vec![rewound.clock.variable(), (WATCH.into(), "0".into())];
        rewound.start_shim();
        rewound
    }

    pub fn watch_as_by_default(&mut self) {
        self.shim.options.env.retain(|(name, _)| name != WATCH);
        self.start_shim();
    }

    /// The clock runs on from there, so choose a time well before the next hour.
    pub fn skip_to(&self, time: &str) {
        self.clock.set(at(time));
    }

    pub fn start_shim(&mut self) {
        ok(self.shim.restart());
        ok(self.shim.wait_for_open_gate());
    }

    /// Where the other tests' catalog is meanwhile.
    fn set_aside(&self) -> PathBuf {
        self.shim.data_dir().with_extension("aside")
    }
}

impl Deref for Rewound {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

impl DerefMut for Rewound {
    fn deref_mut(&mut self) -> &mut Deployment {
        &mut self.deployment
    }
}

impl Drop for Rewound {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.shim.log();
            let lines = Vec::from_iter(log.lines());
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("The shim:\n{tail}\n{:?}", self.shim.run(&["list"]));
        }
        self.shim.kill();
        fs::remove_dir_all(self.shim.data_dir()).unwrap();
        fs::rename(self.set_aside(), self.shim.data_dir()).unwrap();
        self.shim.options.env.clear();
        self.shim.options.args.clear();
        self.start_shim();
    }
}
