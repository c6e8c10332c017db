//! Checks the login with which the shim reads rows.

use super::finding::{Finding, fail, some_of};
use crate::admin::login::LoginStatus;
use crate::engine::CqStatus;
use crate::iotdb::Way;

pub(super) fn login<'a>(
    own: &LoginStatus,
    way: Way,
    cqs: impl Iterator<Item = &'a CqStatus>,
) -> Finding {
    let unchecked =
        some_of(cqs.filter_map(|cq| Some(format!("{:?} ({})", cq.id, cq.check_error.as_ref()?))));
    let loss = match way {
        Way::ConfigNode => "CQs run on, but no rows are verified, repaired or deleted",
        Way::Login => "no CQ runs meanwhile",
    };
    let grants = own.grants.join("; ");
    match (&own.user, &own.error, unchecked) {
        (_, Some(error), _) => fail(
            format!("{error}; {loss}"),
            "correct the password file, or the user in IoTDB; the shim needs no restart",
        ),
        (Some(user), ..) if !grants.is_empty() && way == Way::Login => {
            fail(format!("{user} lacks privileges"), &grants)
        }
        (Some(user), _, None) if !grants.is_empty() => Finding::Warn(
            format!("{user} lacks privileges, so some CQs can't be checked"),
            grants,
        ),
        (user, _, Some(unchecked)) => Finding::Warn(
            format!("these CQs can't be checked: {unchecked}"),
            match user {
                Some(_) if !grants.is_empty() => grants,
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
