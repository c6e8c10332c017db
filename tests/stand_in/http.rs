//! Who may use the HTTP API.

use std::fs::{self, Permissions};
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use iotdb_cq_shim::internals::admin::Contact;
use iotdb_cq_shim::internals::cq::State;

use crate::support::stand_in::*;
use crate::support::{PATIENCE, wait_until};

const READS: [&str; 5] = ["/", "/v1/status", "/v1/cqs", "/v1/strays", "/metrics"];

/// The status of the answer.
fn ask(shim: &Shim, method: &str, path: &str, header: Option<(&str, &str)>) -> u16 {
    let response = shim.http(method, path, header, br#"{"id": "cq"}"#);
    response.status().as_u16()
}

/// Read from the source, so that a new route can't be forgotten here.
fn api_routes() -> Vec<&'static str> {
    let strings = include_str!("../../src/admin/routes.rs").split('"');
    strings.filter(|text| text.starts_with("/v1/")).collect()
}

fn basic(shim: &Shim) -> String {
    let pair = bearer(shim).replace("Bearer ", "anyone:");
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

fn bearer(shim: &Shim) -> String {
    let token = fs::read_to_string(shim.process.data_dir().join("admin.token"));
    format!("Bearer {}", token.unwrap().trim())
}

/// Replaces the shim with one whose API is open to the network.
pub fn serve_off_loopback(rig: &Rig, shim: &mut Shim) -> Running {
    shim.process.kill();
    let (listen, upstream) = (&shim.endpoint, rig.config_nodes.leave_registered_port(0));
    let (listen, upstream) = (listen.to_string(), upstream.to_string());
    let addresses = ["--listen", &listen, "--upstream", &upstream];
    let serving = shim.spawn(&[&["serve", "--admin", "0.0.0.0:0"][..], &addresses].concat());
    wait_until("the new shim", || {
        let contact = Contact::read(&shim.process.data_dir());
        contact.is_ok_and(|contact| contact.pid == serving.process.id())
    });
    shim.wait_until_leading();
    serving
}

#[test]
fn on_loopback_only_changes_need_the_token() {
    let (_rig, shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    let wrong = Some(("Authorization", "Bearer guess"));
    for route in READS {
        assert_eq!(ask(&shim, "GET", route, None), 200, "{route}");
        assert_eq!(ask(&shim, "GET", route, wrong), 401, "{route}");
        let other_name = Some(("Host", "shim.example"));
        assert_eq!(ask(&shim, "GET", route, other_name), 401, "{route}");
    }
    assert_eq!(ask(&shim, "GET", "/v1/pause", None), 405);
    // These two tell figures.
    assert_eq!(ask(&shim, "GET", "/v1/snapshot", None), 401);
    assert_eq!(ask(&shim, "POST", "/v1/changes", None), 401);
    assert_eq!(shim.cq("cq").state, State::Active);

    let token = bearer(&shim);
    let right = Some(("Authorization", token.as_str()));
    assert_eq!(ask(&shim, "POST", "/v1/pause", right), 200);
    assert_eq!(shim.cq("cq").state, State::Paused);
}

#[test]
fn no_route_changes_anything_without_the_token() {
    let (rig, shim) = Rig::solo(&[]);
    // A file that an import would take, since its CQ is gone.
    shim.create(hourly("gone"));
    let file = crate::backups::Backup::of(&shim, &[]).bytes();
    shim.drop_cq("gone");
    shim.create(hourly("cq"));
    shim.create(hourly("paused"));
    shim.succeeds(&["pause", "paused"]);
    let state = || {
        let cqs = serde_json::json!(shim.admin().list().unwrap());
        (cqs, rig.config_nodes.cq_ids(), rig.data_nodes.calls().len())
    };
    let before = state();

    let routes = api_routes();
    assert!(routes.contains(&"/v1/pause") && routes.contains(&"/v1/snapshot"));
    let bodies: [&[u8]; 4] = [
        br#"{"id": "cq"}"#,
        br#"{"id": "paused"}"#,
        br#"{"id": "cq", "from": "2024-01-01", "to": "2024-01-02"}"#,
        &file,
    ];
    let basic = basic(&shim);
    for authorization in [None, Some("Bearer guess"), Some(&basic)] {
        let header = authorization.map(|value| ("Authorization", value));
        for route in &routes {
            let others = ["PUT", "PATCH", "DELETE"].map(|method| (method, bodies[0]));
            for (method, body) in bodies.map(|body| ("POST", body)).into_iter().chain(others) {
                let status = shim.http(method, route, header, body).status();
                assert_eq!(status, 401, "{method} {route} with {authorization:?}");
            }
            // These may be answered, but only by a route that reads.
            for method in ["GET", "HEAD", "OPTIONS"] {
                shim.http(method, &format!("{route}?id=cq"), header, b"");
            }
        }
    }
    assert_eq!(state(), before);
}

#[test]
fn every_refusal_names_its_cause_in_json() {
    let (_rig, shim) = Rig::solo(&[]);
    let token = bearer(&shim);
    for (path, body, status, cause) in [
        ("/v1/pause", "{", 400, "EOF while parsing"),
        ("/v1/pause", "{}", 422, "missing field `id`"),
        ("/v1/nothing", "{}", 404, "Not Found"),
        ("/metrics", "{}", 405, "Method Not Allowed"),
    ] {
        let reply = shim.http(
            "POST",
            path,
            Some(("Authorization", &token)),
            body.as_bytes(),
        );
        assert_eq!(reply.status(), status, "{path}");
        let problem: serde_json::Value = serde_json::from_str(reply.body()).unwrap();
        crate::assert_says(&problem["error"], cause);
    }
}

#[test]
fn too_many_clients_are_turned_away_and_the_relay_carries_on() {
    let (_rig, shim) = Rig::solo(&[]);
    let connect = |_| TcpStream::connect(shim.contact().admin).unwrap();
    let mut idle: Vec<_> = (0..150).map(connect).collect();
    let mut last = idle.pop().unwrap();
    last.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
    // It was turned away, not timed out: the first is still open.
    idle[0].set_nonblocking(true).unwrap();
    assert!(idle[0].read(&mut [0]).is_err());
    assert!(shim.relays());
    drop(idle);
    wait_until("room for a client", || shim.admin().status().is_ok());
}

#[test]
fn off_loopback_reads_need_it_too() {
    let (rig, mut shim) = Rig::solo(&[]);
    let _serving = serve_off_loopback(&rig, &mut shim);

    let (token, basic) = (bearer(&shim), basic(&shim));
    for route in READS {
        assert_eq!(ask(&shim, "GET", route, None), 401, "{route}");
        let right = Some(("Authorization", token.as_str()));
        assert_eq!(ask(&shim, "GET", route, right), 200, "{route}");
        let typed = Some(("Authorization", basic.as_str()));
        assert_eq!(ask(&shim, "GET", route, typed), 200, "{route}");
    }
    let refusal = shim.get("/");
    assert!(
        refusal.headers()["WWW-Authenticate"]
            .as_bytes()
            .starts_with(b"Basic realm=")
    );
    assert_eq!(shim.get("/healthz").body(), "ok\n");
    assert_eq!(shim.get("/readyz").body(), "ready\n");
}

#[test]
fn the_token_is_private_and_is_kept_unless_others_could_read_it() {
    let (_rig, mut shim) = Rig::solo(&[]);
    let file = shim.process.data_dir().join("admin.token");
    let mode = || file.metadata().unwrap().permissions().mode() & 0o777;
    let first = bearer(&shim);
    shim.restart();
    assert_eq!((bearer(&shim), mode()), (first.clone(), 0o600));

    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    shim.restart();
    assert_eq!(mode(), 0o600);
    let exposed = Some(("Authorization", first.as_str()));
    assert_eq!(ask(&shim, "GET", "/v1/status", exposed), 401);
    assert!(!shim.process.log().contains(&first["Bearer ".len()..]));
}
