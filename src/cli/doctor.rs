//! `doctor`.

use super::operate::Listing;
use super::output;
use crate::admin::{Verdict, examine};

pub fn run(args: Listing) -> anyhow::Result<()> {
    let checks = examine(&args.shim.data_dir);
    if args.json {
        output::json(&checks)?;
    } else {
        for check in &checks {
            let verdict = match check.verdict {
                Verdict::Ok => "ok",
                Verdict::Warn => "warn",
                Verdict::Fail => "FAIL",
                Verdict::Skip => "skip",
            };
            let remedy = check
                .remedy
                .as_ref()
                .map(|remedy| format!(". Remedy: {remedy}"));
            let text = format!("{}{}", check.finding, remedy.unwrap_or_default());
            output::line(format_args!(
                "{verdict:4}  {:12}  {}",
                check.name,
                text.replace('\n', "\\n")
            ))?;
        }
    }
    let failed = checks
        .iter()
        .filter(|check| check.verdict == Verdict::Fail)
        .count();
    anyhow::ensure!(failed == 0, "{failed} check(s) failed");
    Ok(())
}
