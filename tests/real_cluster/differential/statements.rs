//! A seeded statement over the tree model's clauses.

use fastrand::Rng;

use super::points::{DEVICES, FAMILIES, NUMBERS};

/// Stands for the path below which a statement writes.
pub const TARGET: &str = "TARGET";

pub const ZONES: [&str; 4] = [
    "Europe/Berlin",
    "Asia/Kolkata",
    "America/New_York",
    "+08:00",
];
const DAYS: [&str; 2] = ["2024-10-24", "2024-10-30"];
const WEEKS: [&str; 2] = ["2024-10-14", "2024-11-12"];
const MONTHS: [&str; 2] = ["2024-09-01", "2024-12-02"];

/// The clauses of RESAMPLE, the durations of GROUP BY that go with them, and the dates to run.
#[rustfmt::skip]
pub const SCHEDULES: [(&str, &[&str], [&str; 2]); 10] = [
    ("EVERY 1day", &["1day", "1day", "12hour", "1h", "8h"], DAYS),
    ("EVERY 1day BOUNDARY 2024-01-01T06:00:00", &["1day", "8hour"], DAYS),
    ("EVERY 1day RANGE 2day", &["1day", "2day, 1day"], DAYS),
    ("EVERY 1d", &["1d", "6h", "7h", "2h, 6h"], DAYS),
    ("EVERY 1d RANGE 3d, 1d", &["1d", "12h", "1d, 12h"], DAYS),
    ("EVERY 1week", &["1week", "1day"], WEEKS),
    ("EVERY 1w BOUNDARY 1000", &["1w", "1d"], WEEKS),
    ("EVERY 1mo", &["1mo", "32d", "1day", "24h"], MONTHS),
    ("EVERY 1mo RANGE 2mo", &["1mo"], MONTHS),
    ("EVERY 1mo BOUNDARY 2024-01-31", &["1mo"], MONTHS),
];

pub struct Drawn {
    /// From RESAMPLE to END.
    pub text: String,
    pub dates: [&'static str; 2],
}

struct Dice(Rng);

pub fn draw(seed: u64) -> Drawn {
    let mut dice = Dice(Rng::with_seed(seed));
    let (resample, durations, dates) = dice.pick(&SCHEDULES);
    let group_by = (!dice.one_in(3)).then(|| dice.pick(durations));
    let (zone, body) = (dice.pick(&ZONES), dice.body(group_by));
    Drawn {
        text: format!("RESAMPLE {resample} WITH (zone = '{zone}') BEGIN {body} END"),
        dates,
    }
}

impl Dice {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.0.usize(..all.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.0.u32(..count) == 0
    }

    /// One of `all` once in so many times, with a series for each `#`.
    fn maybe(&mut self, count: u32, all: &[&str]) -> String {
        let form = if self.one_in(count) {
            self.pick(all)
        } else {
            ""
        };
        form.replace('#', self.pick(&NUMBERS))
    }

    fn column(&mut self, is_grouped: bool) -> String {
        #[rustfmt::skip]
        let forms: &[&str] = match is_grouped {
            true => &[
                "sum(#)", "sum(#)", "count(#)", "avg(#)", "max_value(#)", "min_value(#)", "extreme(#)",
                "first_value(#)", "last_value(#)", "max_time(#)", "stddev(#)", "max_by(time, #)",
                "sum(#) / (count(#) * 2)", "sum(# * 1.1)", "diff(sum(#))", "sum(diff(#))",
                "last_value(note)", "count(ok)", "last_value(ok)", "time_duration(#)",
                "sum(CASE WHEN # > 10 THEN 1 ELSE 0 END)", "count_if(# > 5, KEEP >= 2)",
            ],
            false => &[
                "#", "#", "#", "note", "ok", "# * 1.1 + 3", "abs(#)", "# > 10", "diff(#)",
                "cast(# AS TEXT)", "round(#, 1)", "s1 + #",
            ],
        };
        self.maybe(1, forms)
    }

    fn body(&mut self, group_by: Option<&str>) -> String {
        let family = format!("root.db.{}", self.pick(&FAMILIES));
        let count = self.0.usize(1..=3);
        let mut columns = Vec::from_iter((0..count).map(|_| self.column(group_by.is_some())));
        let names = ["v", "`path`", "`x y`"][..count].join(", ");
        let mut devices = DEVICES;
        self.0.shuffle(&mut devices);
        let [first, second] = [0, 1].map(|place| format!("{family}.{}", devices[place]));
        let wildcard = format!("{family}.{}", self.pick(&["*.*", "**", "s.*", "*.m*"]));
        let (mut level, mut by_device) = ("", false);
        let (into, from) = match (self.0.u8(..8), group_by) {
            (0 | 1, _) => (format!("{TARGET}.d({names})"), first),
            (2, _) => {
                by_device = self.0.bool();
                let into = format!("{TARGET}.p({names}), {TARGET}.q({names})");
                (into, format!("{first}, {second}"))
            }
            (3, None) => {
                by_device = self.0.bool();
                columns = vec![self.pick(&["*", "s*", "s1, note", "*i*, ok"]).to_owned()];
                let into = self.pick(&["${3}.${4}(::)", "`x`.::(::)", "${3}.${4}(copy_${5})"]);
                (format!("{TARGET}.{into}"), wildcard)
            }
            (3, Some(_)) => {
                columns.truncate(1);
                level = ", LEVEL = 3";
                let from = self.pick(&["#.s.*, #.n.*", "#.n.**, #.s.**", "#.*.*"]);
                (
                    format!("{TARGET}.p(v), {TARGET}.q(v)"),
                    from.replace('#', &family),
                )
            }
            (4, Some(_)) => {
                level = ", LEVEL = 2";
                (format!("{TARGET}.all({names})"), wildcard)
            }
            _ => {
                by_device = true;
                (format!("{TARGET}.${{3}}.${{4}}({names})"), wildcard)
            }
        };
        #[rustfmt::skip]
        let filter = self.maybe(3, &[
            "WHERE # > 5", "WHERE ok = true", "WHERE k > 3 OR s1 > 40", "WHERE # BETWEEN 0 AND 50 AND k != 4",
            "WHERE note LIKE 'it%'", "WHERE note IN ('on', '停')", "WHERE # - # = 0", "WHERE (k > 3 AND ok = true) OR # < 0",
        ]);
        let grouping = group_by.map(|durations| {
            let having = self.maybe(6, &["HAVING count(#) > 2", "HAVING sum(#) > 300"]);
            format!("GROUP BY({durations}){level} {having}")
        });
        let fill = self.maybe(
            5,
            &[
                "FILL(PREVIOUS)",
                "FILL(LINEAR)",
                "FILL(0)",
                "FILL(PREVIOUS, 1d)",
            ],
        );
        let order = match by_device {
            true => self.maybe(
                5,
                &[
                    "ORDER BY DEVICE DESC",
                    "ORDER BY TIME DESC",
                    "ORDER BY TIME, DEVICE DESC",
                ],
            ),
            false => self.maybe(8, &["ORDER BY TIME DESC", "ORDER BY TIME ASC"]),
        };
        let limit = match group_by {
            None => self.maybe(6, &["LIMIT 3", "LIMIT 20 OFFSET 2"]),
            Some(_) => String::new(),
        };
        format!(
            "SELECT {} INTO {into} FROM {from} {filter} {} {fill} {order} {limit} {}",
            columns.join(", "),
            grouping.unwrap_or_default(),
            if by_device { "ALIGN BY DEVICE" } else { "" }
        )
    }
}
