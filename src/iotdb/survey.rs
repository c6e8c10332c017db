//! What a CQ depends on besides its data: its owner, what the owner may read, and the TTLs.

use crate::cq::Ttl;

const ADMINISTRATOR_ID: i64 = 0;
/// In releases whose users have no ids, and can't be renamed.
const ADMINISTRATOR_NAME: &str = "root";

/// The user who owns a CQ.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub name: String,
    pub id: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// `None` if the release can't list its users, or the list lacks the administrator.
    pub users: Option<Vec<User>>,
    /// The error says why this release can't tell.
    pub ttls: Result<Vec<Ttl>, String>,
    /// Whether those of the tables are among them, if they were asked for.
    pub tables: Option<Result<(), String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// It stays the same through a change of name. Older releases have none.
    pub id: Option<i64>,
    /// `None` if no owner names this user, or the release can't tell.
    pub readable: Option<Readable>,
}

/// The series whose data a user may read. WRITE_DATA lets a user read too, and roles count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readable {
    /// The administrator's.
    All,
    /// Each is a whole series, or a prefix followed by `.**`. They are sorted.
    Paths(Vec<String>),
    /// IoTDB has answered, and this says why its reply can't be read.
    Unknown(String),
}

impl Survey {
    pub fn why_no_table_ttls(&self) -> Option<String> {
        match &self.tables {
            Some(Ok(())) => None,
            Some(Err(cause)) => Some(format!("the TTLs of its tables can't be read: {cause}")),
            None => Some("the TTLs of its tables are not known yet".to_owned()),
        }
    }
}

impl User {
    pub(super) fn is_administrator(&self) -> bool {
        self.id
            .map_or(self.name == ADMINISTRATOR_NAME, |id| id == ADMINISTRATOR_ID)
    }

    pub(super) fn is_named_by(&self, owner: &Owner) -> bool {
        self.name == owner.name || (self.id.is_some() && self.id == owner.id)
    }
}
