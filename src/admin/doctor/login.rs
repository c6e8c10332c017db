//! Checks the login with which the shim reads rows.

use super::finding::{Finding, fail, some_of};
use crate::admin::routes::LoginStatus;
use crate::engine::CqStatus;

pub(super) fn login<'a>(own: &LoginStatus, cqs: impl Iterator<Item = &'a CqStatus>) -> Finding {
    let unchecked =
        some_of(cqs.filter_map(|cq| Some(format!("{:?} ({})", cq.id, cq.check_error.as_ref()?))));
    match (&own.user, &own.error, unchecked) {
        (_, Some(error), _) => fail(
            format!("{error}; CQs run on, but no rows are verified, repaired or deleted"),
            "correct the password file, or the user in IoTDB; the shim needs no restart",
        ),
        (user, _, Some(unchecked)) => Finding::Warn(
            format!("these CQs can't be checked: {unchecked}"),
            match user {
                Some(user) => format!(
                    "fix those causes; {user} needs READ on the sources, and READ and WRITE_DATA on the targets"
                ),
                None => "start the shim with --iotdb-user and --iotdb-password-file".to_owned(),
            },
        ),
        (Some(user), ..) => Finding::Ok(format!("{user} can log in")),
        (None, ..) => Finding::Skip(
            "none, so there is no verify or recheck, a run never deletes an outdated row, and a \
             source without series goes unnoticed; --iotdb-user gives one"
                .to_owned(),
        ),
    }
}
