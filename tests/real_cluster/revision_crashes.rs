//! kill -9 at any step of a revision loses no old value.

use iotdb_cq_shim::internals::lab::Session;

use crate::fixture::{UTC, ok};
use crate::readings::rows;
use crate::site::Site;
use crate::support::stand_in::at;
use crate::support::wait_until;

/// The crash points, in the order in which a revision passes them.
const STEPS: [&str; 4] = ["compared", "marked", "logged", "amended"];

/// Each step has a meter of its own, whose February changes and whose March is deleted. The shim
/// dies at that step. `meanwhile` is done while it is down, and `finish` once it is back.
fn crash_at_each_step(name: &'static str, meanwhile: fn(&mut Site), finish: &[&str]) {
    let mut site = Site::at("2024-05-10T12:10:00", name);
    for meter in STEPS {
        site.load(meter, "2024-01-01", "2024-05-01");
    }
    site.roll_up("2024-01-01", "2024-05-01");
    let backfill = ["backfill", "month", "--from", "2024-02", "--to", "2024-04"];
    for step in STEPS {
        site.write(step, "2024-02-10T00:30:00", 5);
        site.delete(step, "2024-03-01", "2024-04-01");
        // The other tests' points too, which must outlive a crash of the DataNode.
        site.execute("FLUSH");
        ok(site.shim.stop());
        let crash = ("CQ_SHIM_TEST_CRASH".into(), step.into());
        site.shim.options.env.push(crash);
        site.start_shim();
        site.refuses(&backfill);
        wait_until("the crash", || !site.shim.is_running());
        site.shim.options.env.pop();
        meanwhile(&mut site);
        site.start_shim();
        // Before the log, since the revision goes on meanwhile.
        let stored = rows(&site, &site.target("month", step));

        let changes = [
            site.change(("month", step), "2024-02", 696.0, 701.0),
            site.change(("month", step), "2024-03", 744.0, None),
        ];
        let logged = site.replaced("month");
        for change @ (time, _, old, _) in &changes {
            let is_stored = stored.contains(&(*time, Vec::from_iter(*old)));
            assert!(is_stored || logged.contains(change), "{step}: {change:?}");
        }

        wait_until("the backfill to end", || {
            let listed = site.listed("month");
            let mut backfills = listed["backfills"].as_array().unwrap().iter();
            backfills.all(|one| one["running"] == false)
        });
        site.cli(&[&backfill[..], &["--restart"], finish].concat());
        site.await_all_well();
        let months = [("2024-01", 744.0), ("2024-02", 701.0), ("2024-04", 720.0)];
        site.has("month", step, &months);
        site.has("quarter", step, &[("2024-01", 1_445.0)]);
        let quarter = site.change(("quarter", step), "2024-01", 2_184.0, 1_445.0);
        assert!(site.replaced("quarter").contains(&quarter), "{step}");
        let logged = site.replaced("month");
        assert!(changes.iter().all(|one| logged.contains(one)), "{step}");
    }
    let march = site.change(("month", "amended"), "2024-03", 744.0, None);
    site.cli(&["undo", "month"]);
    let stored = rows(&site, &march.1);
    assert!(stored.contains(&(at("2024-03"), vec![744.0])), "{stored:?}");
}

#[test]
fn of_the_shim() {
    crash_at_each_step("shim_killed", |_| {}, &[]);
}

/// A DataNode that has crashed may have lost source points, so changes are held without `--force`.
#[test]
fn of_the_data_node() {
    let kill_data_node = |site: &mut Site| {
        site.cluster.data_nodes[0].kill();
        // A DataNode can't start without its ConfigNode's address, where the shim listens.
        ok(site.shim.restart());
        ok(site.cluster.data_nodes[0].start());
        ok(site.cluster.wait_until_running());
        wait_until("the rows", || {
            let (node, root) = (
                site.cluster.data_nodes[0].endpoint(),
                site.cluster.root(UTC),
            );
            let read = |mut one: Session| one.execute("SELECT count(s) FROM root.*.node_killed.**");
            Session::open(node, &root).and_then(read).is_ok()
        });
    };
    crash_at_each_step("node_killed", kill_data_node, &["--force"]);
}
