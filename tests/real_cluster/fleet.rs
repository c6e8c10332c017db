//! One CQ over more devices than one comparison reads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use crate::fixture::{UTC, ok};
use crate::site::Site;

const METERS: usize = 500;

#[test]
#[ignore = "needs the DataNode to itself"]
fn thousands_of_devices_are_repaired_and_other_queries_go_on() {
    let devices = env::var("CQ_SHIM_TEST_DEVICES").map_or(3_000, |text| text.parse().unwrap());
    let site = Site::at("2024-03-10", "fleet");
    for meter in 0..METERS {
        site.load(&format!("g0.m{meter}"), "2024-01-31", "2024-02-02");
    }
    for group in 1..devices / METERS {
        site.execute(&format!(
            "SELECT s INTO root.db.fleet.g{group}.${{4}}(s) FROM root.db.fleet.g0.* ALIGN BY DEVICE"
        ));
    }
    site.execute(
        "CREATE CQ month RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.out.fleet.month.${3}.${4}(s) \
         FROM root.db.fleet.*.* GROUP BY(1mo) ALIGN BY DEVICE END",
    );
    site.backfill("month", "2024-01-01", "2024-03-01");
    site.write("g5.m499", "2024-02-10T00:30:00", 80);

    let (is_done, mut bystander) = (AtomicBool::new(false), site.data_node(UTC));
    let answers = thread::scope(|scope| {
        let asking = scope.spawn(|| {
            let query = "SELECT sum(s) FROM root.db.fleet.g1.* ALIGN BY DEVICE";
            let rounds = std::iter::repeat_with(|| bystander.query(query).map(drop));
            Vec::from_iter(rounds.take_while(|_| !is_done.load(Ordering::Relaxed)))
        });
        let repaired = site.shim.run(&["verify", "month", "--repair"]);
        is_done.store(true, Ordering::Relaxed);
        ok(repaired);
        asking.join().unwrap()
    });
    assert!(!answers.is_empty());
    answers.into_iter().for_each(ok);
    site.has(
        "month",
        "g5.m499",
        &[("2024-01-01", 24.0), ("2024-02-01", 104.0)],
    );
    let total = site.select("SELECT sum(s) FROM root.out.fleet.month.g3.* GROUP BY LEVEL = 3");
    assert_eq!(total[0].1, [48.0 * METERS as f64]);
    assert_eq!(site.replaced("month").len(), 1);
}
