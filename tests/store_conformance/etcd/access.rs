//! TLS, client certificates and a user name.

use std::fs;
use std::path::Path;
use std::process::Command;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, Permission, TlsOptions};
use iotdb_cq_shim::internals::lab::{Etcd, Scratch};
use iotdb_cq_shim::internals::store::StoreError;
use tokio::time::{Duration, timeout};

use super::{free_url, try_open};
use crate::contract::Place;
use crate::samples::{cluster, entries, insert, only};

/// Writes `NAME.crt` and `NAME.key`: an authority's, or else ones for loopback that `issuer` signs.
fn make_certificate(folder: &Path, name: &str, issuer: Option<&str>) {
    let mut flags = format!(
        "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name} -out {name}.crt -keyout {name}.key"
    );
    if let Some(issuer) = issuer {
        flags += &format!(
            " -CA {issuer}.crt -CAkey {issuer}.key -addext subjectAltName=IP:127.0.0.1 \
             -addext basicConstraints=CA:FALSE"
        );
    }
    let made = Command::new("openssl")
        .args(flags.split(' '))
        .current_dir(folder)
        .output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
}

/// An etcd that wants a client certificate, and lets the user `shim` at `/cq-shim/` alone.
struct GuardedServer {
    etcd: Etcd,
    scratch: Scratch,
}

impl GuardedServer {
    /// `token_flags` say how logins expire; `DIR` in them is the folder of the certificates.
    async fn start(token_flags: &str) -> Self {
        let scratch = Scratch::new().unwrap();
        let folder = scratch.path();
        make_certificate(folder, "ca", None);
        make_certificate(folder, "server", Some("ca"));
        make_certificate(folder, "client", Some("ca"));
        let flags = format!(
            "--cert-file=DIR/server.crt --key-file=DIR/server.key --trusted-ca-file=DIR/ca.crt \
             --client-cert-auth --bcrypt-cost=4 {token_flags}"
        );
        let in_folder = |flag: &str| flag.replace("DIR", folder.to_str().unwrap());
        let flags: Vec<_> = flags.split(' ').map(in_folder).collect();
        let mut etcd = Etcd::launch(folder, &free_url("https"), &flags).unwrap();
        etcd.wait_until_healthy().unwrap();

        let read = |name| fs::read(folder.join(name)).unwrap();
        let tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(read("ca.crt")))
            .identity(Identity::from_pem(read("client.crt"), read("client.key")));
        let options = ConnectOptions::new().with_tls(tls);
        let mut admin = Client::connect([etcd.url()], Some(options)).await.unwrap();
        for name in ["root", "shim"] {
            admin.role_add(name).await.unwrap();
            admin.user_add(name, "sesame", None).await.unwrap();
            admin.user_grant_role(name, name).await.unwrap();
        }
        let own_keys = Permission::read_write("/cq-shim/").with_prefix();
        admin.role_grant_permission("shim", own_keys).await.unwrap();
        admin.auth_enable().await.unwrap();
        // As an editor on Windows saves it.
        fs::write(folder.join("password"), "\u{feff}sesame\r\n").unwrap();
        Self { etcd, scratch }
    }

    fn flags(&self) -> String {
        let (url, folder) = (self.etcd.url(), self.scratch.path().display());
        format!(
            "{url} --etcd-ca {folder}/ca.crt --etcd-cert {folder}/client.crt \
             --etcd-key {folder}/client.key --etcd-user shim --etcd-password-file {folder}/password"
        )
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and openssl"]
async fn a_term_outlasts_its_logins() {
    let jwt =
        "--auth-token=jwt,pub-key=DIR/server.crt,priv-key=DIR/server.key,sign-method=RS256,ttl=2s";
    for token_flags in [jwt, "--auth-token-ttl=1"] {
        let server = GuardedServer::start(token_flags).await;
        let (leader, idle) = (server.flags().open().await, server.flags().open().await);
        let catalog_id = idle.bind(&cluster()).await.unwrap();
        let (store, all) = (leader.lead("test").await.unwrap(), entries(200));
        for batch in all.chunks(50) {
            let end = timeout(Duration::from_secs(1), store.deposed()).await;
            assert!(end.is_err(), "{end:?}");
            store.write(insert(batch)).await.unwrap();
        }
        assert_eq!(store.load().await.unwrap(), only(&all));
        assert_eq!(idle.bind(&cluster()).await, Ok(catalog_id));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and openssl"]
async fn wrong_credentials_are_named_and_can_be_mended_without_a_restart() {
    let server = GuardedServer::start("--auth-token=simple").await;
    let (flags, folder) = (server.flags(), server.scratch.path());
    make_certificate(folder, "stranger", None);
    fs::write(folder.join("outdated"), "hunter2").unwrap();
    let outdated = flags.replace("/password", "/outdated").open().await;
    for (backend, cause) in [
        (
            flags.replace("/ca.crt", "/stranger.crt").open().await,
            "invalid peer certificate",
        ),
        (
            format!("{flags} --etcd-prefix /other").open().await,
            "permission denied",
        ),
        (outdated.clone(), "authentication failed"),
    ] {
        let failure = backend.bind(&cluster()).await;
        let Err(StoreError::Failed(message)) = failure else {
            panic!("{failure:?}")
        };
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
    }
    fs::write(folder.join("outdated"), "sesame").unwrap();
    outdated.bind(&cluster()).await.unwrap();

    for (wrong, cause) in [
        (flags.replace("/ca.crt", "/missing"), "can't read --etcd-ca"),
        (flags.replace("/ca.crt", "/ca.key"), "holds no CERTIFICATE"),
        (
            flags.replace("/client.key", "/server.key"),
            "can't use the TLS files",
        ),
        (
            format!("{} --etcd-user shim", free_url("http")),
            "needs a password",
        ),
    ] {
        let refusal = try_open(&wrong).await.err().expect(cause).to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
