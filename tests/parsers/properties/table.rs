//! The table model's reader, and the SQL that it makes of what it accepts.

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::sql::table::{Category, Column, Schema, Schemas, TableQuery};
use iotdb_cq_shim::internals::sql::{footprint, is_same_query};

use super::assert_brief;

fn schema(fields: &[String]) -> Schema {
    let keys = [("time", Category::Time), ("meter", Category::Tag)].into_iter();
    let fields = fields
        .iter()
        .filter(|name| !["time", "meter"].contains(&name.as_str()));
    let columns = keys.chain(fields.map(|name| (&**name, Category::Field)));
    let columns = columns.map(|(name, category)| Column {
        name: name.to_owned(),
        data_type: String::new(),
        category,
    });
    Schema {
        columns: columns.collect(),
        beneath: None,
    }
}

pub fn any_text_is_read(text: &str) {
    let Ok(query) = TableQuery::read(text).inspect_err(assert_brief) else {
        return;
    };
    let schemas = Schemas::from_iter(
        query
            .tables()
            .map(|table| (table.name.clone(), schema(&query.columns))),
    );
    let types = vec![""; query.columns.len()];
    let Ok(binding) = query.bind(&schemas, &types) else {
        return;
    };
    let stored = format!("{text}{binding}");
    let Ok(bound) = TableQuery::read(&stored) else {
        // It came with a binding, which no statement can.
        return assert!(text.contains("/*"));
    };
    assert_eq!(bound.binding.as_ref(), Some(&binding));
    assert!(is_same_query(text, &stored));
    let (wide, narrow) = (footprint(text), footprint(&stored));
    assert!(!narrow.targets.is_empty());
    assert!(
        narrow
            .targets
            .iter()
            .all(|one| wide.targets.iter().any(|all| all.covers(one)))
    );

    let sql = bound.insert(&binding, &(Timestamp(-987_654_321)..Timestamp(987_654_321)));
    let restricted = query
        .sources
        .iter()
        .filter(|table| !table.is_lookup())
        .count();
    let windows = |text: &str| {
        text.matches(">= -987654321 AND \"time\" < 987654321)")
            .count()
    };
    assert_eq!(windows(&sql) - windows(text), restricted, "{sql}");
}
