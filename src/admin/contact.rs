//! The two files in the data directory that lead a command to the running shim.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::atomic_file;

const CONTACT_FILE: &str = "shim.json";
const TOKEN_FILE: &str = "admin.token";

/// Where a running shim listens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contact {
    pub pid: u32,
    pub listen: Option<SocketAddr>,
    pub sql_listen: Option<SocketAddr>,
    pub admin: SocketAddr,
}

impl Contact {
    pub fn read(data_dir: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(
            data_dir.join(CONTACT_FILE),
        )?)?)
    }

    /// The token goes first, so that whoever finds the address can use it.
    pub fn write(&self, data_dir: &Path, token: &str) -> io::Result<()> {
        if stored_token(data_dir).as_deref() != Some(token) {
            write_private(data_dir, TOKEN_FILE, token)?;
        }
        write_private(data_dir, CONTACT_FILE, &serde_json::to_string_pretty(self)?)
    }

    pub fn remove(data_dir: &Path) {
        fs::remove_file(data_dir.join(CONTACT_FILE)).ok();
    }
}

pub(super) fn read_token(data_dir: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(data_dir.join(TOKEN_FILE))?
        .trim()
        .to_owned())
}

/// The stored token, or a new one if there is none or others could have read it.
pub fn load_token(data_dir: &Path) -> String {
    stored_token(data_dir).unwrap_or_else(|| Uuid::new_v4().simple().to_string())
}

fn stored_token(data_dir: &Path) -> Option<String> {
    let metadata = data_dir.join(TOKEN_FILE).metadata().ok()?;
    let private = metadata.permissions().mode() & 0o077 == 0;
    let token = read_token(data_dir).ok()?;
    (private && !token.is_empty()).then_some(token)
}

fn write_private(data_dir: &Path, name: &str, text: &str) -> io::Result<()> {
    atomic_file::replace(
        &data_dir.join(name),
        format!(
            "{text}
"
        )
        .as_bytes(),
    )
}
