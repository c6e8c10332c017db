//! `install` and `uninstall`: a moved port, and the note that lets it be moved back.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::home::exists;
use super::{ConfigNodeHome, HomeError, PortMove};
use crate::atomic_file::replace_like;
use crate::wire::Endpoint;

/// It lies beside the stored properties, so that it goes wherever the ConfigNode's data goes.
const NOTE_NAME: &str = "cq-shim-install.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Note {
    registered_port: u16,
    data_dir: PathBuf,
}

/// A ConfigNode whose port may or may not have been moved.
#[derive(Debug)]
pub struct Installation {
    home: ConfigNodeHome,
    note_path: PathBuf,
    note: Option<Note>,
}

impl Installation {
    pub fn open(home: &Path) -> Result<Self, HomeError> {
        let home = ConfigNodeHome::open(home)?;
        let note_path = home.stored.path.with_file_name(NOTE_NAME);
        let read = || Ok(serde_json::from_slice(&fs::read(&note_path)?)?);
        let note = exists(&note_path)?.then(read).transpose();
        Ok(Self {
            home,
            note: note.map_err(HomeError::io("read", &note_path))?,
            note_path,
        })
    }

    /// The shim's data directory, as given to the last `install`.
    pub fn data_dir(&self) -> Option<&Path> {
        self.note.as_ref().map(|note| note.data_dir.as_path())
    }

    /// The endpoint that the cluster knows this ConfigNode by.
    pub fn registered(&self) -> Endpoint {
        let noted = self.note.as_ref().map(|note| note.registered_port);
        let port = noted.or_else(|| self.home.listed_port());
        self.endpoint(port.unwrap_or(self.home.port))
    }

    /// Where an earlier `install` put the ConfigNode, or else the port after the registered one.
    pub fn default_port(&self) -> u16 {
        if self.home.port == self.registered().port {
            self.home.port.wrapping_add(1)
        } else {
            self.home.port
        }
    }

    pub fn endpoint(&self, port: u16) -> Endpoint {
        let host = self.home.host.trim_matches(['[', ']']).to_owned();
        Endpoint { host, port }
    }

    pub fn plan_install(&self, port: u16) -> Result<PortMove, HomeError> {
        let refuse = |cause| Err(HomeError::BadPort { port, cause });
        if port == self.registered().port {
            return refuse("that is the registered port, which the shim needs".to_owned());
        }
        let port_move = PortMove::plan(&self.home, port)?;
        if let Some(key) = self.home.other_setting_with(port) {
            return refuse(format!("{key} has it; choose another with --to-port"));
        }
        if port != self.home.port && self.home.is_port_taken(port) {
            return refuse("it is in use; choose another with --to-port".to_owned());
        }
        Ok(port_move)
    }

    /// The note comes first, so that a move that is cut short can be undone as well as finished.
    pub fn install(&self, port_move: &PortMove, data_dir: &Path) -> Result<(), HomeError> {
        port_move.ensure_possible()?;
        let note = Note {
            registered_port: self.registered().port,
            data_dir: data_dir.to_owned(),
        };
        if self.note.as_ref() != Some(&note) {
            let json = serde_json::to_vec_pretty(&note).map_err(std::io::Error::from);
            let json = json.map_err(HomeError::io("write", &self.note_path))?;
            replace_like(&self.note_path, &json, &self.home.stored.path)
                .map_err(HomeError::io("write", &self.note_path))?;
        }
        port_move.apply()
    }

    /// It edits the files as they are now, since the backups lack the operator's later changes.
    pub fn plan_uninstall(&self) -> Result<PortMove, HomeError> {
        PortMove::plan(&self.home, self.registered().port)
    }

    pub fn uninstall(&self, port_move: &PortMove) -> Result<(), HomeError> {
        port_move.apply()?;
        if self.note.is_some() {
            fs::remove_file(&self.note_path).map_err(HomeError::io("remove", &self.note_path))?;
        }
        Ok(())
    }
}
