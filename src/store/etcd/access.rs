//! From flags to connections: URLs, TLS and the password.

use std::fs;
use std::path::Path;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use http::Uri;

use super::fault::Fault;
use crate::store::EtcdOptions;

pub(super) struct Access {
    pub urls: Vec<String>,
    options: EtcdOptions,
}

impl Access {
    /// Finds every mistake that can be found without etcd.
    pub async fn new(options: &EtcdOptions) -> Result<Self, String> {
        let typed = options.urls.iter().map(|url| url.trim());
        let urls = typed
            .filter(|url| !url.is_empty())
            .map(|url| full_url(url, options.ca.is_some()))
            .collect::<Result<Vec<_>, _>>()?;
        let first = urls.first().ok_or("--etcd names no URL")?;
        // With no user to log in, this parses the certificates and sends nothing.
        let (transport, _login) = read_files(options).await?;
        Client::connect([first], Some(transport))
            .await
            .map_err(|error| format!("can't use the TLS files for etcd: {}", Fault::from(error)))?;
        Ok(Self {
            urls,
            options: options.clone(),
        })
    }

    /// Reads the files anew, so that a renewed certificate or password needs no restart.
    pub async fn connect(&self, url: &str) -> Result<Client, Fault> {
        let (mut options, login) = read_files(&self.options).await.map_err(Fault::Refused)?;
        if let Some((user, password)) = login {
            options = options
                .with_user(user, password)
                .with_auto_token_refresh(true);
        }
        Ok(Client::connect([url], Some(options)).await?)
    }
}

type Login = (String, String);

async fn read_files(options: &EtcdOptions) -> Result<(ConnectOptions, Option<Login>), String> {
    let options = options.clone();
    tokio::task::spawn_blocking(move || Ok((transport(&options)?, login(&options)?)))
        .await
        .map_err(|error| error.to_string())?
}

fn transport(options: &EtcdOptions) -> Result<ConnectOptions, String> {
    // A member that is cut off from the others then refuses at once.
    let transport = ConnectOptions::new().with_require_leader(true);
    let Some(ca) = &options.ca else {
        return Ok(transport);
    };
    let ca = Certificate::from_pem(read_pem("--etcd-ca", ca, "CERTIFICATE")?);
    let mut tls = TlsOptions::new().ca_certificate(ca);
    if let (Some(cert), Some(key)) = (&options.cert, &options.key) {
        tls = tls.identity(Identity::from_pem(
            read_pem("--etcd-cert", cert, "CERTIFICATE")?,
            read_pem("--etcd-key", key, "PRIVATE KEY")?,
        ));
    }
    Ok(transport.with_tls(tls))
}

fn login(options: &EtcdOptions) -> Result<Option<Login>, String> {
    let Some(user) = &options.user else {
        return Ok(None);
    };
    let password = match (&options.password, &options.password_file) {
        (Some(password), _) => password.0.clone(),
        (None, Some(file)) => {
            let text = read_text("--etcd-password-file", file)?;
            text.lines().next().unwrap_or_default().to_owned()
        }
        (None, None) => String::new(),
    };
    if password.is_empty() {
        return Err(
            "--etcd-user needs a password, from --etcd-password-file or \
                    --etcd-password"
                .into(),
        );
    }
    Ok(Some((user.clone(), password)))
}

fn read_text(flag: &str, file: &Path) -> Result<String, String> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => Err(format!("can't read {flag} {file:?}: {error}")),
    }
}

/// The TLS library takes a file with no certificate for an empty list, and trusts nobody.
fn read_pem(flag: &str, file: &Path, label: &str) -> Result<String, String> {
    let text = read_text(flag, file)?;
    if !text.contains(&format!("{label}-----")) {
        return Err(format!("{flag} {file:?} holds no {label} in PEM form"));
    }
    Ok(text)
}

fn full_url(typed: &str, tls: bool) -> Result<String, String> {
    if typed.contains('@') {
        // Not quoted, since it may hold a password.
        return Err("an etcd URL can't hold a login; use --etcd-user".into());
    }
    let needed = if tls { "https" } else { "http" };
    let (scheme, rest) = typed.split_once("://").unwrap_or((needed, typed));
    let url = format!("{}://{}", scheme.to_lowercase(), rest.trim_end_matches('/'));
    let parsed = url.parse::<Uri>().ok();
    let parsed = parsed.filter(|uri| uri.port_u16().is_some() && uri.path() == "/");
    match parsed.as_ref().and_then(Uri::scheme_str) {
        Some(scheme) if scheme == needed => Ok(url),
        Some("https") => Err(format!("etcd URL {typed:?} needs --etcd-ca")),
        Some("http") => Err(format!("etcd URL {typed:?} must be https to use --etcd-ca")),
        _ => Err(format!(
            "etcd URL {typed:?} is not like {needed}://HOST:PORT"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_taken_as_people_type_them() {
        for typed in ["http://etcd:2379", "HTTP://etcd:2379/", "etcd:2379"] {
            assert_eq!(full_url(typed, false).unwrap(), "http://etcd:2379");
        }
        assert_eq!(full_url("[::1]:2379", true).unwrap(), "https://[::1]:2379");
    }

    #[test]
    fn a_wrong_url_is_refused_with_the_cause() {
        for (typed, tls, cause) in [
            ("https://etcd:2379", false, "needs --etcd-ca"),
            ("http://etcd:2379", true, "must be https"),
            ("etcd", false, "HOST:PORT"),
            ("etcd:99999", false, "HOST:PORT"),
            ("ftp://etcd:2379", false, "HOST:PORT"),
            ("http://etcd:2379/v3", false, "HOST:PORT"),
            ("http://root:sesame@etcd:2379", false, "--etcd-user"),
        ] {
            let message = full_url(typed, tls).unwrap_err();
            assert!(
                message.contains(cause) && !message.contains("sesame"),
                "{message}"
            );
        }
    }
}
