//! From an earlier format: first a copy to go back with, then one transaction.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, Row, Transaction};
use serde_json::json;

use super::fault::Fault;

use super::rows::{self, LOG_TABLES, PART_TABLES};
use crate::calendar::Precision;
use crate::store::format_1::Parts;
use crate::store::identity::FORMAT;
use crate::store::{Contents, documents};

pub(super) fn format(db: &Connection) -> Result<i64, Fault> {
    Ok(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

pub(super) fn run_if_due(connection: &mut Connection, directory: &Path) -> Result<(), Fault> {
    let from = format(connection)?;
    if from == FORMAT {
        return Ok(());
    }
    let copy_name = format!("catalog.format-{from}.sqlite");
    leave_copy(connection, directory, &copy_name)?;
    let db = connection.transaction()?;
    // The parts of format 2 are valid as they are.
    if from == 1 {
        rewrite_format_1(&db)?;
    }
    db.execute_batch(&format!("{LOG_TABLES} PRAGMA user_version = {FORMAT};"))?;
    db.commit()?;
    let copy = directory.join(copy_name);
    tracing::info!(
        ?copy,
        "migrated the catalog from format {from}, and kept a copy"
    );
    Ok(())
}

fn rewrite_format_1(db: &Transaction) -> Result<(), Fault> {
    let contents = load_format_1(db)?;
    db.execute_batch(&format!(
        "DROP TABLE definitions;
         DROP TABLE progress;
         DROP TABLE histories;
         {PART_TABLES}"
    ))?;
    for (part, id, stored) in documents::all(&contents) {
        rows::add(db, part, id, &stored?)?;
    }
    Ok(())
}

/// Replaces an earlier copy, since the old release may have run again after that was made.
fn leave_copy(connection: &Connection, directory: &Path, name: &str) -> Result<(), Fault> {
    let with_suffix = |suffix| directory.join(format!("{name}{suffix}"));
    let draft = with_suffix(".draft");
    // What a crash, or a look at an earlier copy, has left.
    for suffix in [".draft", ".draft-journal", "-wal", "-shm"] {
        fs::remove_file(with_suffix(suffix)).ok();
    }
    let file = (File::options().write(true).create_new(true).mode(0o600)).open(&draft)?;
    // Unlike a copy of the file, this has the writes that are still in the log.
    let path = draft.as_os_str().as_bytes();
    if let Err(error) = connection.execute("VACUUM INTO CAST(?1 AS TEXT)", [path]) {
        fs::remove_file(&draft).ok();
        return Err(error.into());
    }
    file.sync_all()?;
    fs::rename(draft, with_suffix(""))?;
    Ok(File::open(directory)?.sync_all()?)
}

pub(super) fn load_format_1(db: &Transaction) -> Result<Contents, Fault> {
    let mut cqs = BTreeMap::<String, Parts>::new();
    let mut scan = |sql, fill: fn(&mut Parts, &Row)| -> Result<(), Fault> {
        let mut select = db.prepare(sql)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            fill(cqs.entry(rows::id(row).into_owned()).or_default(), row);
        }
        Ok(())
    };
    scan(
        "SELECT id, definition, steering FROM definitions",
        |cq, row| {
            (cq.definition, cq.steering) = (column(row, 1), column(row, 2));
        },
    )?;
    scan(
        "SELECT id, token, state, next, skipped FROM progress",
        |cq, row| {
            let word = |at| row.get::<_, String>(at).ok();
            // SQLite has no unsigned integers, so these hold the bits of one.
            let count = |at| row.get(at).ok().map(i64::cast_unsigned);
            let progress = json!({"token": word(1), "next": count(3), "skipped": count(4)});
            cq.progress = Some(progress.to_string().into());
            cq.state = Some(json!(word(2)).to_string().into());
        },
    )?;
    scan("SELECT id, runs FROM histories", |cq, row| {
        cq.history = column(row, 1);
    })?;

    // A catalog that was never bound has no CQs.
    let precision = rows::identity(db)?.map_or(Precision::Ms, |found| found.cluster.precision);
    let mut contents = Contents::default();
    for (id, parts) in cqs {
        parts.add_to(&mut contents, id, precision);
    }
    Ok(contents)
}

fn column(row: &Row, at: usize) -> Option<Vec<u8>> {
    rows::bytes(row, at).map(<[u8]>::to_vec)
}
