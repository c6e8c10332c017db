//! How a command logs in at a shim's SQL port.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;

use super::output::one_line;
use super::statement_files::read_file;
use crate::calendar::Zone;
use crate::iotdb::Login;
use crate::wire::{Protocol, Trust};

#[derive(clap::Args)]
#[group(requires = "connect")]
pub struct Access {
    /// A file whose first line is the password [default: ask, or read a line of standard input]
    #[arg(long, value_name = "F")]
    password_file: Option<PathBuf>,

    /// For a SQL port with TLS: its authority's certificate or its own, in PEM
    #[arg(long, value_name = "F")]
    sql_ca: Option<PathBuf>,

    /// For a cluster with dn_rpc_thrift_compression_enable=true
    #[arg(long)]
    compact: bool,
}

impl Access {
    /// Asks for the password, unless a file has it.
    pub fn login(&self, user: &str) -> anyhow::Result<Login> {
        let trust = self.sql_ca.as_deref().map(Trust::load).transpose()?;
        let text = match &self.password_file {
            Some(path) => read_file(path)?,
            None if io::stdin().is_terminal() => {
                eprint!("Password for {}: ", one_line(user));
                console::Term::stderr().read_secure_line()?
            }
            None => io::stdin().lines().next().transpose()?.unwrap_or_default(),
        };
        let password = text.lines().next().unwrap_or_default();
        ensure!(
            !password.is_empty(),
            "the password is empty; give it with --password-file"
        );
        Ok(Login {
            user: user.to_owned(),
            password: password.to_owned(),
            zone: Zone::utc().id().to_owned(),
            protocol: if self.compact {
                Protocol::Compact
            } else {
                Protocol::Binary
            },
            trust,
        })
    }
}
