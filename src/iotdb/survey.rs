//! What a CQ depends on besides its data: its owner, what the owner may read, and the TTLs.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::stock::{Answer, LOOKUP_LIMIT};
use super::{Cluster, ClusterError};
use crate::cq::Ttl;
use crate::wire::{Client, WireError, code};

const CALLS_AT_ONCE: usize = 4;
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

/// With IoTDB's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    ReadData = 0,
    WriteData = 1,
    ReadSchema = 2,
}

impl std::fmt::Display for Privilege {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::ReadData => "READ_DATA",
            Self::WriteData => "WRITE_DATA",
            Self::ReadSchema => "READ_SCHEMA",
        })
    }
}

impl User {
    fn is_administrator(&self) -> bool {
        self.id
            .map_or(self.name == ADMINISTRATOR_NAME, |id| id == ADMINISTRATOR_ID)
    }

    fn is_named_by(&self, owner: &Owner) -> bool {
        self.name == owner.name || (self.id.is_some() && self.id == owner.id)
    }
}

impl Cluster {
    /// Takes two calls, and one more for each of `owners` who is not the administrator.
    pub async fn survey(&self, owners: &[Owner]) -> Result<Survey, ClusterError> {
        let users = async {
            match self.users(owners).await {
                // An owner was dropped or renamed just after the users were listed.
                Err(ClusterError::Refused(status)) if status.code == code::USER_NOT_EXIST => {
                    self.users(owners).await
                }
                users => users,
            }
        };
        let (users, ttls) = tokio::try_join!(users, self.look_up(|client| client.ttls().boxed()))?;
        let ttls = ttls.map_err(|cause| format!("this IoTDB can't list its TTLs: {cause}"));
        Ok(Survey { users, ttls })
    }

    async fn users(&self, owners: &[Owner]) -> Result<Option<Vec<User>>, ClusterError> {
        if !self.release().lists_users() {
            return Ok(None);
        }
        let listed = self.look_up(|client| client.users().boxed()).await?.ok();
        let Some(users) = listed.filter(|users| users.iter().any(User::is_administrator)) else {
            return Ok(None);
        };
        let users = Vec::from_iter(users.into_iter().map(|user| self.fill_in(user, owners)));
        stream::iter(users)
            .buffered(CALLS_AT_ONCE)
            .try_collect()
            .await
            .map(Some)
    }

    async fn fill_in(&self, user: User, owners: &[Owner]) -> Result<User, ClusterError> {
        if !owners.iter().any(|owner| user.is_named_by(owner)) {
            return Ok(user);
        }
        let readable = if user.is_administrator() {
            Some(Readable::All)
        } else {
            let paths = self.granted(&user.name, Privilege::ReadData).await?;
            match paths {
                Ok(paths) => Some(Readable::Paths(paths)),
                Err(WireError::Malformed(cause)) => Some(Readable::Unknown(cause)),
                Err(_) => None,
            }
        };
        Ok(User { readable, ..user })
    }

    /// The patterns on which a user has a privilege. A user who doesn't exist has none.
    pub async fn grants(&self, name: &str, privilege: Privilege) -> Result<Vec<String>, String> {
        let unknown = "this IoTDB can't list its users' privileges";
        let users = self.users(&[]).await.map_err(|error| error.to_string())?;
        match users.ok_or(unknown)?.iter().find(|user| user.name == name) {
            None => Ok(Vec::new()),
            Some(user) if user.is_administrator() => Ok(vec!["root.**".to_owned()]),
            Some(_) => {
                let paths = self.granted(name, privilege).await;
                paths
                    .map_err(|error| error.to_string())?
                    .map_err(|_| unknown.to_owned())
            }
        }
    }

    async fn granted(
        &self,
        name: &str,
        privilege: Privilege,
    ) -> Result<Result<Vec<String>, WireError>, ClusterError> {
        let paths = self.look_up(|client| {
            let name = name.to_owned();
            async move { client.granted(&name, privilege).await }.boxed()
        });
        paths.await
    }

    /// The inner error means that this release and the shim don't understand each other.
    async fn look_up<T: 'static>(
        &self,
        ask: impl for<'a> Fn(&'a mut Client) -> BoxFuture<'a, Answer<T>>,
    ) -> Result<Result<T, WireError>, ClusterError> {
        self.ask_raft_leader(self.protocol()?, LOOKUP_LIMIT, |client, _| {
            let answer = ask(client).map(|answer| match answer {
                Err(error) if is_misunderstanding(&error) => Ok(Ok(Err(error))),
                answer => answer.map(|answer| answer.map(Ok)),
            });
            answer.boxed()
        })
        .await
    }
}

fn is_misunderstanding(error: &WireError) -> bool {
    match error {
        WireError::UnknownMethod | WireError::Malformed(_) => true,
        // Thrift's words for a field that the call lacks. Other exceptions may pass.
        WireError::Remote(message) => message.starts_with("Required field"),
        WireError::Io(_) => false,
    }
}
