//! DataNodes that record each executeCQ and flush, and answer as a script says.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::wire::*;

use super::server::Server;
use crate::support::{PATIENCE, wait_for};

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Succeed,
    SucceedAfter(Duration),
    /// With the message `as scripted`.
    Fail(i32),
    HangUp,
    /// Until [`DataNodes::release`].
    Hold,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Its place among the calls to all nodes.
    pub number: usize,
    pub node: usize,
    pub request: TExecuteCQ,
    pub frame: Vec<u8>,
    /// How many calls its node was holding when it came.
    pub found_held: usize,
    reply: Reply,
}

impl Call {
    pub fn window(&self) -> (i64, i64) {
        (self.request.start_time, self.request.end_time)
    }

    fn is_held(&self) -> bool {
        matches!(self.reply, Reply::Hold)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flush {
    pub node: usize,
    /// None means all.
    pub databases: Vec<String>,
    /// How many executeCQ calls had come before it, to all nodes.
    pub after_calls: usize,
}

struct Record {
    flushes: Vec<Flush>,
    flush_reply: Reply,
    calls: Vec<Call>,
    script: Box<dyn FnMut(&Call) -> Reply + Send>,
}

struct Shared {
    record: Mutex<Record>,
    released: Condvar,
}

pub struct DataNodes {
    shared: Arc<Shared>,
    servers: Vec<Server>,
}

impl DataNodes {
    /// Every call succeeds until there is a script.
    pub fn start(protocol: Protocol, count: usize) -> Self {
        let shared = Arc::new(Shared {
            record: Mutex::new(Record {
                calls: Vec::new(),
                flushes: Vec::new(),
                flush_reply: Reply::Succeed,
                script: Box::new(|_| Reply::Succeed),
            }),
            released: Condvar::new(),
        });
        let server = |node| {
            let shared = shared.clone();
            Server::new(
                protocol,
                Arc::new(move |call, frame| shared.answer(node, call, frame)),
            )
        };
        let servers = (0..count).map(server).collect();
        Self { shared, servers }
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let servers = self.servers.iter();
        servers.map(|server| server.endpoint.clone()).collect()
    }

    pub fn script(&self, script: impl FnMut(&Call) -> Reply + Send + 'static) {
        self.shared.record().script = Box::new(script);
    }

    pub fn stop(&self, node: usize) {
        self.servers[node].stop();
    }

    /// Stops the node if it runs, which closes its connections as a crash does, and starts it.
    pub fn restart(&self, node: usize) {
        self.servers[node].stop();
        self.servers[node].start();
    }

    /// In their order of arrival, whatever their answers were.
    pub fn flushes(&self) -> Vec<Flush> {
        self.shared.record().flushes.clone()
    }

    /// Sets the answer to the flushes that are held, and to all later ones.
    pub fn answer_flushes(&self, reply: Reply) {
        self.shared.record().flush_reply = reply;
        self.shared.released.notify_all();
    }

    /// In their order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.record().calls.clone()
    }

    /// Waits for `count` calls of a CQ, and returns all that have come.
    #[track_caller]
    pub fn wait_for_calls(&self, id: &str, count: usize) -> Vec<Call> {
        self.wait_for(count, |call| call.request.cq_id == id)
    }

    /// Waits until `count` replies are held, and returns the calls of all that are.
    #[track_caller]
    pub fn wait_for_held(&self, count: usize) -> Vec<Call> {
        self.wait_for(count, Call::is_held)
    }

    /// Answers these held calls, all at once.
    pub fn release(&self, calls: &[Call], reply: Reply) {
        let mut record = self.shared.record();
        for call in calls {
            record.calls[call.number].reply = reply;
        }
        self.shared.released.notify_all();
    }

    #[track_caller]
    fn wait_for(&self, count: usize, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        wait_for(&format!("{count} calls"), || {
            let record = self.shared.record();
            let calls = Vec::from_iter(record.calls.iter().filter(|call| wanted(call)).cloned());
            (calls.len() >= count).then_some(calls)
        })
    }
}

impl Drop for DataNodes {
    fn drop(&mut self) {
        self.release(&self.calls(), Reply::HangUp);
        self.answer_flushes(Reply::HangUp);
    }
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, node: usize, message: &Message, frame: &[u8]) -> Option<Vec<u8>> {
        let reply = match message.method {
            "executeCQ" => self.execute(node, message, frame)?,
            "flush" => self.flush(node, message)?,
            _ => return stand_in::unknown_method(message).ok(),
        };
        let status = match reply {
            Reply::Succeed => TSStatus::bare(code::SUCCESS),
            Reply::SucceedAfter(delay) => {
                thread::sleep(delay);
                TSStatus::bare(code::SUCCESS)
            }
            Reply::Fail(code) => TSStatus::of(code, "as scripted"),
            Reply::HangUp | Reply::Hold => return None,
        };
        Response::Status(status).reply_to(message).ok()
    }

    fn flush(&self, node: usize, message: &Message) -> Option<Reply> {
        let arguments: Fields = message.decode().ok()?;
        let names = match arguments.fields(-1)?.get(2) {
            None => &Vec::new(),
            // Some releases flush nothing for an empty list.
            Some(Value::List(names)) if !names.is_empty() => names,
            Some(_) => return None,
        };
        let databases = names
            .iter()
            .filter_map(Value::text)
            .map(str::to_owned)
            .collect();
        let mut record = self.record();
        let after_calls = record.calls.len();
        record.flushes.push(Flush {
            node,
            databases,
            after_calls,
        });
        let is_held = |record: &mut Record| matches!(record.flush_reply, Reply::Hold);
        let released = self.released.wait_timeout_while(record, PATIENCE, is_held);
        released.ok().map(|(record, _)| record.flush_reply)
    }

    fn execute(&self, node: usize, message: &Message, frame: &[u8]) -> Option<Reply> {
        let DataNodeExecuteCQArgs { req } = message.decode().ok()?;
        let mut record = self.record();
        let (number, earlier) = (record.calls.len(), record.calls.iter());
        let mut call = Call {
            number,
            node,
            request: req,
            frame: frame.to_vec(),
            found_held: earlier.filter(|c| c.node == node && c.is_held()).count(),
            reply: Reply::Hold,
        };
        call.reply = (record.script)(&call);
        record.calls.push(call);
        let is_held = |record: &mut Record| record.calls[number].is_held();
        let released = self.released.wait_timeout_while(record, PATIENCE, is_held);
        released.ok().map(|(record, _)| record.calls[number].reply)
    }
}
