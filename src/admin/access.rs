//! Who may use the HTTP API.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{Request, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

/// A supervisor or load balancer has no token, and these tell it nothing but yes or no.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// These have figures, which not every local user may read.
const PRIVATE: [&str; 3] = ["/v1/snapshot", "/figures", "/changes"];

pub struct Access {
    pub token: String,
    pub on_loopback: bool,
}

impl Access {
    /// A wrong token never passes: it means that the client is looking for another shim.
    pub fn allows<B>(&self, request: &Request<B>) -> bool {
        let reads = request.method().is_safe();
        if reads && PROBES.contains(&request.uri().path()) {
            return true;
        }
        match request.headers().get(header::AUTHORIZATION) {
            Some(given) => (given.to_str().ok())
                .and_then(|given| token_in(given, reads))
                .is_some_and(|given| given.ct_eq(self.token.as_bytes()).into()),
            None if PRIVATE.contains(&request.uri().path()) => false,
            None => self.on_loopback && reads && names_loopback(request),
        }
    }

    /// How a refused client should send the token. `Basic` makes a browser ask its user, who must
    /// not be led to type it for a stranger's name that points at loopback.
    pub fn challenge<B>(&self, request: &Request<B>) -> &'static str {
        if request.method().is_safe() && (!self.on_loopback || names_loopback(request)) {
            r#"Basic realm="cq-shim: any user name, and admin.token as the password""#
        } else {
            "Bearer"
        }
    }
}

/// A browser repeats Basic credentials for whichever page asks, so they can change nothing.
fn token_in(authorization: &str, reads: bool) -> Option<Vec<u8>> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.trim().into()),
        "basic" if reads => {
            let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            let password = pair.splitn(2, |&byte| byte == b':').nth(1)?;
            Some(password.trim_ascii().to_vec())
        }
        _ => None,
    }
}

/// A web page can point a name of its own at loopback, but can't hide that name.
fn names_loopback<B>(request: &Request<B>) -> bool {
    let host = request.headers().get(header::HOST);
    host.and_then(|host| Authority::try_from(host.as_bytes()).ok())
        .is_some_and(|authority| {
            let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
            authority.host().eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|ip| ip.is_loopback())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(on_loopback: bool) -> Access {
        let token = "secret".to_owned();
        Access { token, on_loopback }
    }

    fn request(line: &str, host: &str, authorization: Option<&str>) -> Request<()> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        if let Some(authorization) = authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        request.header(header::HOST, host).body(()).unwrap()
    }

    fn basic(pair: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(pair))
    }

    #[test]
    fn only_a_read_on_loopback_needs_no_token() {
        for host in ["127.0.0.1:80", "[::1]:80", "LocalHost"] {
            let (read, change) = (request("GET /", host, None), request("POST /", host, None));
            assert!(access(true).allows(&read), "{host}");
            assert!(!access(true).allows(&change), "{host}");
            assert!(!access(false).allows(&read), "{host}");
        }
    }

    #[test]
    fn a_backup_needs_the_token_on_loopback_too() {
        let export = |token| request("GET /v1/snapshot?format=v2", "localhost", token);
        assert!(!access(true).allows(&export(None)));
        assert!(access(true).allows(&export(Some("Bearer secret"))));
    }

    #[test]
    fn another_name_for_loopback_is_refused_without_a_password_prompt() {
        for host in ["a.example:80", "localhost.example", "127.0.0.1.example", ""] {
            let read = request("GET /", host, None);
            assert!(!access(true).allows(&read), "{host}");
            assert_eq!(access(true).challenge(&read), "Bearer");
            assert!(access(false).challenge(&read).starts_with("Basic "));
        }
    }

    #[test]
    fn the_token_must_be_the_right_one() {
        for right in ["Bearer secret", "bearer  secret"] {
            assert!(access(false).allows(&request("POST /", "shim.example", Some(right))));
        }
        let bearers = ["secre", "secrets", "Secret", ""].map(|token| format!("Bearer {token}"));
        let basics = ["secret", "secret:", "me:guess"].map(basic);
        for wrong in bearers.iter().chain(&basics) {
            let read = request("GET /", "localhost", Some(wrong));
            assert!(!access(true).allows(&read), "{wrong}");
        }
    }

    #[test]
    fn a_browsers_password_reads_and_changes_nothing() {
        for pair in [":secret", "me:secret", "me:secret \n"] {
            let sent = |line| request(line, "shim.example", Some(&basic(pair)));
            assert!(access(false).allows(&sent("GET /")), "{pair}");
            assert!(!access(false).allows(&sent("POST /v1/pause")), "{pair}");
        }
    }

    #[test]
    fn the_probes_alone_are_open_to_all() {
        let allows = |line| access(false).allows(&request(line, "shim.example", None));
        assert!(allows("GET /healthz") && allows("HEAD /readyz?full"));
        assert!(!allows("POST /healthz") && !allows("GET /healthz/../metrics"));
    }
}
