//! `snapshot export` and `snapshot import`.

use std::fs;

use iotdb_cq_shim::calendar::{Precision, Timestamp};
use iotdb_cq_shim::internals::cq::{
    Cause, LogEntry, Origin, PeriodState, SeriesChanges, State, Value, ValueChange,
};
use iotdb_cq_shim::internals::lab::Scratch;
use iotdb_cq_shim::internals::snapshot::{self, Decoder, LogWriter, Record};
use iotdb_cq_shim::internals::store::{Log, MemoryLog};
use iotdb_cq_shim::internals::wire::{TCreateCQReq, TSStatus, code};

use crate::assert_says;
use crate::owner::owned_by;
use crate::support::resources::cap_memory_growth;
use crate::support::stand_in::*;
use crate::support::{wait_for, wait_until};

/// A file that is removed with this value.
pub struct Backup {
    pub path: String,
    _folder: Scratch,
}

impl Backup {
    /// Exports with these further arguments.
    #[track_caller]
    pub fn of(shim: &Shim, args: &[&str]) -> Self {
        let folder = Scratch::new().unwrap();
        let path = folder.path().join("cqs").to_str().unwrap().to_owned();
        shim.succeeds(&[&["snapshot", "export", &path], args].concat());
        Self {
            path,
            _folder: folder,
        }
    }

    /// The snapshot of a ConfigNode that has run this CQ until [`START`].
    pub fn of_config_node(request: TCreateCQReq) -> Self {
        let (_rig, source) = Rig::solo(&[]);
        source.create(request);
        Self::of(&source, &["--format", "legacy"])
    }

    /// Exports once all rows are flushed, so that an import has none to write again.
    #[track_caller]
    pub fn flushed(shim: &Shim) -> Self {
        let is_safe = |cq: &Record| cq.timeline.ranges(PeriodState::Written).next().is_none();
        wait_for("the flush", || {
            Some(Self::of(shim, &[])).filter(|backup| backup.records().iter().all(is_safe))
        })
    }

    pub fn import(&self) -> [&str; 3] {
        ["snapshot", "import", &self.path]
    }

    /// Its CQs, without the tokens that an import replaces.
    pub fn records(&self) -> Vec<Record> {
        snapshot::read(&self.bytes()).unwrap().records
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }
}

#[test]
fn an_import_goes_on_where_the_export_left_off() {
    let (rig, mut old) = Rig::solo(&[]);
    old.create(monthly("monthly"));
    old.create(monthly("paused"));
    old.succeeds(&["pause", "paused"]);
    rig.pass_hours(24 * 50, &old);
    assert_eq!(rig.settled_windows("monthly", &old), months(1..3));
    let live = Backup::flushed(&old);
    assert!(old.process.stop().unwrap().success());
    assert_eq!(Backup::of(&old, &[]).bytes(), live.bytes());

    rig.clock.set(at("2024-06-15"));
    let new = rig.leading_shim(&[]);
    assert_says(new.succeeds(&live.import()), "Imported 2 CQ(s)");
    assert_eq!(rig.settled_windows("monthly", &new), months(1..6));
    let paused = new.cq("paused");
    assert_eq!((paused.state, paused.due), (State::Paused, 5));
}

#[test]
fn a_killed_shims_catalog_can_be_exported() {
    let (_rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    let live = Backup::of(&shim, &[]);
    shim.process.kill();
    assert_eq!(Backup::of(&shim, &[]).bytes(), live.bytes());
}

#[test]
fn an_import_is_all_or_nothing() {
    let (rig, mut shim) = Rig::solo(&[]);
    for id in ["a", "b", "c"] {
        shim.create(monthly(id));
    }
    let backup = Backup::of(&shim, &[]);
    shim.drop_cq("a");
    shim.drop_cq("c");
    let refusal = shim.refuses(&backup.import());
    assert_says(refusal, "nothing was imported: CQ b has already been");
    shim.restart();
    assert_eq!(shim.owned(), ["b"]);

    shim.drop_cq("b");
    rig.config_nodes.hold_cq(hourly("c"));
    let refusal = shim.refuses(&backup.import());
    assert_says(refusal, "the ConfigNode runs a CQ c");
    shim.drop_cq("c");
    let whole = backup.bytes();
    fs::write(&backup.path, &whole[..whole.len() - 10]).unwrap();
    shim.refuses(&backup.import());
    assert!(shim.owned().is_empty());
}

#[test]
fn a_file_of_another_precision_is_refused() {
    let (_rig, source) = Rig::solo(&[]);
    source.create(hourly("cq"));
    let rig = Rig::new(1, 1);
    rig.config_nodes.raft().cluster.precision = Precision::Ns;
    let shim = rig.leading_shim(&[]);
    for format in ["v3", "legacy"] {
        let backup = Backup::of(&source, &["--format", format]);
        assert_says(shim.refuses(&backup.import()), "in ms, not in ns");
    }
    assert!(shim.owned().is_empty());
}

#[test]
fn a_failed_export_keeps_the_earlier_file() {
    let (_rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    let backup = Backup::of(&shim, &[]);
    let earlier = backup.bytes();
    let as_legacy = ["snapshot", "export", &backup.path, "--format", "legacy"];
    assert_says(shim.refuses(&as_legacy), "cq");
    assert_eq!(backup.bytes(), earlier);
}

#[test]
fn an_empty_catalog_replaces_no_backup_that_has_cqs() {
    let (_rig, mut shim) = Rig::solo(&[]);
    let backup = Backup::of(&shim, &[]);
    let export = ["snapshot", "export", &backup.path];
    assert_says(shim.succeeds(&export), "Wrote 0 CQ(s)");
    shim.create(monthly("cq"));
    shim.succeeds(&export);
    let earlier = backup.bytes();

    shim.drop_cq("cq");
    assert_says(shim.refuses(&export), "this file holds 1 CQ(s)");
    assert!(shim.process.stop().unwrap().success());
    assert_says(shim.refuses(&export), "this file holds 1 CQ(s)");
    assert_eq!(backup.bytes(), earlier);

    fs::write(&backup.path, &earlier[..earlier.len() - 1]).unwrap();
    assert_says(shim.refuses(&export), "this file may hold CQs");
    fs::write(&backup.path, "").unwrap();
    shim.succeeds(&export);
}

#[test]
fn commands_wait_for_a_confignode_that_is_warming_up() {
    let snapshot = Backup::of_config_node(hourly("cq"));
    let (rig, shim) = Rig::solo(&[]);
    let answer = |code| rig.config_nodes.raft().cluster.status = TSStatus::bare(code);
    for (command, method, owned) in [
        (&snapshot.import()[..], "showCQ", 1),
        (&["backfill", "cq", "--last", "1"], "showTTL", 1),
        (&["handback"], "showCQ", 0),
        (&["adopt", &snapshot.path], "showCQ", 1),
    ] {
        answer(code::LEADER_WARMING_UP);
        let before = rig.config_nodes.calls_of(method);
        let running = shim.spawn(command);
        wait_until("the shim to ask again", || {
            rig.config_nodes.calls_of(method) > before + 3
        });
        answer(code::SUCCESS);
        running.output(0);
        assert_eq!(shim.owned().len(), owned, "{command:?}");
    }
    assert_eq!(rig.windows("cq", 0), hours(-1..0));
}

/// A file with the CQs of `backup`, and a log of so many entries of 900 KB that don't compress.
fn add_log(backup: &Backup, entries: u64) -> Vec<Vec<u8>> {
    let entry = |revision| LogEntry {
        cq: "dropped".into(),
        zone: "Z".into(),
        origin: Origin {
            revision,
            user: None,
            reason: None,
        },
        cause: Cause::Repair,
        at: Timestamp(0),
        periods: Timestamp(0)..Timestamp(1),
        undoes: None,
        earlier_query: None,
        is_adjustment: false,
        closing: None,
        row_periods: Vec::new(),
        series: vec![SeriesChanges {
            series: "root.db.d.image".into(),
            changes: vec![ValueChange {
                time: Timestamp(0),
                old: Value::Bytes({
                    let mut bytes = vec![0; 900_000];
                    fastrand::fill(&mut bytes);
                    bytes
                }),
                new: Value::Null,
                is_held: false,
            }],
        }],
    };
    let pages = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (log, mut pages) = (Log::new(MemoryLog::default()), Vec::new());
        for revision in 1..=entries {
            log.append(entry(revision)).await.unwrap();
            pages.extend(log.export(Some(revision - 1)).await.unwrap().pages);
        }
        pages
    });
    let (file, mut writer) = (backup.bytes(), LogWriter::default());
    let cqs = file.strip_suffix(&LogWriter::default().end(0)[..]).unwrap();
    let file = [cqs, &writer.pages(&pages), &writer.end(entries + 5)].concat();
    fs::write(&backup.path, file).unwrap();
    pages
}

/// Its pages, and its last revision.
fn log_of(backup: &Backup) -> (Vec<Vec<u8>>, u64) {
    let mut decoder = Decoder::default();
    let pages = decoder.push(&backup.bytes()).unwrap();
    (pages, decoder.finish().unwrap().log.unwrap().last_revision)
}

#[test]
fn a_change_log_larger_than_the_memory_to_spare_goes_through_a_follower_and_back() {
    let rig = Rig::new(2, 1);
    let mut shims = owned_by(&rig, 0);
    shims[0].create(monthly("cq"));
    let backup = Backup::of(&shims[0], &[]);
    let log = (add_log(&backup, 100), 105);
    shims[0].drop_cq("cq");
    for shim in &shims {
        cap_memory_growth(shim.contact().pid, 64);
    }
    assert_says(
        shims[1].succeeds(&backup.import()),
        "1 CQ(s) and a change log",
    );
    assert!(log_of(&Backup::of(&shims[1], &[])) == log);
    assert!(shims[0].process.stop().unwrap().success());
    assert!(log_of(&Backup::of(&shims[0], &[])) == log);
}

#[test]
fn an_import_that_fails_or_is_repeated_leaves_each_page_once() {
    let (_rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    let backup = Backup::of(&shim, &[]);
    let log = (add_log(&backup, 6), 11);
    assert_says(shim.refuses(&backup.import()), "CQ cq has already been");
    assert_eq!(log_of(&Backup::of(&shim, &[])), (Vec::new(), 0));

    // The command would refuse this file before it sends any of it.
    shim.drop_cq("cq");
    let whole = backup.bytes();
    let refusal = shim.admin().import(&whole[..whole.len() - 100]);
    assert_says(refusal.unwrap_err(), "ends inside the change log");
    assert!(shim.owned().is_empty());
    for _ in 0..2 {
        shim.succeeds(&backup.import());
        shim.drop_cq("cq");
        assert!(log_of(&Backup::of(&shim, &[])) == log);
    }

    // A shim that has lost its catalog must not cost the log of the dropped CQs.
    let only_log = Backup::of(&shim, &[]);
    let (_rig, empty) = Rig::solo(&[]);
    let refusal = empty.refuses(&["snapshot", "export", &only_log.path]);
    assert_says(refusal, "this file holds 0 CQ(s) and a change log");
    let shown = shim.succeeds(&["snapshot", "export", &only_log.path]);
    assert_says(shown, "Wrote 0 CQ(s) and a change log");
}
