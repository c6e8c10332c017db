//! Headless Chromium, driven through `chromedriver` from the PATH.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use iotdb_cq_shim::internals::lab::{Process, Scratch, free_port};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::Agent;

use super::{PATIENCE, wait_until};

/// With these it looks up no name and calls no server of its own accord.
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    agent: Agent,
    session_url: String,
    _driver: Process,
    // Last, so that it is dropped after the processes that write to it.
    _files: Scratch,
}

impl Browser {
    pub fn start() -> Self {
        let (port, files) = (free_port().unwrap(), Scratch::new().unwrap());
        let mut driver = Command::new("chromedriver");
        driver
            .arg(format!("--port={port}"))
            .env("TMPDIR", files.path())
            .stdout(Stdio::null());
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let mut browser = Self {
            agent: config.timeout_global(Some(PATIENCE)).build().new_agent(),
            session_url: format!("http://127.0.0.1:{port}/session"),
            _driver: Process::spawn(&mut driver).expect("chromedriver on the PATH"),
            _files: files,
        };
        let status = format!("http://127.0.0.1:{port}/status");
        wait_until("chromedriver", || browser.agent.get(&status).call().is_ok());

        let mut flags = Vec::from(FLAGS);
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.send("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session_url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn value<T: DeserializeOwned>(&self, expression: &str) -> T {
        let script = json!({"script": format!("return {expression}"), "args": []});
        serde_json::from_value(self.send("/execute/sync", script)).unwrap()
    }

    /// An expression's value for each element `e` that the selector finds.
    #[track_caller]
    pub fn each<T: DeserializeOwned>(&self, selector: &str, expression: &str) -> Vec<T> {
        let all = format!("document.querySelectorAll({})", json!(selector));
        self.value(&format!("Array.from({all}, e => {expression})"))
    }

    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        self.each(selector, "e.textContent")
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.send(&format!("{}/click", self.element(selector)), json!({}));
    }

    /// Replaces a field's text.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        self.send(&format!("{element}/clear"), json!({}));
        self.send(&format!("{element}/value"), json!({"text": text}));
    }

    /// Clicks a button, and waits for the page that it asks for.
    #[track_caller]
    pub fn submit(&self, selector: &str) {
        let loaded = || {
            self.value::<Option<f64>>(
                "document.readyState == 'complete' ? performance.timeOrigin : null",
            )
        };
        let before = loaded();
        self.click(selector);
        wait_until("the next page", || {
            loaded().is_some_and(|now| Some(now) != before)
        });
    }

    /// `scheme` is `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 1200, "deviceScaleFactor": 1, "mobile": width < 600});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, params) in [
            ("setDeviceMetricsOverride", screen),
            ("setEmulatedMedia", media),
        ] {
            self.send(
                "/goog/cdp/execute",
                json!({"cmd": format!("Emulation.{command}"), "params": params}),
            );
        }
    }

    /// What the console has shown since the last look, such as a breach of the page's policy.
    pub fn console(&self) -> Value {
        self.send("/se/log", json!({"type": "browser"}))
    }

    /// Saves `target/tmp/NAME.png`, for people to look at.
    pub fn screenshot(&self, name: &str) {
        let shot = self.send(
            "/goog/cdp/execute",
            json!({"cmd": "Page.captureScreenshot", "params": {}}),
        );
        let image = BASE64_STANDARD
            .decode(shot["data"].as_str().unwrap())
            .unwrap();
        fs::write(
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")),
            image,
        )
        .unwrap();
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.send(
            "/element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    #[track_caller]
    fn send(&self, path: &str, body: Value) -> Value {
        let request = self.agent.post(format!("{}{path}", self.session_url));
        let mut response = request.send_json(body).unwrap();
        let mut reply: Value = response.body_mut().read_json().unwrap();
        assert!(response.status().is_success(), "{path}: {reply}");
        reply["value"].take()
    }
}
