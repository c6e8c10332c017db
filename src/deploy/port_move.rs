//! Moving a ConfigNode's listener. The cluster goes on advertising the registered port, because
//! a restart never registers an endpoint again.

use std::path::Path;

use super::home::PORT_KEY;
use super::properties::Properties;
use super::{ConfigNodeHome, HomeError};
use crate::atomic_file::replace_like;

/// The current name first, then the one that it replaced.
const SEED_KEYS: [&str; 2] = ["cn_seed_config_node", "cn_target_config_node_list"];

/// Makes the stopped ConfigNode in `home` listen on `to_port` from its next start.
///
/// Running it again changes nothing, or finishes a move that was cut short.
pub fn move_port(home: &Path, to_port: u16) -> Result<(), HomeError> {
    PortMove::plan(&ConfigNodeHome::open(home)?, to_port)?.apply()
}

/// The edits that a move still needs.
#[derive(Debug)]
pub struct PortMove {
    home: ConfigNodeHome,
    edits: Vec<Edit>,
}

#[derive(Debug)]
struct Edit {
    before: Properties,
    changes: Vec<(&'static str, String)>,
}

impl PortMove {
    pub(super) fn plan(home: &ConfigNodeHome, to_port: u16) -> Result<Self, HomeError> {
        if let Some(cause) = objection(home, to_port) {
            let port = to_port;
            return Err(HomeError::BadPort { port, cause });
        }
        let port = (PORT_KEY, to_port.to_string());
        let mut configured = vec![port.clone()];
        // Ratis asks who the seed is on the first start only. SimpleConsensus insists at every
        // start that the seed is the ConfigNode's own listener.
        if home.uses_simple_consensus() {
            let mut keys = SEED_KEYS.into_iter();
            let key = keys.find(|key| home.settings.get(key).is_some());
            let seed = format!("{}:{to_port}", home.host);
            configured.push((key.unwrap_or(SEED_KEYS[0]), seed));
        }
        // The stored port decides where the ConfigNode listens, so writing it commits the move.
        let edits = [(&home.settings, configured), (&home.stored, vec![port])]
            .into_iter()
            .filter_map(|(file, mut changes)| {
                changes.retain(|(key, value)| file.get(key).as_ref() != Some(value));
                let before = file.clone();
                (!changes.is_empty()).then_some(Edit { before, changes })
            })
            .collect();
        let home = home.clone();
        Ok(Self { home, edits })
    }

    pub fn is_done(&self) -> bool {
        self.edits.is_empty()
    }

    /// Each line to be written, with its file.
    pub fn changes(&self) -> impl Iterator<Item = (&Path, String)> {
        self.edits.iter().flat_map(|edit| {
            let path = edit.before.path.as_path();
            let changes = edit.changes.iter();
            changes.map(move |(key, value)| (path, format!("{key}={value}")))
        })
    }

    /// A running ConfigNode is no obstacle to a move that is done.
    pub fn ensure_possible(&self) -> Result<(), HomeError> {
        if self.is_done() {
            return Ok(());
        }
        self.home.ensure_stopped()
    }

    /// Leaves each changed file's former contents beside it, as `NAME.cq-shim.bak`.
    pub(super) fn apply(&self) -> Result<(), HomeError> {
        self.ensure_possible()?;
        // Backups first: a folder that can't be written then stops the move before it begins.
        for Edit { before, .. } in &self.edits {
            let backup = before.path.with_added_extension("cq-shim.bak");
            replace_like(&backup, &before.bytes, &before.path)
                .map_err(HomeError::io("write", &backup))?;
        }
        for Edit { before, changes } in &self.edits {
            let mut after = before.clone();
            for (key, value) in changes {
                after.set(key, value);
            }
            replace_like(&before.path, &after.bytes, &before.path)
                .map_err(HomeError::io("write", &before.path))?;
        }
        Ok(())
    }
}

fn objection(home: &ConfigNodeHome, port: u16) -> Option<String> {
    if port == 0 {
        return Some("the shim must know the port beforehand".to_owned());
    }
    (port == home.consensus_port).then(|| "that is its consensus port".to_owned())
}
