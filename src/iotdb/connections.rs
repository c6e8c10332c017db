//! Connections kept between calls, since IoTDB starts a thread for each new one.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;

use crate::wire::{Client, Dialer, Endpoint, Protocol, WireError};

const IDLE_PER_ENDPOINT_MAX: usize = 64;

type Idle = HashMap<(Endpoint, Protocol), Vec<Client>>;

pub struct Connections {
    pub dialer: Dialer,
    idle: Mutex<Idle>,
}

impl Connections {
    pub fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            idle: Mutex::default(),
        }
    }

    /// A connection is kept only after a whole exchange, so a late reply never meets a later call.
    pub async fn call<T>(
        &self,
        endpoint: &Endpoint,
        protocol: Protocol,
        call: impl for<'a> FnOnce(&'a mut Client) -> BoxFuture<'a, Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let key = (endpoint.clone(), protocol);
        let mut client = match self.take(&key) {
            Some(client) => client,
            None => Client::new(self.dialer.connect(endpoint).await?, protocol),
        };
        let result = call(&mut client).await;
        if matches!(result, Ok(_) | Err(WireError::UnknownMethod)) {
            let mut idle = self.idle();
            let kept = idle.entry(key).or_default();
            if kept.len() < IDLE_PER_ENDPOINT_MAX {
                kept.push(client);
            }
        }
        result
    }

    fn take(&self, key: &(Endpoint, Protocol)) -> Option<Client> {
        let mut idle = self.idle();
        let kept = idle.get_mut(key)?;
        std::iter::from_fn(|| kept.pop()).find(Client::is_open)
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
