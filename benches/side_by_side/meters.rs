//! Readings on the real DataNode, and the check of the sums that are made of them.

use std::ops::Range;

use iotdb_cq_shim::internals::lab::Session;

/// How many meters one statement fills.
const COPIES_MAX: usize = 20;

/// The devices `m0`, `m1`… of one database, each with a series `s`.
pub struct Meters {
    pub database: &'static str,
    pub count: usize,
    pub step_ms: i64,
}

impl Meters {
    /// It differs with the time and the meter, so that a misplaced sum is a wrong one.
    pub fn reading(&self, meter: usize, time_ms: i64) -> i64 {
        time_ms / self.step_ms % 997 + meter as i64
    }

    pub fn times(&self, range: Range<i64>) -> impl Iterator<Item = i64> {
        range.step_by(self.step_ms as usize)
    }

    pub fn total(&self, range: Range<i64>) -> i64 {
        let at = |time| (0..self.count).map(move |meter| self.reading(meter, time));
        self.times(range).flat_map(at).sum()
    }

    pub fn load(&self, session: &mut Session, range: Range<i64>) {
        let database = self.database;
        let points = self.times(range).map(|time| (time, self.reading(0, time)));
        session.insert(&format!("{database}.m0"), points).unwrap();
        for meters in Vec::from_iter(1..self.count).chunks(COPIES_MAX) {
            let readings = list(meters.iter().map(|meter| format!("s + {meter}")));
            let series = list(meters.iter().map(|meter| format!("{database}.m{meter}(s)")));
            let copy = format!("SELECT {readings} INTO {series} FROM {database}.m0");
            session.execute(&copy).unwrap();
        }
        session.execute(&format!("FLUSH {database}")).unwrap();
    }

    /// The query that sums each meter into its namesake in `target`.
    pub fn sums(&self, target: &str, group_by: &str) -> String {
        let source = self.database;
        format!(
            "SELECT sum(s) INTO {target}.${{2}}(total) FROM {source}.* GROUP BY({group_by}) ALIGN BY DEVICE"
        )
    }

    /// Makes a fresh `target` with its regions and series, from the reading before `from_ms`.
    pub fn prepare(&self, session: &mut Session, target: &str, from_ms: i64) {
        let step_ms = self.step_ms;
        let before = format!("[{}, {from_ms}), {step_ms}ms", from_ms - step_ms);
        for sql in [
            format!("CREATE DATABASE {target}"),
            self.sums(target, &before),
            format!("FLUSH {target}"),
        ] {
            session.execute(&sql).unwrap();
        }
    }

    /// Asserts that `target` has the right row for each period between two edges, and no other.
    pub fn check(&self, session: &mut Session, target: &str, edges: &[i64]) {
        self.check_times(session, target, edges, |_| true);
    }

    /// For too many meters to select at once: each one's rows add up to its readings.
    pub fn check_totals(
        &self,
        session: &mut Session,
        devices: &str,
        name: &str,
        range: Range<i64>,
    ) {
        let query = format!(
            "SELECT sum({name}) FROM {devices} WHERE time >= {} ALIGN BY DEVICE",
            range.start
        );
        let rows = session.execute(&query).unwrap();
        assert_eq!(rows.len(), self.count, "devices in {devices}");
        for row in rows {
            let device = row.values[0].text().unwrap();
            let meter = device.rsplit_once(".m").unwrap().1.parse().unwrap();
            let readings = self
                .times(range.clone())
                .map(|time| self.reading(meter, time));
            let sum = readings.sum::<i64>() as f64;
            assert_eq!(row.values[1].number(), Some(sum), "{device}");
        }
    }

    /// The same as `check` if only some times count. A period without any has no row.
    pub fn check_times(
        &self,
        session: &mut Session,
        target: &str,
        edges: &[i64],
        counts: impl Fn(i64) -> bool,
    ) {
        let series = list((0..self.count).map(|meter| format!("m{meter}.total")));
        let (from, to) = (edges[0], edges[edges.len() - 1]);
        let query = format!("SELECT {series} FROM {target} WHERE time >= {from} AND time < {to}");
        let rows = session.execute(&query).unwrap();
        let periods = edges.windows(2).map(|period| {
            (
                period[0],
                Vec::from_iter(
                    self.times(period[0]..period[1])
                        .filter(|time| counts(*time)),
                ),
            )
        });
        let periods = Vec::from_iter(periods.filter(|(_, times)| !times.is_empty()));
        assert_eq!(rows.len(), periods.len(), "rows in {target}");
        for (row, (start, times)) in rows.iter().zip(periods) {
            let sum = |meter| {
                Some(
                    times
                        .iter()
                        .map(|time| self.reading(meter, *time))
                        .sum::<i64>() as f64,
                )
            };
            let found = Vec::from_iter(row.values.iter().map(|value| value.number()));
            let expected = Vec::from_iter((0..self.count).map(sum));
            assert_eq!((row.time, found), (start, expected), "in {target}");
        }
    }
}

/// The edges of periods of one length.
pub fn even_edges(range: &Range<i64>, length_ms: i64) -> Vec<i64> {
    let starts = range.clone().step_by(length_ms as usize);
    starts.chain([range.end]).collect()
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}
