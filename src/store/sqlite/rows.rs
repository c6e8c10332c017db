//! The tables, and the statements on them.

use std::borrow::Cow;

use rusqlite::{OptionalExtension, Row, Transaction, params};

use super::fault::Fault;
use crate::cq::{Entry, History, Progress};
use crate::store::documents::{self, Loader, Part};
use crate::store::identity::Identity;
use crate::store::{Binding, Contents, Write};

pub(super) const IDENTITY_TABLE: &str = "
    CREATE TABLE catalog (
        only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
        identity TEXT NOT NULL
    ) STRICT;";

/// SQLite rewrites a whole row to change a column, so each part has a table of its own.
pub(super) const PART_TABLES: &str = "
    CREATE TABLE cq (id TEXT NOT NULL PRIMARY KEY, part TEXT NOT NULL) STRICT;
    CREATE TABLE progress (id TEXT NOT NULL PRIMARY KEY, part TEXT NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE history (id TEXT NOT NULL PRIMARY KEY, part TEXT NOT NULL) STRICT;";

/// The heads lie apart from the pages, so that reading all of them is quick.
pub(super) const LOG_TABLES: &str = "
    CREATE TABLE log_totals (
        only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
        totals TEXT NOT NULL
    ) STRICT;
    CREATE TABLE log_head (number INTEGER PRIMARY KEY, head TEXT NOT NULL) STRICT;
    CREATE TABLE log_page (number INTEGER PRIMARY KEY, page BLOB NOT NULL) STRICT;";

pub(super) fn identity(db: &Transaction) -> Result<Option<Identity>, Fault> {
    db.query_one("SELECT identity FROM catalog", [], |row| row.get(0))
        .optional()?
        .map(|json: String| Ok(serde_json::from_str(&json)?))
        .transpose()
}

/// Returns the identity, which is a fresh one for `cluster` if there was none.
pub(super) fn bind(db: &Transaction, cluster: &Binding) -> Result<Identity, Fault> {
    if let Some(identity) = identity(db)? {
        return Ok(identity);
    }
    let identity = Identity::fresh(cluster);
    let json = serde_json::to_string(&identity)?;
    db.execute("INSERT INTO catalog VALUES (1, ?1)", [json])?;
    Ok(identity)
}

pub(super) fn load(db: &Transaction) -> Result<Contents, Fault> {
    let mut loader = Loader::default();
    for part in Part::ALL {
        scan(db, part, |id, stored| loader.add(part, id, stored))?;
    }
    Ok(loader.finish())
}

/// Uses no index and expects no order, since a damaged id upsets both.
fn scan(db: &Transaction, part: Part, mut visit: impl FnMut(&str, &[u8])) -> Result<(), Fault> {
    let mut select = db.prepare(&format!("SELECT id, part FROM {}", part.name()))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        visit(&id(row), bytes(row, 1).unwrap_or_default());
    }
    Ok(())
}

/// The first column, even if it is no longer UTF-8.
pub(super) fn id<'a>(row: &'a Row) -> Cow<'a, str> {
    String::from_utf8_lossy(bytes(row, 0).unwrap_or_default())
}

pub(super) fn bytes<'a>(row: &'a Row, column: usize) -> Option<&'a [u8]> {
    row.get_ref(column).ok()?.as_bytes().ok()
}

/// Writes every row again, if an id has changed where it lies. Until then SQLite can't find that
/// row to delete it, and may miss its neighbours.
pub(super) fn restore_order(db: &Transaction, damaged: &[String]) -> Result<(), Fault> {
    let mut is_sound = true;
    // One by one, which leaves the change log unread.
    for part in Part::ALL {
        let check = format!("PRAGMA integrity_check({})", part.name());
        is_sound &= db.query_row(&check, [], |row| row.get::<_, String>(0))? == "ok";
    }
    let is_garbled = |id: &String| id.contains(char::REPLACEMENT_CHARACTER);
    if is_sound && !damaged.iter().any(is_garbled) {
        return Ok(());
    }
    for part in Part::ALL {
        let mut rows = Vec::new();
        scan(db, part, |id, stored| {
            rows.push((id.to_owned(), stored.to_vec()));
        })?;
        db.execute(&format!("DELETE FROM {}", part.name()), [])?;
        // Of two rows with one id, the sound one stays.
        rows.sort_by_cached_key(|(id, stored)| part.verified(id, stored).is_none());
        for (id, stored) in rows {
            add(db, part, &id, &stored)?;
        }
    }
    Ok(())
}

pub(super) fn write(db: &Transaction, write: &Write) -> Result<(), Fault> {
    match write {
        Write::Insert(entries) => entries.iter().try_for_each(|entry| insert(db, entry)),
        Write::Update(entry) => update(db, entry),
        Write::Remove { id, dependants } => {
            set_progress(db, dependants)?;
            (Part::ALL.into_iter()).try_for_each(|part| delete(db, part, id))
        }
        Write::Rename {
            from,
            entry,
            history,
            dependants,
        } => {
            (Part::ALL.into_iter()).try_for_each(|part| delete(db, part, from))?;
            insert(db, entry)?;
            set_histories(db, &[(entry.definition.id.clone(), history.clone())])?;
            dependants.iter().try_for_each(|entry| update(db, entry))
        }
        Write::Progress(all) => set_progress(db, all),
        Write::Histories(all) => set_histories(db, all),
    }
}

/// Returns whether the id was free.
pub(super) fn add(db: &Transaction, part: Part, id: &str, stored: &[u8]) -> Result<bool, Fault> {
    let sql = format!(
        "INSERT OR IGNORE INTO {} VALUES (?1, CAST(?2 AS TEXT))",
        part.name()
    );
    let added = db.prepare_cached(&sql)?.execute(params![id, stored])?;
    Ok(added > 0)
}

fn delete(db: &Transaction, part: Part, id: &str) -> Result<(), Fault> {
    let sql = format!("DELETE FROM {} WHERE id = ?1", part.name());
    db.prepare_cached(&sql)?.execute([id])?;
    Ok(())
}

fn insert(db: &Transaction, entry: &Entry) -> Result<(), Fault> {
    let id = &entry.definition.id;
    let progress = documents::progress(id, &entry.progress)?;
    if !(add(db, Part::Cq, id, &documents::cq(entry)?)? && add(db, Part::Progress, id, &progress)?)
    {
        return Err(documents::taken(id).into());
    }
    // Damage may have left a namesake's.
    delete(db, Part::History, id)
}

fn update(db: &Transaction, entry: &Entry) -> Result<(), Fault> {
    let id = &entry.definition.id;
    for (part, stored) in [
        (Part::Cq, documents::cq(entry)?),
        (Part::Progress, documents::progress(id, &entry.progress)?),
    ] {
        let sql = format!(
            "UPDATE {} SET part = CAST(?2 AS TEXT) WHERE id = ?1",
            part.name()
        );
        if db.prepare_cached(&sql)?.execute(params![id, stored])? == 0 {
            return Err(documents::absent(id).into());
        }
    }
    Ok(())
}

fn set_progress(db: &Transaction, all: &[(String, Progress)]) -> Result<(), Fault> {
    let mut update =
        db.prepare_cached("UPDATE progress SET part = CAST(?2 AS TEXT) WHERE id = ?1")?;
    for (id, progress) in all {
        update.execute(params![id, documents::progress(id, progress)?])?;
    }
    Ok(())
}

fn set_histories(db: &Transaction, all: &[(String, History)]) -> Result<(), Fault> {
    let mut replace = db.prepare_cached(
        "INSERT OR REPLACE INTO history
         SELECT id, CAST(?2 AS TEXT) FROM progress WHERE id = ?1",
    )?;
    for (id, history) in all {
        replace.execute(params![id, documents::history(id, history)?])?;
    }
    Ok(())
}
