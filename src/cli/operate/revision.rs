//! What the commands that change stored figures share: who asks and why, and what became of it.

use std::env;

use crate::cq::{Tally, check_reason};

#[derive(clap::Args)]
pub struct Reason {
    /// Why this is done. It is stored in the change log
    #[arg(long = "reason", id = "reason", value_name = "TEXT", value_parser = read_reason)]
    pub text: Option<String>,
}

#[derive(clap::Args)]
pub struct Only {
    /// Only this source device, such as root.grid.meter7, or in a table this tag, as in meter=m7. Repeat it for several, or use a wildcard
    #[arg(long = "only", id = "only", value_name = "PATH")]
    pub paths: Vec<String>,
}

fn read_reason(text: &str) -> Result<String, String> {
    check_reason(text).map(|()| text.to_owned())
}

/// The person who typed the command. Most run it through `sudo`, as the shim's user or as root.
pub fn user() -> String {
    let name = env::var_os("SUDO_USER").filter(|name| !name.is_empty());
    match name.or_else(uzers::get_current_username) {
        Some(name) => name.to_string_lossy().into_owned(),
        None => format!("uid {}", uzers::get_current_uid()),
    }
}

/// What a backfill or a repair has done, and what to do about the values that it has left.
pub fn describe(revision: Option<u64>, tally: Tally) -> Vec<String> {
    let mut lines = vec![match revision {
        _ if tally == Tally::default() => "No stored value has changed.".to_owned(),
        Some(number) => format!("Revision {number} {tally}."),
        None => format!("It {tally}."),
    }];
    if tally.kept > 0 {
        lines.push(
            "Kept values stay because their source points are gone, or because they were imported. \
             `cq-shim backfill --force` replaces them with what the source gives now."
                .to_owned(),
        );
    }
    if tally.held > 0 {
        lines.push(
            "Held values are not changed yet, because the stored ones may be the better ones. \
             `cq-shim changes` lists them. Change them with `cq-shim backfill --force`, or keep \
             the stored ones with `cq-shim acknowledge`."
                .to_owned(),
        );
    }
    if tally.adjusted > 0 {
        lines.push("Closed periods stay as they were billed. `cq-shim changes --adjustments` lists the differences.".to_owned());
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_were_left_come_with_advice() {
        let mut tally = Tally::default();
        assert_eq!(describe(Some(7), tally), ["No stored value has changed."]);
        (tally.changed, tally.deleted) = (3, 1);
        let said = "Revision 7 changed 3 value(s), deleted 1, kept 0 and held 0.";
        assert_eq!(describe(Some(7), tally), [said]);
        (tally.kept, tally.held) = (2, 5);
        let lines = describe(Some(7), tally);
        assert!(lines[1].starts_with("Kept") && lines[2].contains("acknowledge"));
    }
}
