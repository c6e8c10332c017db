//! Whether a request that failed may have had its effect.

use std::error::Error as _;

use etcd_client::Error;

/// gRPC's INVALID_ARGUMENT, PERMISSION_DENIED and UNAUTHENTICATED. RESOURCE_EXHAUSTED is not among
/// them: etcd applies the write that exceeds its quota, and then reports that there is no space.
const CODES_BEFORE_APPLYING: [i32; 3] = [3, 7, 16];

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// The request had no effect.
    #[error("{0}")]
    Refused(String),
    /// The request may have had its effect, or may yet have it.
    #[error("{0}")]
    Unknown(String),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (summary, source) = match &error {
            Error::GRpcStatus(status) if CODES_BEFORE_APPLYING.contains(&status.code().into()) => {
                return Self::Refused(status.message().into());
            }
            Error::GRpcStatus(status) => (status.message().into(), status.source()),
            Error::TransportError(transport) => (transport.to_string(), transport.source()),
            other => (other.to_string(), None),
        };
        let root = std::iter::successors(source, |&cause| cause.source()).last();
        Self::Unknown(root.map_or(summary, ToString::to_string))
    }
}
