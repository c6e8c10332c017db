//! Network and mount namespaces, so that no test touches the machine's own firewall or mounts.
//!
//! A test runs itself again under `unshare`, and once more for each look from another host.
//! The namespaces have no names, so they end with their processes.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use iotdb_cq_shim::internals::lab::Process;
use iotdb_cq_shim::internals::wire::{Client, Dialer, Endpoint, Protocol, WireError};
use tokio::time::timeout;

use crate::support::{PATIENCE, wait_until};

/// Holds the namespace that the test has left.
const OUTSIDE: &str = "CQ_SHIM_TEST_OUTSIDE";
/// Holds an endpoint to be greeted, in place of running the test.
const GREET: &str = "CQ_SHIM_TEST_GREET";

const GREETING_LIMIT: Duration = Duration::from_secs(3);

/// Who answers a greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Shim,
    ConfigNode,
    Nobody,
}

/// Makes `calls` on one new connection, and fails the test if they never end.
pub fn converse<T>(
    endpoint: &Endpoint,
    calls: impl AsyncFnOnce(&mut Client) -> Result<T, WireError>,
) -> Result<T, WireError> {
    let conversation = async {
        let stream = Dialer::default().connect(endpoint).await?;
        calls(&mut Client::new(stream, Protocol::Binary)).await
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { timeout(PATIENCE, conversation).await.unwrap() })
}

/// Greets `endpoint` on a new connection.
pub fn who_answers(endpoint: &Endpoint) -> Answer {
    let greeting = converse(endpoint, async |client| {
        let answer = timeout(GREETING_LIMIT, client.greet()).await;
        answer.map_err(std::io::Error::from)?
    });
    match greeting {
        Ok(_) => Answer::Shim,
        Err(WireError::UnknownMethod) => Answer::ConfigNode,
        Err(_) => Answer::Nobody,
    }
}

fn namespace_of(process: impl std::fmt::Display) -> String {
    let link = fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
    link.display().to_string()
}

/// The current test, as a command behind `launcher`.
fn this_test(launcher: &[&str]) -> Command {
    let mut command = Command::new(launcher[0]);
    command
        .args(&launcher[1..])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "--exact"])
        .arg(thread::current().name().unwrap());
    command
}

fn output_of(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{command:?}\n{printed}");
    printed
}

/// Runs `test` in a network that has nothing but loopback, and with mounts that nobody else sees.
pub fn isolated(test: impl FnOnce(Network)) {
    if let Ok(endpoint) = env::var(GREET) {
        return println!("<{:?}>", who_answers(&endpoint.parse().unwrap()));
    }
    let Ok(outside) = env::var(OUTSIDE) else {
        let mut inside = this_test(&["unshare", "--net", "--mount"]);
        let printed = output_of(inside.env(OUTSIDE, namespace_of("self")));
        print!("{printed}");
        return assert!(printed.contains("1 passed"));
    };
    assert_ne!(outside, namespace_of("self"));
    let network = Network(());
    network.shell("ip link set lo up");
    test(network);
}

/// Exists only inside [`isolated`].
pub struct Network(());

impl Network {
    pub fn shell(&self, script: &str) -> String {
        output_of(Command::new("sh").args(["-ec", script]))
    }

    /// Two more hosts, and a firewall here that opens `port` to the first alone. The second may
    /// use any other port, so a diversion that hid `port` from the firewall would fail both.
    pub fn allowed_and_denied(&self, port: u16) -> [Host; 2] {
        let hosts = [1, 2].map(|number| self.add_host(number));
        self.shell(&format!(
            "nft 'table inet firewall {{ chain input {{
                type filter hook input priority filter; policy drop
                iif lo accept
                meta l4proto icmpv6 accept
                iifname to1 tcp dport {port} accept
                iifname to2 tcp dport != {port} accept
            }}; }}'"
        ));
        hosts
    }

    /// Every link leads to [`HERE`].
    fn add_host(&self, number: u8) -> Host {
        let mut holder = Command::new("unshare");
        let holder = Process::spawn(holder.args(["--net", "sleep", "3600"])).unwrap();
        let pid = holder.id();
        wait_until("a namespace", || namespace_of(pid) != namespace_of("self"));
        let [here4, here6] = HERE;
        let (there4, there6) = (format!("192.0.2.1{number}"), format!("2001:db8::1{number}"));
        self.shell(&format!(
            "ip link add to{number} type veth peer name uplink netns {pid}
             ip link set to{number} up
             ip address add {here4} peer {there4} dev to{number}
             ip address add {here6} peer {there6} dev to{number} nodad
             nsenter --target {pid} --net sh -ec '
                 ip link set uplink up
                 ip address add {there4} peer {here4} dev uplink
                 ip address add {there6} peer {here6} dev uplink nodad'"
        ));
        Host(holder)
    }
}

/// The test's own addresses once it has added a host. They are reserved for documentation.
pub const HERE: [&str; 2] = ["192.0.2.1", "2001:db8::1"];

pub struct Host(Process);

impl Host {
    pub fn who_answers(&self, endpoint: &Endpoint) -> Answer {
        let mut greet = this_test(&["nsenter", "--target", &self.0.id().to_string(), "--net"]);
        let printed = output_of(greet.env(GREET, endpoint.to_string()));
        let mut answers = [Answer::Shim, Answer::ConfigNode, Answer::Nobody].into_iter();
        let answer = answers.find(|answer| printed.contains(&format!("<{answer:?}>")));
        answer.expect(&printed)
    }
}

/// The allowed host gets `answer` from `endpoint`, and the denied one gets nothing.
#[track_caller]
pub fn assert_firewall_holds([allowed, denied]: &[Host; 2], endpoint: &Endpoint, answer: Answer) {
    wait_until(&format!("{answer:?} to answer the allowed host"), || {
        allowed.who_answers(endpoint) == answer
    });
    assert_eq!(denied.who_answers(endpoint), Answer::Nobody);
}
