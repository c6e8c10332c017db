//! Sockets that a test drives by hand, on either side of a relay.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, Once};

use async_trait::async_trait;
use iotdb_cq_shim::internals::proxy::{Caller, Statements, serve_config_port};
use iotdb_cq_shim::internals::wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::PATIENCE;

/// Fails the test if `work` never ends.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap()
}

pub async fn listen() -> (TcpListener, Endpoint) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = listener.local_addr().unwrap().into();
    (listener, endpoint)
}

/// A port that refuses connections, and that no other test can take meanwhile.
pub fn reserve() -> (TcpSocket, Endpoint) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = socket.local_addr().unwrap().into();
    (socket, endpoint)
}

pub struct Peer(pub TcpStream);

impl Peer {
    pub async fn connect(endpoint: &Endpoint) -> Self {
        Self(Dialer::default().connect(endpoint).await.unwrap())
    }

    pub async fn accept(listener: &TcpListener) -> Self {
        let (stream, _) = soon(listener.accept()).await.unwrap();
        tune(&stream).unwrap();
        Self(stream)
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        soon(self.0.write_all(bytes)).await.unwrap();
    }

    /// Sends two pieces, and lets the relay read in between.
    pub async fn send_split(&mut self, bytes: &[u8], at: usize) {
        self.send(&bytes[..at]).await;
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        self.send(&bytes[at..]).await;
    }

    pub async fn receive(&mut self) -> Vec<u8> {
        soon(read_frame(&mut self.0)).await.unwrap()
    }

    /// Answers the next call with `result`, and returns the call.
    pub async fn answer(&mut self, result: &Fields) -> Vec<u8> {
        let call = self.receive().await;
        let reply = Message::read(&call).unwrap().reply(result).unwrap();
        self.send(&reply).await;
        call
    }

    /// Reads a reply that is a status, as createCQ's and dropCQ's are.
    pub async fn receive_status(&mut self) -> TSStatus {
        let reply = self.receive().await;
        let result: ConfigNodeDropCQResult = Message::read(&reply).unwrap().decode().unwrap();
        result.result_value.unwrap()
    }

    /// Expects the end of the stream, or a reset, with no byte before it.
    pub async fn assert_closed(&mut self) {
        let read = soon(self.0.read(&mut [0])).await;
        assert!(!matches!(read, Ok(1..)), "a byte came");
    }
}

/// Sends `head` and then zeros, `frame_bytes` in all, and expects exactly that at the other end.
pub async fn stream_large(from: &mut Peer, to: &mut Peer, head: &[u8], frame_bytes: usize) {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let head = [&(frame_bytes as u32 - 4).to_be_bytes(), &head[4..]].concat();
    let sizes = (head.len()..frame_bytes).step_by(ZEROS.len());
    let sizes = sizes.map(|start| ZEROS.len().min(frame_bytes - start));
    let pieces = || {
        [&head[..]]
            .into_iter()
            .chain(sizes.clone().map(|size| &ZEROS[..size]))
    };
    let sending = async {
        for piece in pieces() {
            from.send(piece).await;
        }
    };
    let receiving = async {
        let mut buffer = vec![0; ZEROS.len()];
        for piece in pieces() {
            let arrived = &mut buffer[..piece.len()];
            soon(to.0.read_exact(arrived)).await.unwrap();
            assert!(arrived == piece);
        }
    };
    tokio::join!(sending, receiving);
}

/// Records requests and answers them with success. The id of a DROP can ask for something else:
/// `stock` is forwarded, `panic` panics and `slow` waits for `resume`.
#[derive(Default)]
pub struct Script {
    pub requests: Mutex<Vec<Request>>,
    pub started: Notify,
    pub resume: Notify,
}

pub fn greeting() -> TShimGreeting {
    let [release, instance, mode] = ["1.0", "one", "solo"].map(String::from);
    TShimGreeting::new(
        vec![1],
        release,
        instance,
        mode,
        5,
        None,
        None,
        7,
        None,
        None,
    )
}

#[async_trait]
impl Statements for Script {
    async fn answer(&self, request: Request, _: Option<Caller>) -> Option<Response> {
        self.requests.lock().unwrap().push(request.clone());
        match request {
            Request::Greet => return Some(Response::Greeting(greeting())),
            Request::DropCq(id) if id == "stock" => return None,
            Request::DropCq(id) if id == "panic" => panic!("as the test asked"),
            Request::DropCq(id) if id == "slow" => {
                self.started.notify_one();
                self.resume.notified().await;
            }
            _ => {}
        }
        Some(Response::Status(TSStatus::bare(code::SUCCESS)))
    }
}

/// A running ConfigNode port.
pub struct Relay {
    pub endpoint: Endpoint,
    pub script: Arc<Script>,
    pub stop: CancellationToken,
    pub task: JoinHandle<()>,
}

impl Relay {
    pub async fn before(upstream: Endpoint) -> Self {
        let (listener, endpoint) = listen().await;
        let (script, stop) = (Arc::<Script>::default(), CancellationToken::new());
        let dialer = Dialer::default();
        let serving = serve_config_port(
            listener,
            Some(upstream),
            dialer,
            script.clone(),
            Vec::new(),
            stop.clone(),
        );
        Self {
            endpoint,
            script,
            stop,
            task: tokio::spawn(serving),
        }
    }

    /// A relay, a client of it and the ConfigNode's end, after one call has gone through.
    pub async fn connected(protocol: Protocol) -> (Self, Peer, Peer) {
        let (listener, upstream) = listen().await;
        let relay = Self::before(upstream).await;
        let mut client = Peer::connect(&relay.endpoint).await;
        client.send(&plain_call(protocol, 0)).await;
        let mut upstream = Peer::accept(&listener).await;
        upstream.answer(&Fields::default()).await;
        client.receive().await;
        (relay, client, upstream)
    }
}

/// A call that the shim has no interest in.
pub fn plain_call(protocol: Protocol, seqid: i32) -> Vec<u8> {
    let args = Fields(vec![(-1, "root.plant.m1.kwh".repeat(5).as_str().into())]);
    protocol
        .call("getSchemaPartitionTable", seqid, &args)
        .unwrap()
}

pub fn drop_call(protocol: Protocol, seqid: i32, id: &str) -> Vec<u8> {
    let req = TDropCQReq::new(id.to_owned());
    let args = ConfigNodeDropCQArgs { req };
    protocol.call("dropCQ", seqid, &args).unwrap()
}

/// Expects that a plain call is the next thing to reach `upstream`, and that its reply gets back.
pub async fn assert_relays(client: &mut Peer, upstream: &mut Peer) {
    let call = plain_call(Protocol::Binary, 99);
    client.send(&call).await;
    assert_eq!(upstream.answer(&Fields::default()).await, call);
    assert_eq!(Message::read(&client.receive().await).unwrap().seqid, 99);
}

thread_local!(static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

/// What the current thread logs, and so all the tasks of a `#[tokio::test]`.
pub struct Log;

impl Log {
    pub fn capture() -> Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| tracing_subscriber::fmt().with_writer(|| Log).init());
        LOGGED.take();
        Self
    }

    pub fn count(&self, text: &str) -> usize {
        LOGGED.with_borrow(|log| String::from_utf8_lossy(log).matches(text).count())
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|log| Write::write(log, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
