//! The recipes for times of use, and the month-end routine.

use crate::fixture::{Deployment, hour, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{await_rows, hours, rows};
use crate::recipe_page::{BERLIN, Recipe};
use crate::support::stand_in::{HOUR_MS, at};

fn load_ones(deployment: &Deployment, device: &str, from: &str, to: &str) {
    let points = hours(BERLIN, from, to).map(|hour| (hour * HOUR_MS, 1));
    ok(deployment.data_node(BERLIN).insert(device, points));
}

#[test]
fn peak_and_off_peak() {
    let deployment = Rewound::with_login("2024-04-01T12:10:00+02:00");
    load_ones(&deployment, "root.plant.tariff", "2024-02-20", "2024-05-02");
    let recipe = Recipe::titled("Peak and off-peak");
    recipe.follow(&deployment);
    let [march, april] = ["2024-03-01", "2024-04-01"].map(|date| hour(BERLIN, date) * HOUR_MS);
    assert_eq!(recipe.figures("March 2024"), [320.0, 423.0]);
    // April has 22 weekdays, and one is Easter Monday.
    deployment.skip_to("2024-05-01T12:10:00+02:00");
    await_rows(
        &deployment,
        "root.report.tariff.peak",
        &[(march, vec![320.0]), (april, vec![336.0])],
    );
    await_rows(
        &deployment,
        "root.report.tariff.off_peak",
        &[(march, vec![423.0]), (april, vec![384.0])],
    );
    deployment.require_no_finding();
    let dump = crate::apply::run(&deployment, &["dump"], 0).0;
    assert!(
        dump.contains("outside = 'Mon-Fri 07:00-23:00', except = (2024-03-29, 2024-04-01)"),
        "{dump}"
    );
}

#[test]
fn a_night_has_its_real_hours_and_needs_rows_that_are_fine_enough() {
    let deployment = Rewound::to("2024-11-01T12:10:00+01:00");
    load_ones(&deployment, "root.db.nights", "2024-03-29", "2024-10-29");
    let mut session = deployment.sql_port(BERLIN);
    ok(session.execute(
        "CREATE CQ nights RESAMPLE EVERY 1day BOUNDARY 2024-01-01T22:00:00 WITH (during = '22:00-06:00') BEGIN \
         SELECT sum(s) INTO root.out.nights(s) FROM root.db.nights WHERE s < 0 OR s > 0 GROUP BY(1day) END",
    ));
    deployment.backfill("nights", "2024-03-29", "2024-10-29");
    let mut odd = rows(&deployment, "root.out.nights.s");
    assert_eq!(odd.len(), 213);
    odd.retain(|(_, sum)| *sum != [8.0]);
    let nights = [
        ("2024-03-30T22:00:00+01:00", 7.0),
        ("2024-10-26T22:00:00+02:00", 9.0),
    ];
    assert_eq!(odd, nights.map(|(time, sum)| (at(time), vec![sum])));

    let (_, cause) = refusal(
        &mut session,
        "CREATE CQ weekdays RESAMPLE EVERY 1mo BOUNDARY 2024-01-01T22:00:00 WITH (during = 'Mon-Fri') BEGIN \
         SELECT sum(s) INTO root.out.weekdays(s) FROM root.out.nights GROUP BY(1mo) END",
    );
    assert!(
        cause.contains("the time of use of CQ weekdays has an edge"),
        "{cause}"
    );
}

#[test]
fn the_month_end_routine() {
    let deployment = Rewound::with_login("2024-04-01T12:10:00+02:00");
    for meter in ["root.plant.billed.a", "root.plant.billed.b"] {
        load_ones(&deployment, meter, "2024-03-01", "2024-04-01");
    }
    let recipe = Recipe::titled("The month-end routine");
    recipe.send_statements(&deployment);
    let commands = recipe.commands();
    let (billing, audit) = commands.split_at(3);
    billing.iter().for_each(|args| drop(deployment.cli(args)));
    let late = [(at("2024-03-10T00:30:00"), 5)];
    ok(deployment
        .data_node(BERLIN)
        .insert("root.plant.billed.b", late));
    let said = Vec::from_iter(audit.iter().map(|args| deployment.cli(args)));

    let march = hour(BERLIN, "2024-03-01") * HOUR_MS;
    assert_eq!(
        rows(&deployment, "root.report.bill.b.s"),
        [(march, vec![743.0])]
    );
    let csv = Vec::from_iter(said[1].lines().skip(1));
    assert!(
        csv.len() == 1 && csv[0].contains(",root.report.bill.b.s,743.0,748.0,held,"),
        "{csv:?}"
    );
    deployment.await_all_well();
}
