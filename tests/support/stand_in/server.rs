//! Both ends of a blocking Thrift connection.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use iotdb_cq_shim::internals::lab::{free_endpoint, poll};
use iotdb_cq_shim::internals::wire::*;
use thrift::protocol::TSerializable;

use crate::support::{PATIENCE, wait_for};

/// The reply to a call and its frame. `None` hangs up.
pub type Answer = dyn Fn(&Message, &[u8]) -> Option<Vec<u8>> + Send + Sync;

/// Has a thread for each connection, as IoTDB does, and keeps its port over a restart.
pub struct Server {
    pub endpoint: Endpoint,
    protocol: Protocol,
    answer: Arc<Answer>,
    running: Mutex<Option<(Arc<AtomicBool>, JoinHandle<()>)>>,
}

impl Server {
    pub fn new(protocol: Protocol, answer: Arc<Answer>) -> Self {
        Self::at(free_endpoint().unwrap(), protocol, answer)
    }

    pub fn at(endpoint: Endpoint, protocol: Protocol, answer: Arc<Answer>) -> Self {
        let server = Self {
            endpoint,
            protocol,
            answer,
            running: Mutex::default(),
        };
        server.start();
        server
    }

    pub fn also_at(&self, endpoint: &Endpoint) -> Self {
        Self::at(endpoint.clone(), self.protocol, self.answer.clone())
    }

    pub fn start(&self) {
        // A child between fork and exec may still hold the last listener.
        let address = self.endpoint.to_string();
        let listener = wait_for("the port", || TcpListener::bind(&address).ok());
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, protocol, answer) = (stopping.clone(), self.protocol, self.answer.clone());
        let accepting = thread::spawn(move || {
            let mut streams = Vec::new();
            let incoming = listener.incoming().flatten().map(Arc::new);
            for stream in incoming.take_while(|_| !stop.load(Ordering::SeqCst)) {
                streams.push(Arc::downgrade(&stream));
                let answer = answer.clone();
                thread::spawn(move || serve(&stream, protocol, &*answer));
            }
            for stream in streams.iter().filter_map(Weak::upgrade) {
                stream.shutdown(Shutdown::Both).ok();
            }
        });
        *self.running.lock().unwrap() = Some((stopping, accepting));
    }

    /// Closes the port and every connection.
    pub fn stop(&self) {
        if let Some((stopping, accepting)) = self.running.lock().unwrap().take() {
            stopping.store(true, Ordering::SeqCst);
            TcpStream::connect(self.endpoint.to_string()).ok();
            accepting.join().unwrap();
            // A child between fork and exec may hold the listener, and a shim binds only once.
            poll(PATIENCE, || {
                TcpStream::connect(self.endpoint.to_string()).err()
            });
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve(mut stream: &TcpStream, protocol: Protocol, answer: &Answer) -> Option<()> {
    let mut calls = BufReader::new(stream);
    loop {
        let frame = receive(&mut calls).ok()?;
        // IoTDB hangs up on the other protocol.
        let call = Message::read(&frame).ok()?;
        let call = (call.protocol == protocol).then_some(call)?;
        stream.write_all(&answer(&call, &frame)?).ok()?;
    }
}

fn receive(mut stream: impl Read) -> Result<Vec<u8>, WireError> {
    let mut length = [0; LENGTH_BYTES];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(frame_bytes(length)?, 0);
    stream.read_exact(&mut frame[LENGTH_BYTES..])?;
    Ok(frame)
}

/// Calls a ConfigNode's endpoint. Unlike a DataNode, it never repeats or follows a redirect.
#[derive(Clone)]
pub struct Caller {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
}

impl Caller {
    pub fn to(endpoint: &Endpoint, protocol: Protocol) -> Self {
        let endpoint = endpoint.clone();
        Self { endpoint, protocol }
    }

    /// Sends a frame on a new connection, and returns the one that comes back.
    pub fn exchange(&self, frame: &[u8]) -> Result<Vec<u8>, WireError> {
        let mut stream = TcpStream::connect(self.endpoint.to_string())?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(frame)?;
        receive(&stream)
    }

    pub fn call<R: TSerializable>(
        &self,
        method: &str,
        args: &impl TSerializable,
    ) -> Result<R, WireError> {
        let reply = self.exchange(&self.protocol.call(method, 1, args)?)?;
        Message::read(&reply)?.decode()
    }

    pub fn try_create(&self, req: TCreateCQReq) -> Result<TSStatus, WireError> {
        let result: ConfigNodeCreateCQResult =
            self.call("createCQ", &ConfigNodeCreateCQArgs { req })?;
        Ok(result.result_value.unwrap())
    }

    pub fn try_drop(&self, id: &str) -> Result<TSStatus, WireError> {
        let req = TDropCQReq::new(id.to_owned());
        let result: ConfigNodeDropCQResult = self.call("dropCQ", &ConfigNodeDropCQArgs { req })?;
        Ok(result.result_value.unwrap())
    }

    /// A CREATE that must succeed.
    #[track_caller]
    pub fn create(&self, request: TCreateCQReq) {
        let status = self.try_create(request).unwrap();
        assert!(status.is_success(), "{status}");
    }

    /// A DROP that must succeed.
    #[track_caller]
    pub fn drop_cq(&self, id: &str) {
        let status = self.try_drop(id).unwrap();
        assert!(status.is_success(), "{status}");
    }

    pub fn show(&self) -> TShowCQResp {
        let result = self.call::<ConfigNodeShowCQResult>("showCQ", &ConfigNodeShowCQArgs {});
        result.unwrap().result_value.unwrap()
    }

    /// The ids in a SHOW that must succeed, in its order.
    #[track_caller]
    pub fn shown(&self) -> Vec<String> {
        let TShowCQResp { status, cq_list } = self.show();
        assert!(status.is_success(), "{status}");
        cq_list.into_iter().map(|entry| entry.cq_id).collect()
    }

    /// The CQs, once SHOW succeeds: a real ConfigNode listens before it is ready to lead.
    #[track_caller]
    pub fn listed(&self) -> Vec<TCQEntry> {
        let listing = || Some(self.show()).filter(|listing| listing.status.is_success());
        wait_for("SHOW to succeed", listing).cq_list
    }

    /// Whether a call that has nothing to do with CQs gets its answer.
    pub fn relays(&self) -> bool {
        let reply = self.call::<Fields>("showCluster", &Fields::default());
        reply.is_ok()
    }
}
