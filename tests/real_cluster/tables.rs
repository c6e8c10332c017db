//! A database of the table model for one test, behind a shim with the manual's login.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use iotdb_cq_shim::internals::lab::{Session, Value};

use crate::fixture::{Deployment, UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::hours;
use crate::support::stand_in::{HOUR_MS, at};

/// Figures by their tags, joined with a space, and by their time.
pub type Figures = BTreeMap<(String, i64), f64>;

pub fn in_tables(mut session: Session, database: &str) -> Session {
    ok(session.execute("SET SQL_DIALECT = TABLE"));
    ok(session.execute(&format!("CREATE DATABASE IF NOT EXISTS {database}")));
    ok(session.execute(&format!("USE {database}")));
    session
}

/// The query gives tags, a time and a figure.
#[track_caller]
pub fn figures(session: &mut Session, select: &str) -> Figures {
    let rows = ok(session.execute(select)).into_iter().filter_map(|row| {
        let [tags @ .., Value::Int(time), figure] = &row.values[..] else {
            panic!("{row:?}");
        };
        let tags = Vec::from_iter(tags.iter().map(|one| one.text().unwrap_or("NULL")));
        Some(((tags.join(" "), *time), figure.number()?))
    });
    rows.collect()
}

pub fn insert(session: &mut Session, into: &str, rows: impl IntoIterator<Item = String>) {
    for some in Vec::from_iter(rows).chunks(2_000) {
        ok(session.execute(&format!("INSERT INTO {into} VALUES {}", some.join(","))));
    }
}

impl Deployment {
    /// On a release that can't have table CQs, it requires the refusal that says so.
    pub fn has_table_cqs(&self) -> bool {
        let version = ok(self.data_node(UTC).execute("SHOW VERSION"));
        let is_too_old = version[0].values[0].text().unwrap().starts_with("2.0.1-");
        if is_too_old {
            let sql = "CREATE CQ t BEGIN INSERT INTO d.t (time, v) SELECT time, v FROM d.s END";
            crate::assert_says(&refusal(&mut self.sql_port(UTC), sql).1, "2.0.6 or later");
        }
        !is_too_old
    }
}

/// It has the table `readings`, with the tag `meter` and the field `kwh`.
pub struct Database {
    deployment: Rewound,
    pub name: &'static str,
}

impl Database {
    pub fn at(time: &str, name: &'static str) -> Option<Self> {
        Self::of(Rewound::to(time), name)
    }

    pub fn of(mut deployment: Rewound, name: &'static str) -> Option<Self> {
        if !deployment.has_table_cqs() {
            return None;
        }
        deployment.log_in_as_in_the_manual();
        let database = Self { deployment, name };
        database.run("CREATE TABLE readings (meter STRING TAG, kwh DOUBLE FIELD)");
        database.run(&format!(
            "GRANT SELECT, INSERT, DELETE ON DATABASE {name} TO USER cq_shim"
        ));
        database.run("GRANT SECURITY TO USER cq_shim");
        Some(database)
    }

    /// Root's, on the shim's SQL port.
    pub fn session(&self) -> Session {
        in_tables(self.sql_port(UTC), self.name)
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        ok(self.session().execute(sql));
    }

    #[track_caller]
    pub fn figures(&self, select: &str) -> Figures {
        figures(&mut in_tables(self.data_node(UTC), self.name), select)
    }

    /// The meter reads 1.0 every hour.
    pub fn load(&self, meter: &str, from: &str, to: &str) {
        let rows = hours(UTC, from, to).map(|hour| format!("({}, '{meter}', 1)", hour * HOUR_MS));
        insert(&mut self.session(), "readings (time, meter, kwh)", rows);
    }

    pub fn write(&self, meter: &str, time: &str, kwh: f64) {
        self.run(&format!(
            "INSERT INTO readings (time, meter, kwh) VALUES ({}, '{meter}', {kwh})",
            at(time)
        ));
    }

    pub fn delete(&self, meter: &str, from: &str, to: &str) {
        let (from, to) = (at(from), at(to));
        self.run(&format!(
            "DELETE FROM readings WHERE meter = '{meter}' AND time >= {from} AND time < {to}"
        ));
    }

    /// Requires these figures in a column of `monthly`, and no others.
    #[track_caller]
    pub fn has(&self, column: &str, expected: &[(&str, &str, f64)]) {
        let expected = expected
            .iter()
            .map(|(meter, date, figure)| ((meter.to_string(), at(date)), *figure));
        let select = format!("SELECT meter, time, {column} FROM monthly");
        assert_eq!(
            self.figures(&select),
            Figures::from_iter(expected),
            "{column}"
        );
    }
}

impl Deref for Database {
    type Target = Rewound;

    fn deref(&self) -> &Rewound {
        &self.deployment
    }
}

impl DerefMut for Database {
    fn deref_mut(&mut self) -> &mut Rewound {
        &mut self.deployment
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Each takes some of the DataNode's memory.
        if !std::thread::panicking() {
            self.run(&format!("DROP DATABASE {}", self.name));
        }
    }
}
