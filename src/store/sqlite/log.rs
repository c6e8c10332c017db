//! The change log's tables.

use std::ops::Range;

use async_trait::async_trait;
use rusqlite::{ErrorCode, OptionalExtension, Transaction, params};

use super::fault::Fault;
use super::rows;
use super::term::Term;
use crate::store::StoreError;
use crate::store::log::{Column, Commit, LogBatch, LogStorage, Totals};

#[async_trait]
impl LogStorage for Term {
    async fn totals(&self) -> Result<Option<Vec<u8>>, StoreError> {
        self.view(totals).await
    }

    async fn read(
        &self,
        column: Column,
        numbers: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        (self.view(move |db| read(db, column, numbers, limit))).await
    }

    async fn commit(&self, change: Commit) -> Result<(), StoreError> {
        self.transact(move |db| commit(db, &change)).await?;
        self.checkpoint_soon();
        Ok(())
    }
}

/// `None` if they are damaged, or the file's format has no log.
pub(super) fn saved_totals(db: &Transaction) -> Result<Option<Totals>, Fault> {
    let stored = if has_log(db)? { totals(db)? } else { None };
    Ok(stored.as_deref().and_then(Totals::decode))
}

/// For a reader without an index, which learns a page's size only by reading it.
pub(super) fn batch(db: &Transaction, after: Option<u64>) -> Result<LogBatch, Fault> {
    let mut batch = LogBatch::default();
    if !has_log(db)? {
        return Ok(batch);
    }
    let totals = saved_totals(db)?;
    batch.last_revision = totals.map_or(0, |totals| totals.last_revision);
    let (end, mut bytes) = (totals.map_or(u64::MAX, |totals| totals.next_page), 0);
    batch.next = after;
    while bytes < LogBatch::BYTES_MAX {
        let from = batch.next.map_or(1, |last| last + 1);
        let found = read(db, Column::Page, from..end, 1)?.pop();
        batch.next = found.as_ref().map(|(number, _)| *number);
        let Some((_, page)) = found else { break };
        bytes += page.len() as u64;
        batch.pages.push(page);
    }
    Ok(batch)
}

fn has_log(db: &Transaction) -> Result<bool, Fault> {
    Ok(db.table_exists(None, "log_page")?)
}

fn totals(db: &Transaction) -> Result<Option<Vec<u8>>, Fault> {
    let select = db.query_one("SELECT totals FROM log_totals", [], |row| {
        Ok(rows::bytes(row, 0).unwrap_or_default().to_vec())
    });
    match select.optional().map_err(Fault::from) {
        Err(fault) if is_corrupt(&fault) => Ok(Some(Vec::new())),
        found => found,
    }
}

fn read(
    db: &Transaction,
    column: Column,
    numbers: Range<u64>,
    limit: usize,
) -> Result<Vec<(u64, Vec<u8>)>, Fault> {
    match select(db, column, numbers.clone(), limit) {
        // A block that SQLite can't read ends a scan, but the rows beyond it can still be looked up.
        Err(fault) if is_corrupt(&fault) => {
            let end = match numbers.end {
                u64::MAX => last_number(db).ok_or(fault)? + 1,
                end => end,
            };
            let rows = (numbers.start.max(1)..end).filter_map(|at| {
                match select(db, column, at..at + 1, 1) {
                    Err(fault) if is_corrupt(&fault) => Some(Ok((at, Vec::new()))),
                    found => found.map(|mut rows| rows.pop()).transpose(),
                }
            });
            rows.take(limit).collect()
        }
        found => found,
    }
}

fn is_corrupt(fault: &Fault) -> bool {
    fault.code() == Some(ErrorCode::DatabaseCorrupt)
}

/// From whichever table can tell.
fn last_number(db: &Transaction) -> Option<u64> {
    ["log_head", "log_page"].into_iter().find_map(|table| {
        let select = format!("SELECT coalesce(max(number), 0) FROM {table}");
        let last = db.query_one(&select, [], |row| row.get(0));
        last.ok().map(i64::cast_unsigned)
    })
}

fn select(
    db: &Transaction,
    column: Column,
    numbers: Range<u64>,
    limit: usize,
) -> Result<Vec<(u64, Vec<u8>)>, Fault> {
    let mut select = db.prepare_cached(match column {
        Column::Head => "SELECT * FROM log_head WHERE number >= ?1 AND number < ?2 ORDER BY number",
        Column::Page => "SELECT * FROM log_page WHERE number >= ?1 AND number < ?2 ORDER BY number",
    })?;
    let bounds = [numbers.start, numbers.end].map(|at| i64::try_from(at).unwrap_or(i64::MAX));
    let found = select.query_map(bounds, |row| {
        let bytes = rows::bytes(row, 1).unwrap_or_default().to_vec();
        Ok((row.get::<_, i64>(0)?.cast_unsigned(), bytes))
    })?;
    Ok(found.take(limit).collect::<Result<_, _>>()?)
}

fn commit(db: &Transaction, commit: &Commit) -> Result<(), Fault> {
    for (number, head, page) in commit.rows() {
        let number = number.cast_signed();
        db.prepare_cached("REPLACE INTO log_head VALUES (?1, CAST(?2 AS TEXT))")?
            .execute(params![number, head])?;
        db.prepare_cached("REPLACE INTO log_page VALUES (?1, ?2)")?
            .execute(params![number, page])?;
    }
    for number in &commit.removed {
        for table in ["log_head", "log_page"] {
            db.prepare_cached(&format!("DELETE FROM {table} WHERE number = ?1"))?
                .execute([number.cast_signed()])?;
        }
    }
    db.prepare_cached("REPLACE INTO log_totals VALUES (1, CAST(?1 AS TEXT))")?
        .execute([&commit.totals])?;
    Ok(())
}
