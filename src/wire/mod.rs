//! The Thrift protocol: bindings, frames, guards, the normalizer and clients.

mod client;
mod endpoint;
mod error;
mod generated;
mod message;
mod normalize;
mod request;
mod result_set;
mod splice;
#[cfg(feature = "testing")]
pub mod stand_in;
mod status;
mod tls;
mod value;

pub use client::{Client, detect_protocol, detect_protocol_with};
pub use endpoint::{Dialer, Endpoint, tune};
pub use error::WireError;
pub use generated::{common::*, cq::*, peer::*, sql::*};
pub use message::{Kind, LENGTH_BYTES, Message, Protocol, frame_bytes, read_frame};
pub use normalize::{
    LegacyCalendar, Refusal, Rules, is_calendar, legacy_request, normalize, normalize_typed,
};
pub use request::{Method, Request, Response};
pub use result_set::{Cell, ColumnType, ResultSet};
pub use splice::TextField;
pub use status::code;
pub use tls::{Identity, Stream, Trust, connect, socket};
pub use value::{Fields, Value};
