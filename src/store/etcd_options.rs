//! The flags that say where etcd is. Every build has them, so that one without etcd can say so.

use std::fmt;
use std::path::PathBuf;

const PREFIX_DEFAULT: &str = "/cq-shim/";

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct EtcdOptions {
    /// Elect the leader and keep the catalog in etcd, at these comma-separated client URLs
    #[arg(
        id = "etcd",
        long,
        env = "CQ_SHIM_ETCD",
        value_name = "URLS",
        value_delimiter = ','
    )]
    pub urls: Vec<String>,

    /// The etcd keys of this IoTDB cluster begin with this
    #[arg(
        id = "etcd-prefix",
        long,
        env = "CQ_SHIM_ETCD_PREFIX",
        value_name = "PREFIX"
    )]
    #[arg(default_value = PREFIX_DEFAULT, requires = "etcd")]
    pub prefix: String,

    /// Log in to etcd as this user
    #[arg(id = "etcd-user", long, env = "CQ_SHIM_ETCD_USER", value_name = "NAME")]
    #[arg(requires = "etcd")]
    pub user: Option<String>,

    /// The etcd user's password; other users of this host can see a command line
    #[arg(
        id = "etcd-password",
        long,
        env = "CQ_SHIM_ETCD_PASSWORD",
        value_name = "TEXT"
    )]
    #[arg(hide_env_values = true, requires = "etcd-user")]
    pub password: Option<Password>,

    /// A file whose first line is the etcd user's password
    #[arg(
        id = "etcd-password-file",
        long,
        env = "CQ_SHIM_ETCD_PASSWORD_FILE",
        value_name = "FILE"
    )]
    #[arg(requires = "etcd-user", conflicts_with = "etcd-password")]
    pub password_file: Option<PathBuf>,

    /// Use TLS, and trust the authorities in this PEM file
    #[arg(id = "etcd-ca", long, env = "CQ_SHIM_ETCD_CA", value_name = "FILE")]
    #[arg(requires = "etcd")]
    pub ca: Option<PathBuf>,

    /// The client certificate to show to etcd, as PEM
    #[arg(id = "etcd-cert", long, env = "CQ_SHIM_ETCD_CERT", value_name = "FILE")]
    #[arg(requires = "etcd-key", requires = "etcd-ca")]
    pub cert: Option<PathBuf>,

    /// The client certificate's private key, as PEM
    #[arg(id = "etcd-key", long, env = "CQ_SHIM_ETCD_KEY", value_name = "FILE")]
    #[arg(requires = "etcd-cert")]
    pub key: Option<PathBuf>,
}

impl EtcdOptions {
    /// Whether `--etcd` was given.
    pub fn is_set(&self) -> bool {
        !self.urls.is_empty()
    }
}

/// Text that `Debug` doesn't show.
#[derive(Clone)]
#[cfg_attr(not(feature = "etcd"), allow(dead_code))]
pub struct Password(pub String);

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[cfg(not(feature = "etcd"))]
pub(super) mod without_etcd {
    use std::sync::Arc;

    use crate::store::{Backend, EtcdOptions, StoreError};

    pub async fn open_etcd(
        _options: &EtcdOptions,
        _held_cqs: bool,
    ) -> Result<Arc<dyn Backend>, StoreError> {
        Err(StoreError::Failed(
            "this cq-shim was built without etcd; install protoc (Debian: protobuf-compiler) and \
             build it again with `cargo build --release --features etcd`"
                .into(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Debug, Parser)]
    struct Serve {
        #[command(flatten)]
        etcd: EtcdOptions,
    }

    fn parse(flags: &str) -> Result<EtcdOptions, clap::Error> {
        let words = ["serve"].into_iter().chain(flags.split_whitespace());
        Serve::try_parse_from(words).map(|serve| serve.etcd)
    }

    #[test]
    fn etcd_is_optional_and_takes_several_urls() {
        assert!(!parse("").unwrap().is_set());
        assert_eq!(parse("--etcd a:1,b:2").unwrap().urls, ["a:1", "b:2"]);
    }

    #[test]
    fn a_flag_that_would_be_ignored_is_refused() {
        for flags in [
            "--etcd-prefix /x",
            "--etcd-user u",
            "--etcd a:1 --etcd-password p",
            "--etcd a:1 --etcd-user u --etcd-password p --etcd-password-file f",
            "--etcd a:1 --etcd-ca ca --etcd-cert c",
            "--etcd a:1 --etcd-cert c --etcd-key k",
        ] {
            assert!(parse(flags).is_err(), "{flags}");
        }
    }

    #[test]
    fn the_password_stays_out_of_debug_output() {
        let options = parse("--etcd a:1 --etcd-user u --etcd-password sesame").unwrap();
        assert!(!format!("{options:?}").contains("sesame"));
    }

    #[cfg(not(feature = "etcd"))]
    #[tokio::test]
    async fn a_build_without_etcd_says_how_to_get_it() {
        let refusal = without_etcd::open_etcd(&parse("--etcd a:1").unwrap(), false)
            .await
            .err();
        assert!(refusal.unwrap().to_string().contains("--features etcd"));
    }
}
