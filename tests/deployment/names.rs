//! A ConfigNode that is registered by a name, whose address comes late or changes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Signal, free_port};
use iotdb_cq_shim::internals::wire::{Endpoint, Protocol};
use tempfile::TempDir;

use crate::intercept::{at, intercept, start_stand_in};
use crate::network::{Answer, Network, isolated, who_answers};
use crate::support::stand_in::{Caller, Rig, Running, Shim, monthly};
use crate::support::{BINARY, wait_until};

const NAME: &str = "confignode.test";
/// Reserved for documentation, and with no route in the test's network.
const ELSEWHERE: &str = "192.0.2.99";

/// The only source of names in the test's namespace.
struct Names {
    hosts: PathBuf,
    _folder: TempDir,
}

impl Names {
    fn take_over(network: &Network) -> Self {
        let folder = tempfile::tempdir().unwrap();
        network.shell(&format!(
            "cd {}
             touch hosts
             echo 'hosts: files' > nsswitch.conf
             for file in *; do mount --bind $file /etc/$file; done",
            folder.path().display()
        ));
        Self {
            hosts: folder.path().join("hosts"),
            _folder: folder,
        }
    }

    fn point_to(&self, address: &str) {
        fs::write(&self.hosts, format!("{address} {NAME}\n")).unwrap();
    }
}

#[test]
#[ignore = "needs root, nft and ip"]
fn interception_follows_the_name_and_is_not_ready_while_it_cannot() {
    isolated(|network| {
        let (names, rig) = (Names::take_over(&network), Rig::new(1, 1));
        let port = free_port().unwrap();
        let [registered, old, new] = [NAME, "127.0.0.2", "127.0.0.3"].map(|host| at(host, port));
        rig.config_nodes.raft().cluster.members.config_nodes[0].internal = registered.clone();
        let _config_node = [&old, &new].map(|address| rig.config_nodes.also_at(0, address));
        names.point_to(&old.host);
        let caller = Caller::to(&registered, Protocol::Binary);
        let mut shim = Shim::new(intercept(&registered), caller);
        let await_readiness = |shim: &Shim, wanted: &str| {
            wait_until(wanted, || shim.get("/readyz").body().contains(wanted));
        };
        await_readiness(&shim, "ready");

        // It can't have an address that another shim holds, or that is another host's.
        let rival = intercept(&new);
        for (address, cause) in [
            (&*new.host, "another shim"),
            (ELSEWHERE, "not on this host"),
        ] {
            names.point_to(address);
            wait_until(cause, || {
                (shim.status().intercept_error).is_some_and(|error| error.contains(cause))
            });
            let reply = shim.get("/readyz");
            assert_eq!(reply.status(), 503);
            assert!(reply.body().contains("not intercepted"), "{reply:?}");
        }
        drop(rival);

        names.point_to(&new.host);
        await_readiness(&shim, "ready");
        assert_eq!(who_answers(&new), Answer::Shim);
        shim.process.wait_for_open_gate().unwrap();
        shim.create(monthly("bill"));
        assert_eq!(shim.owned(), ["bill"]);
        assert!(rig.config_nodes.cq_ids().is_empty());
        wait_until("the old address to be free", || {
            who_answers(&old) == Answer::ConfigNode
        });

        // The calls that a restart holds back are those to the new address.
        names.point_to(&old.host);
        wait_until("the way back", || who_answers(&old) == Answer::Shim);
        shim.process.kill();
        assert_eq!(who_answers(&old), Answer::Nobody);
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_shim_waits_for_the_name_and_can_be_stopped_meanwhile() {
    isolated(|network| {
        let (names, data) = (Names::take_over(&network), tempfile::tempdir().unwrap());
        let waiting = |folder: &str, args: &[&str]| {
            let mut serve = Command::new(BINARY);
            serve.arg("serve").args(args);
            let shim = Running::spawn(serve.arg("--data-dir").arg(data.path().join(folder)));
            wait_until("the shim to wait", || {
                shim.stderr().contains("waiting for the ConfigNode's name")
            });
            shim
        };
        let registered = [(); 2].map(|()| at(NAME, free_port().unwrap()));
        let [intercepted, moved] = registered.each_ref().map(Endpoint::to_string);
        let config_node = start_stand_in(&at("127.0.0.2", registered[0].port));
        let upstream = config_node.endpoint.to_string();
        let by_interception = [
            "--intercept",
            "--listen",
            "127.0.0.1:0",
            "--upstream",
            &intercepted,
        ];

        let mut stopped = waiting("stopped", &by_interception);
        stopped.process.signal(Signal::TERM);
        stopped.output(0);

        let _intercepting = waiting("intercepting", &by_interception);
        // A pod's name may still have the last pod's address.
        names.point_to(ELSEWHERE);
        let _listening = waiting("listening", &["--listen", &moved, "--upstream", &upstream]);
        names.point_to("127.0.0.2");
        for endpoint in &registered {
            wait_until("the shim", || who_answers(endpoint) == Answer::Shim);
        }
    });
}
