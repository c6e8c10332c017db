//! What the login can tell of the table model: schemas, privileges and TTLs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::cq::{Model, Pattern, TableName, Ttl};
use crate::engine::checks::{CELLS_MAX, CheckError};
use crate::engine::ports::Sql;
use crate::iotdb::{Read, ReadError, Table};
use crate::sql::table::{
    Binding, Category, Column, Schema, Schemas, TableQuery, quoted, quoted_table,
};
use crate::wire::code;

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);
const QUERY_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Tables<'a>(pub &'a dyn Sql);

/// A user's privileges and those of the user's roles, each with its scope.
pub struct Grants {
    user: String,
    all: Vec<(String, Pattern)>,
}

/// A privilege by its name, and a table.
pub type Need<'a> = (&'static str, &'a TableName);

impl Grants {
    pub fn scopes(&self, privilege: &str) -> impl Iterator<Item = &Pattern> {
        (self.all.iter()).filter_map(move |(name, scope)| (name == privilege).then_some(scope))
    }

    /// The GRANT statements for what the user lacks.
    pub fn missing<'a>(&self, needs: impl IntoIterator<Item = Need<'a>>) -> Vec<String> {
        let lacking = needs.into_iter().filter(|(privilege, table)| {
            let wanted = TableName::scope(table.database.as_deref(), Some(&table.table));
            !self.scopes(privilege).any(|scope| scope.covers(&wanted))
        });
        let statements = lacking.map(|(privilege, table)| {
            format!(
                "GRANT {privilege} ON {} TO USER {}",
                quoted_table(table),
                quoted(&self.user)
            )
        });
        Vec::from_iter(BTreeSet::from_iter(statements))
    }

    pub fn lack<'a>(&self, needs: impl IntoIterator<Item = Need<'a>>) -> Option<String> {
        let missing = Some(self.missing(needs)).filter(|all| !all.is_empty())?;
        Some(format!(
            "the user {} lacks a privilege: {}",
            self.user,
            missing.join("; ")
        ))
    }
}

/// What the owner of a query needs to run it.
pub fn needs<'a>(query: &'a TableQuery<'_>) -> impl Iterator<Item = Need<'a>> {
    let reads = query.sources.iter().map(|one| ("SELECT", &one.name));
    reads.chain([("INSERT", &query.target.name)])
}

/// What the login needs to run it, and to revise its rows.
pub fn needs_of_login<'a>(query: &'a TableQuery<'_>) -> impl Iterator<Item = Need<'a>> {
    needs(query).chain(["SELECT", "DELETE"].map(|privilege| (privilege, &query.target.name)))
}

fn unknown_layout(statement: &str) -> ReadError {
    ReadError::Unusable(format!("cq-shim can't read IoTDB's answer to {statement}"))
}

/// The texts of these columns, row by row.
fn texts<'a, const N: usize>(
    table: &'a Table,
    names: [&str; N],
    sql: &str,
) -> Result<Vec<[&'a str; N]>, ReadError> {
    let places = Option::<Vec<_>>::from_iter(names.map(|name| table.position(name)));
    let places = places.ok_or_else(|| unknown_layout(sql))?;
    let rows = table.rows.iter();
    Ok(Vec::from_iter(rows.map(|row| {
        std::array::from_fn(|n| row.values[places[n]].text().unwrap_or_default())
    })))
}

impl Tables<'_> {
    pub(super) async fn read(
        self,
        sql: &str,
        zone: &str,
        timeout: Duration,
    ) -> Result<Table, ReadError> {
        let read = Read {
            sql,
            model: Model::Table,
            zone,
            timeout,
            cells_max: CELLS_MAX,
        };
        self.0.read(read).await
    }

    pub(super) async fn ask(self, sql: &str) -> Result<Table, ReadError> {
        self.read(sql, "UTC", QUERY_LIMIT).await
    }

    pub async fn grants(self, user: &str) -> Result<Grants, ReadError> {
        let sql = format!("LIST PRIVILEGES OF USER {}", quoted(user));
        let listed = match self.read(&sql, "UTC", LOOKUP_LIMIT).await {
            Err(ReadError::Refused {
                code: code::USER_NOT_EXIST,
                ..
            }) => None,
            Err(ReadError::Refused {
                code: code::NO_PERMISSION,
                ..
            }) => {
                return Err(ReadError::Unusable(format!(
                    "cq-shim's login can't see what other users may do: GRANT SECURITY TO USER {}",
                    quoted(self.0.user())
                )));
            }
            table => Some(table?),
        };
        let rows = listed
            .iter()
            .map(|table| texts(table, ["Privileges", "Scope"], &sql));
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let all = rows.iter().flatten().filter_map(|[privilege, scope]| {
            let [database, table] = <[_; 2]>::from(scope.split_once('.')?)
                .map(|name| Some(name).filter(|name| *name != "*"));
            Some(((*privilege).to_owned(), TableName::scope(database, table)))
        });
        Ok(Grants {
            user: user.to_owned(),
            all: all.collect(),
        })
    }

    /// Those of the tables on which the login has a privilege.
    pub async fn ttls(self) -> Result<Vec<Ttl>, ReadError> {
        let sql = "SELECT * FROM information_schema.tables";
        let table = self.read(sql, "UTC", LOOKUP_LIMIT).await?;
        let mut rows = texts(&table, ["database", "table_name", "ttl(ms)"], sql)?;
        rows.sort();
        let finite = rows.into_iter().filter(|[.., ms]| *ms != "INF");
        let ttls = finite.map(|[database, table, ms]| {
            Ok(Ttl {
                pattern: TableName::scope(Some(database), Some(table)).to_string(),
                ms: ms.parse().map_err(|_| unknown_layout(sql))?,
            })
        });
        ttls.collect()
    }

    pub(super) async fn describe(self, name: &TableName) -> Result<Schema, ReadError> {
        let sql = format!("DESC {}", quoted_table(name));
        let table = self.ask(&sql).await?;
        let rows = texts(&table, ["ColumnName", "DataType", "Category"], &sql)?;
        let columns = rows.into_iter().map(|[name, data_type, category]| Column {
            name: name.to_owned(),
            data_type: data_type.to_owned(),
            category: match category {
                "TIME" => Category::Time,
                "TAG" => Category::Tag,
                "FIELD" => Category::Field,
                _ => Category::Attribute,
            },
        });
        Ok(Schema {
            columns: columns.collect(),
            beneath: None,
        })
    }

    /// With the tree's series, if it is a view. `None` if it doesn't exist.
    async fn schema(self, name: &TableName) -> Result<Option<Schema>, ReadError> {
        let schema = match self.describe(name).await {
            Err(ReadError::Refused {
                code: code::DATABASE_NOT_EXIST | code::TABLE_NOT_EXIST,
                ..
            }) => return Ok(None),
            schema => schema?,
        };
        let sql = format!("SHOW CREATE TABLE {}", quoted_table(name));
        let created = self.ask(&sql).await?;
        let statement = created
            .rows
            .first()
            .and_then(|row| row.values.get(1)?.text());
        Ok(Some(Schema {
            beneath: crate::sql::table::beneath(statement.ok_or_else(|| unknown_layout(&sql))?),
            ..schema
        }))
    }

    /// Has a DataNode plan the query, and holds it against its tables. A mistake is `Impossible`.
    pub async fn bind(self, query: &TableQuery<'_>) -> Result<Binding, CheckError> {
        let names = BTreeSet::from_iter(query.tables().map(|one| &one.name));
        let found = try_join_all(names.iter().map(|name| self.schema(name))).await?;
        let found = names.into_iter().zip(found);
        let schemas =
            Schemas::from_iter(found.filter_map(|(name, schema)| Some((name.clone(), schema?))));
        let impossible = |error: crate::sql::Error| CheckError::Impossible(error.to_string());
        let probe = query.probe(&query.draft(&schemas).map_err(impossible)?);
        let result = match self.ask(&probe).await {
            Err(ReadError::Refused { code, message }) if code::is_mistake(code) => {
                // Its position is one in the probe.
                let placed = message
                    .strip_prefix("line ")
                    .and_then(|rest| rest.split_once(": "));
                let cause = placed.map_or(&*message, |(_, cause)| cause);
                return Err(CheckError::Impossible(format!(
                    "IoTDB refuses the query: {cause}"
                )));
            }
            result => result?,
        };
        let types = Vec::from_iter(result.columns.iter().map(|one| &*one.data_type));
        let binding = query.bind(&schemas, &types).map_err(impossible)?;
        for source in &query.sources {
            if let Some(chosen_by) = &source.chosen_by {
                self.require_one_row(&source.name, &schemas[&source.name], chosen_by)
                    .await?;
            }
        }
        Ok(binding)
    }

    /// Two rows of a lookup that no condition tells apart would both join, and count a point twice.
    async fn require_one_row(
        self,
        name: &TableName,
        schema: &Schema,
        chosen_by: &BTreeSet<String>,
    ) -> Result<(), CheckError> {
        let keys = (schema.columns.iter())
            .filter(|one| one.category == Category::Tag || chosen_by.contains(&one.name));
        let keys = Vec::from_iter(keys.map(|one| quoted(&one.name))).join(", ");
        let group_by = if keys.is_empty() { "" } else { "GROUP BY" };
        let sql = format!(
            "SELECT count(*) FROM {} {group_by} {keys} HAVING count(*) > 1 LIMIT 1",
            quoted_table(name)
        );
        match self.ask(&sql).await?.rows.is_empty() {
            true => Ok(()),
            false => Err(CheckError::Impossible(format!(
                "the lookup {name} has two rows that the join doesn't tell apart, so a point would count twice: delete one, or give each row the times in which it holds, and join on those too"
            ))),
        }
    }
}
