//! The shim as a caller.

use iotdb_cq_shim::internals::wire::*;

use crate::fixtures::*;
use crate::peers::*;

/// A client, and the other end of its connection.
pub async fn connected(protocol: Protocol) -> (Client, Peer) {
    let (listener, endpoint) = listen().await;
    let client = Client::new(Peer::connect(&endpoint).await.0, protocol);
    (client, Peer::accept(&listener).await)
}

/// Answers the next call as a stock node does one that it lacks.
pub async fn lack_method(server: &mut Peer) {
    let call = server.receive().await;
    let reply = stand_in::unknown_method(&Message::read(&call).unwrap());
    server.send(&reply.unwrap()).await;
}

#[tokio::test]
async fn every_call_reaches_the_handler_as_it_was_made() {
    for protocol in PROTOCOLS {
        let Ok(Request::CreateCq(create)) = request(&frame(protocol, "createCQ_chinese_call"))
        else {
            panic!("not a createCQ");
        };
        let submit = PeerCqShimSubmitArgs {
            pass: "catalog".into(),
            request_id: "request".into(),
            total_bytes: 6,
            part: b"\"show\"".to_vec(),
        };

        let (_reserved, upstream) = reserve();
        let relay = Relay::before(upstream).await;
        let mut client = Client::new(Peer::connect(&relay.endpoint).await.0, protocol);
        let statuses = soon(async {
            assert_eq!(client.greet().await?, greeting());
            Ok::<_, WireError>([
                client.create_cq(&create).await?,
                client.drop_cq("a").await?,
                client.show_cq().await?.status,
                client.submit(&submit).await?.status,
                client.stock_create(&create).await?,
                client.stock_drop("c").await?,
                client.stock_show().await?.status,
            ])
        });
        assert!(statuses.await.unwrap().iter().all(TSStatus::is_success));

        let expected = [
            Request::Greet,
            Request::CreateCq(create.clone()),
            Request::DropCq("a".into()),
            Request::ShowCq,
            Request::Submit(submit),
            Request::StockCreate(create),
            Request::StockDrop("c".into()),
            Request::StockShow,
        ];
        assert_eq!(*relay.script.requests.lock().unwrap(), expected);
    }
}

#[tokio::test]
async fn an_unknown_method_leaves_the_connection_good_until_it_closes() {
    for protocol in PROTOCOLS {
        let (mut client, mut server) = connected(protocol).await;
        let (greeted, ()) = tokio::join!(client.greet(), lack_method(&mut server));
        assert!(matches!(greeted, Err(WireError::UnknownMethod)));
        assert!(client.is_open());
        drop(server);
        crate::support::wait_until("the close to show", || !client.is_open());
    }
}

#[tokio::test]
async fn a_late_or_foreign_reply_is_never_taken() {
    let (mut client, mut server) = connected(Protocol::Binary).await;
    tokio::select! {
        _ = client.drop_cq("abandoned") => panic!("nothing has answered"),
        _ = server.receive() => {}
    }
    assert!(!client.is_open());
    assert!(soon(client.drop_cq("next")).await.is_err());

    let (mut client, mut server) = connected(Protocol::Binary).await;
    let other_seqid = frame(Protocol::Binary, "dropCQ_ok_reply");
    server.send(&other_seqid).await;
    let dropped = soon(client.drop_cq("a")).await;
    assert!(matches!(dropped, Err(WireError::Malformed(_))));
    assert!(!client.is_open());
}

#[tokio::test]
async fn the_protocol_is_detected_also_through_a_shim() {
    for protocol in PROTOCOLS {
        let (listener, upstream) = listen().await;
        let relay = Relay::before(upstream.clone()).await;
        tokio::spawn(async move {
            loop {
                let mut server = Peer::accept(&listener).await;
                let call = server.receive().await;
                let call = Message::read(&call).unwrap();
                if call.protocol == protocol {
                    server.send(&stand_in::unknown_method(&call).unwrap()).await;
                }
            }
        });
        for endpoint in [&upstream, &relay.endpoint] {
            let detected = detect_protocol(Dialer::default(), endpoint).await;
            assert_eq!(detected.unwrap(), protocol);
        }
    }
}
