//! Asks the ConfigNode about users, privileges and TTLs.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::InternalPorts;
use super::stock::{Answer, LOOKUP_LIMIT};
use crate::iotdb::{ClusterError, Owner, Privilege, Readable, Survey, User};
use crate::wire::{Client, WireError, code};

const CALLS_AT_ONCE: usize = 4;

impl InternalPorts {
    /// Takes two calls, and one more for each of `owners` who is not the administrator.
    pub(super) async fn survey(&self, owners: &[Owner]) -> Result<Survey, ClusterError> {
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
        Ok(Survey {
            users,
            ttls,
            tables: None,
        })
    }

    async fn users(&self, owners: &[Owner]) -> Result<Option<Vec<User>>, ClusterError> {
        if !self.directory.release().lists_users() {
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

    pub(super) async fn grants(
        &self,
        name: &str,
        privilege: Privilege,
    ) -> Result<Vec<String>, String> {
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
        self.ask_raft_leader(self.directory.protocol()?, LOOKUP_LIMIT, |client, _| {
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
