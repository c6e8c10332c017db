//! Users, privileges and TTLs through SQL. IoTDB silently cuts these lists for want of a privilege.

use super::{SqlLogin, unknown_layout};
use crate::cq::Ttl;
use crate::iotdb::{Owner, Privilege, ReadError, Readable, Survey, Table, User, Value};
use crate::sql::quote_id;
use crate::wire::code;

/// A user's privileges and those of the user's roles, each with its scope.
pub(super) struct Privileges(Vec<(String, String)>);

impl Privileges {
    /// In the releases before SYSTEM and SECURITY, root has what they stand for.
    fn has_right(&self, right: &str, user: &str) -> bool {
        (self.0.iter()).any(|(_, name)| name == right || (user == "root" && name == "MAINTAIN"))
    }

    pub fn paths(&self, privilege: Privilege) -> Vec<String> {
        let granted = self.0.iter().filter(|(_, name)| privilege.comes_with(name));
        let mut paths = Vec::from_iter(granted.map(|(path, _)| path.clone()));
        paths.sort();
        paths.dedup();
        paths
    }
}

impl SqlLogin {
    pub(super) async fn privileges(&self, user: &str) -> Result<Privileges, ReadError> {
        let sql = format!("LIST PRIVILEGES OF USER `{}`", user.replace('`', "``"));
        let table = match self.ask(&sql).await {
            Err(ReadError::Refused {
                code: code::USER_NOT_EXIST,
                ..
            }) => return Ok(Privileges(Vec::new())),
            Err(ReadError::Refused {
                code: code::NO_PERMISSION,
                ..
            }) => {
                return Err(ReadError::Unusable(self.lacks("SECURITY")));
            }
            table => table?,
        };
        let scopes = table.texts("Scope").or_else(|| table.texts("Path"));
        let (scopes, names) = scopes
            .zip(table.texts("Privileges"))
            .ok_or_else(|| unknown_layout(&sql))?;
        Ok(Privileges(
            scopes
                .map(str::to_owned)
                .zip(names.map(str::to_owned))
                .collect(),
        ))
    }

    fn grant(&self, privilege: &str) -> String {
        format!(
            "GRANT {privilege} ON root.** TO USER {}",
            quote_id(&self.reader.user)
        )
    }

    fn lacks(&self, privilege: &str) -> String {
        format!(
            "cq-shim's login lacks a privilege: {}",
            self.grant(privilege)
        )
    }

    pub(super) async fn missing_rights(&self) -> Vec<String> {
        let own = self.privileges(&self.reader.user).await.ok();
        let is_missing = |name: &&str| {
            own.as_ref()
                .is_some_and(|own| !own.has_right(name, &self.reader.user))
        };
        let missing = ["SYSTEM", "SECURITY"].into_iter().filter(is_missing);
        missing.map(|name| self.grant(name)).collect()
    }

    /// Call it after a listing of TTLs or databases, which is whole only with that privilege.
    pub(super) async fn require_system(&self) -> Result<(), ReadError> {
        let user = &self.reader.user;
        let has_it = self.privileges(user).await?.has_right("SYSTEM", user);
        let denial = (!has_it).then(|| {
            format!(
                "{} (where IoTDB has no such privilege, only root may flush)",
                self.lacks("SYSTEM")
            )
        });
        self.denial.send_replace(denial.clone());
        denial.map_or(Ok(()), |cause| Err(ReadError::Unusable(cause)))
    }

    pub(super) async fn survey(&self, owners: &[Owner]) -> Result<Survey, ReadError> {
        let (users, ttls) = tokio::try_join!(self.users(owners), self.ttls())?;
        Ok(Survey {
            users: Some(users),
            ttls: Ok(ttls),
            tables: None,
        })
    }

    pub(super) async fn ttls(&self) -> Result<Vec<Ttl>, ReadError> {
        let sql = "SHOW ALL TTL";
        let table = self.ask(sql).await?;
        self.require_system().await?;
        let ttls = table.rows.iter().map(|row| {
            let [pattern, ms] = &row.values[..] else {
                return None;
            };
            let ms = match ms {
                Value::Null => i64::MAX,
                Value::Int(ms) => *ms,
                ms if ms.text() == Some("INF") => i64::MAX,
                ms => ms.text()?.parse().ok()?,
            };
            // Before 1.3.3 a TTL is that of a database.
            let below = if table.position("Database").is_some() {
                ".**"
            } else {
                ""
            };
            let pattern = format!("{}{below}", pattern.text()?);
            Some(Ttl { pattern, ms })
        });
        ttls.collect::<Option<_>>()
            .ok_or_else(|| unknown_layout(sql))
    }

    async fn users(&self, owners: &[Owner]) -> Result<Vec<User>, ReadError> {
        let sql = "LIST USER";
        let mut users = users(&self.ask(sql).await?).ok_or_else(|| unknown_layout(sql))?;
        let is_cut = !users.iter().any(User::is_administrator);
        for user in &mut users {
            if owners.iter().any(|owner| user.is_named_by(owner)) {
                user.readable = Some(match user.is_administrator() {
                    true => Readable::All,
                    false => Readable::Paths(
                        self.privileges(&user.name)
                            .await?
                            .paths(Privilege::ReadData),
                    ),
                });
            }
        }
        // Nobody is taken for dropped, and nothing runs for those who can't be seen.
        for owner in owners.iter().filter(|_| is_cut) {
            if !users.iter().any(|user| user.is_named_by(owner)) {
                users.push(User {
                    name: owner.name.clone(),
                    id: owner.id,
                    readable: Some(Readable::Unknown(self.lacks("SECURITY"))),
                });
            }
        }
        Ok(users)
    }
}

fn users(table: &Table) -> Option<Vec<User>> {
    let ids = table.position("UserId");
    let users = table
        .rows
        .iter()
        .zip(table.texts("User")?)
        .map(|(row, name)| User {
            name: name.to_owned(),
            id: ids.and_then(|place| match row.values[place] {
                Value::Int(id) => Some(id),
                _ => None,
            }),
            readable: None,
        });
    Some(users.collect())
}
