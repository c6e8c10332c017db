//! `serve --intercept`, before a real ConfigNode and before a stand-in.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Shim, ShimOptions, Signal, free_endpoint, free_port, iotdb_jars,
};
use iotdb_cq_shim::internals::wire::{Client, Endpoint, Message, Protocol, stand_in};

use crate::network::{Answer, HERE, assert_firewall_holds, converse, isolated, who_answers};
use crate::operator::{assert_doctor_passes, failed_checks, places};
use crate::support::stand_in::Server;
use crate::support::{BINARY, wait_until};
use crate::workload::{Ticker, Traffic, prepared_session};

/// Several windows fall due in it.
const OUTAGE: Duration = Duration::from_secs(3);

pub fn intercept(registered: &Endpoint) -> Shim {
    let mut options = ShimOptions::new(BINARY);
    options.args.push("--intercept".to_owned());
    Shim::start(options, &free_endpoint().unwrap(), registered).unwrap()
}

pub fn at(host: &str, port: u16) -> Endpoint {
    let host = host.to_owned();
    Endpoint { host, port }
}

pub fn monthly(id: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN \
         SELECT sum(kwh) INTO root.plant.months({id}) FROM root.plant.meter END"
    )
}

/// Answers every call as a ConfigNode answers a greeting.
pub fn start_stand_in(endpoint: &Endpoint) -> Server {
    let answer = |call: &Message, _: &[u8]| stand_in::unknown_method(call).ok();
    Server::at(endpoint.clone(), Protocol::Binary, Arc::new(answer))
}

#[test]
#[ignore = "needs root, nft and ip"]
fn going_in_dying_and_coming_back_fail_no_statement_and_lose_no_window() {
    let _turn = crate::one_cluster_at_a_time();
    // Maven can't fetch them from inside.
    iotdb_jars().unwrap();
    isolated(|network| {
        let mut cluster = Cluster::start(&ClusterOptions::default()).unwrap();
        let registered = &cluster.config_nodes[0].registered().clone();
        let from_afar = at(HERE[0], registered.port);
        let hosts = network.allowed_and_denied(registered.port);
        // 2.0.1 listens on every address. One that the ConfigNode doesn't serve must stay closed.
        let listeners = network.shell(&format!("ss -Htln sport = :{}", registered.port));
        let serves_afar = !listeners.contains(&registered.host);
        let assert_answers = |answer| {
            wait_until(&format!("{answer:?} to answer"), || {
                who_answers(registered) == answer
            });
            let afar = if serves_afar { answer } else { Answer::Nobody };
            assert_firewall_holds(&hosts, &from_afar, afar);
        };
        let mut session = prepared_session(&cluster);
        let traffic = Traffic::start(&cluster);
        assert_answers(Answer::ConfigNode);

        let mut shim = intercept(registered);
        // The DataNode's older connections must not carry these past the shim.
        let ticker = Ticker::create(&mut session, "ticker");
        session.execute(&monthly("early")).unwrap();
        assert_answers(Answer::Shim);
        traffic.wait_for_rounds();
        assert_doctor_passes(&shim);

        shim.kill();
        assert_answers(Answer::ConfigNode);
        traffic.wait_for_rounds();
        session.execute(&monthly("meanwhile")).unwrap();
        thread::sleep(OUTAGE);

        shim.restart().unwrap();
        shim.wait_for_open_gate().unwrap();
        assert_answers(Answer::Shim);
        let (ours, theirs) = places(&cluster, &shim);
        assert_eq!(ours, ["early", "ticker"]);
        // An unmarked connection reaches the shim, which lists both sides.
        assert_eq!(theirs, ["early", "meanwhile", "ticker"]);
        let stray = "\"meanwhile\" runs in the ConfigNode with 30-day months";
        assert_eq!(failed_checks(&shim)["strays"], stray);
        session.execute("DROP CQ meanwhile").unwrap();
        assert_doctor_passes(&shim);

        shim.signal(Signal::STOP);
        traffic.wait_for_rounds();
        shim.signal(Signal::CONT);
        traffic.wait_for_rounds();
        assert!(shim.stop().unwrap().success());
        wait_until("the ConfigNode to answer", || {
            who_answers(registered) == Answer::ConfigNode
        });
        shim.restart().unwrap();
        traffic.assert_nothing_failed();

        // The ConfigNode must be able to listen again on a port that is being diverted.
        cluster.config_nodes[0].stop().unwrap();
        cluster.config_nodes[0].spawn().unwrap();
        wait_until("the ConfigNode", || session.execute("SHOW CQS").is_ok());
        ticker.assert_no_window_is_missing(&mut session);
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn the_firewall_holds_for_a_registered_address_of_either_ip_version() {
    isolated(|network| {
        let port = free_port().unwrap();
        let hosts = network.allowed_and_denied(port);
        for registered in HERE.map(|host| at(host, port)) {
            let _config_node = start_stand_in(&registered);
            assert_firewall_holds(&hosts, &registered, Answer::ConfigNode);
            let mut shim = intercept(&registered);
            assert_firewall_holds(&hosts, &registered, Answer::Shim);
            let relayed = converse(&registered, async |client| client.cluster_id().await);
            assert_eq!(relayed.unwrap(), Ok(String::new()));
            shim.kill();
            assert_firewall_holds(&hosts, &registered, Answer::ConfigNode);
        }
        let left = network.shell("nft list tables | grep -v '_hold$'");
        assert_eq!(left, "table inet firewall\n");
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_frozen_shim_loses_the_endpoint_and_takes_it_again_when_thawed() {
    isolated(|_| {
        let registered = free_endpoint().unwrap();
        let _config_node = start_stand_in(&registered);
        let mut shim = intercept(&registered);
        // Neither caller may be left waiting: the one that the shim has accepted, and a new one.
        let greet_until_failure = async |client: &mut Client| {
            while client.greet().await.is_ok() {}
            Ok(())
        };
        let newcomer = converse(&registered, async |client| {
            client.greet().await?;
            shim.signal(Signal::STOP);
            let to = registered.clone();
            let newcomer = thread::spawn(move || converse(&to, greet_until_failure));
            greet_until_failure(client).await.map(|()| newcomer)
        });
        newcomer.unwrap().join().unwrap().unwrap();
        assert_eq!(who_answers(&registered), Answer::ConfigNode);

        shim.signal(Signal::CONT);
        wait_until("the shim to be back", || {
            who_answers(&registered) == Answer::Shim && shim.log().contains("intercepting again")
        });
    });
}

#[test]
#[ignore = "needs root, nft, ip and setpriv"]
fn what_stands_in_the_way_is_named() {
    isolated(|network| {
        let (registered, data_dir) = (free_endpoint().unwrap(), tempfile::tempdir().unwrap());
        let _config_node = start_stand_in(&registered);
        let assert_refused = |launcher: [&str; 2], cause: &str| {
            let mut serve = Command::new("timeout");
            serve.arg("60").args(launcher).args([BINARY, "serve"]);
            serve.args(["--intercept", "--listen", "127.0.0.1:0", "--upstream"]);
            serve.arg(registered.to_string()).arg("--data-dir");
            let output = serve.arg(data_dir.path()).output().unwrap();
            let message = String::from_utf8(output.stderr).unwrap();
            assert!(message.contains(cause), "{message}");
            assert_eq!(output.status.code(), Some(1));
        };
        // CAP_NET_RAW is enough for a transparent socket, so there it is nft that is refused.
        for dropped in ["-net_admin,-net_raw", "-net_admin"] {
            let bounding_set = format!("--bounding-set={dropped}");
            assert_refused(["setpriv", &bounding_set], "needs CAP_NET_ADMIN");
        }
        assert_refused(["env", "PATH=/nowhere"], "install nftables");
        // This nft gives a rule that needs the module the kernel's answer for one that is missing.
        let (programs, nft) = (
            tempfile::tempdir().unwrap(),
            network.shell("command -v nft"),
        );
        let path = format!(
            "PATH={}:{}",
            programs.path().display(),
            env::var("PATH").unwrap()
        );
        for (words, modules) in [
            ("tproxy", "nft_tproxy"),
            ("socket", "nft_socket"),
            ("fib", "nft_fib_inet"),
            ("reject", "nft_reject_inet"),
            ("tproxy|reject", "nft_tproxy nft_reject_inet"),
        ] {
            let edit = format!("s/.* ({words}) .*/add rule inet absent absent accept/");
            let script = format!(
                "#!/bin/bash\nexec {} \"$@\" < <(sed -uE '{edit}')",
                nft.trim()
            );
            let program = programs.path().join("nft");
            fs::write(&program, script).unwrap();
            fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
            assert_refused(["env", &path], &format!("`modprobe -a {modules}`"));
        }
        assert_eq!(network.shell("nft list tables"), "");

        let _first = intercept(&registered);
        assert_refused(["env", "--"], "another shim intercepts this endpoint");
        wait_until("the first shim to answer", || {
            who_answers(&registered) == Answer::Shim
        });
    });
}
