//! What a shim leaves in etcd when it leads, by which the others find it.

use std::fmt;

use crate::wire::Endpoint;

#[derive(Clone, PartialEq, Eq)]
pub struct Candidate {
    pub endpoint: Option<Endpoint>,
    pub instance: String,
    /// Where no ConfigNode's firewall shields the port, only those who can read etcd may use it.
    pub secret: Option<String>,
}

impl Candidate {
    /// `None` for one that can't be reached.
    pub fn read(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            endpoint: Some(words.next()?.parse().ok()?),
            instance: words.next()?.to_owned(),
            secret: words.next().map(str::to_owned),
        })
    }

    pub fn write(&self) -> String {
        let endpoint = self.endpoint.as_ref().map(Endpoint::to_string);
        let words = [endpoint, Some(self.instance.clone()), self.secret.clone()];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.endpoint, self.instance)
    }
}

/// What a request must bring for the shim with this catalog and secret to serve it.
pub fn pass(catalog_id: &str, secret: Option<&str>) -> String {
    format!("{catalog_id}{}", secret.unwrap_or_default())
}
