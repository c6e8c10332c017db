//! The calls that a shim reads, and its replies.

use super::generated::{common::*, cq::*, peer::*};
use super::{Fields, Message, WireError, code};

/// The type of a `TApplicationException` for a fault of the server.
const INTERNAL_ERROR: i32 = 6;

/// A method that a shim reads. Each has a [`Request`] of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    CreateCq,
    DropCq,
    ShowCq,
    ReportStop,
    Greet,
    Submit,
    StockCreate,
    StockDrop,
    StockShow,
}

/// A decoded call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// `createCQ`, from a DataNode.
    CreateCq(TCreateCQReq),
    /// `dropCQ`, from a DataNode.
    DropCq(String),
    /// `showCQ`, from a DataNode.
    ShowCq,
    /// `reportDataNodeShutdown`, with the DataNode's id if that can be read. It is only overheard.
    ReportStop(Option<i32>),
    /// A peer asks who this shim is.
    Greet,
    /// A peer passes a request to the leading shim.
    Submit(PeerCqShimSubmitArgs),
    /// A peer's `createCQ` for this shim's ConfigNode.
    StockCreate(TCreateCQReq),
    /// A peer's `dropCQ` for this shim's ConfigNode.
    StockDrop(String),
    /// A peer's `showCQ` for this shim's ConfigNode.
    StockShow,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// How a create or a drop ended, or why any call failed.
    Status(TSStatus),
    /// The answer to a show.
    List(TShowCQResp),
    /// The answer to a submitted request, or nothing while more of it is to come.
    Json(Option<String>),
    /// The answer to a greeting.
    Greeting(TShimGreeting),
}

impl Method {
    const ALL: [Self; 9] = [
        Self::CreateCq,
        Self::DropCq,
        Self::ShowCq,
        Self::ReportStop,
        Self::Greet,
        Self::Submit,
        Self::StockCreate,
        Self::StockDrop,
        Self::StockShow,
    ];

    /// Its name on the wire.
    pub const fn name(self) -> &'static str {
        match self {
            Self::CreateCq => "createCQ",
            Self::DropCq => "dropCQ",
            Self::ShowCq => "showCQ",
            Self::ReportStop => "reportDataNodeShutdown",
            Self::Greet => "cqShimGreet",
            Self::Submit => "cqShimSubmit",
            Self::StockCreate => "cqShimStockCreate",
            Self::StockDrop => "cqShimStockDrop",
            Self::StockShow => "cqShimStockShow",
        }
    }

    /// The method with this name on the wire, if a shim reads it.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name)
    }

    /// Decodes a call of this method.
    pub fn request(self, call: &Message) -> Result<Request, WireError> {
        Ok(match self {
            Self::CreateCq => Request::CreateCq(call.decode::<ConfigNodeCreateCQArgs>()?.req),
            Self::DropCq => Request::DropCq(call.decode::<ConfigNodeDropCQArgs>()?.req.cq_id),
            Self::ShowCq => call
                .decode()
                .map(|ConfigNodeShowCQArgs {}| Request::ShowCq)?,
            Self::ReportStop => {
                let arguments = call.decode::<Fields>().ok();
                Request::ReportStop(arguments.and_then(|all| all.fields(-1)?.i32(1)))
            }
            Self::Greet => call.decode().map(|PeerCqShimGreetArgs {}| Request::Greet)?,
            Self::Submit => Request::Submit(call.decode()?),
            Self::StockCreate => {
                Request::StockCreate(call.decode::<PeerCqShimStockCreateArgs>()?.req)
            }
            Self::StockDrop => {
                Request::StockDrop(call.decode::<PeerCqShimStockDropArgs>()?.req.cq_id)
            }
            Self::StockShow => {
                let PeerCqShimStockShowArgs {} = call.decode()?;
                Request::StockShow
            }
        })
    }
}

impl Response {
    /// The frame that answers `call`. A status takes the form that the method's caller can read.
    pub fn reply_to(self, call: &Message) -> Result<Vec<u8>, WireError> {
        use Method::{Greet, ShowCq, StockShow, Submit};
        let submit_reply = |status, json| {
            let result_value = Some(TShimSubmitResp { status, json });
            call.reply(&PeerCqShimSubmitResult { result_value })
        };
        match (self, Method::named(call.method)) {
            (Self::Status(status), Some(ShowCq | StockShow)) => {
                Self::List(TShowCQResp::new(status, Vec::new())).reply_to(call)
            }
            (Self::Status(status), Some(Greet)) => call.raise(INTERNAL_ERROR, &status.to_string()),
            (Self::Status(status), Some(Submit)) => submit_reply(status, None),
            (Self::Json(json), _) => submit_reply(TSStatus::bare(code::SUCCESS), json),
            (Self::Status(status), _) => call.reply(&ConfigNodeCreateCQResult {
                result_value: Some(status),
            }),
            (Self::List(list), _) => call.reply(&ConfigNodeShowCQResult {
                result_value: Some(list),
            }),
            (Self::Greeting(greeting), _) => call.reply(&PeerCqShimGreetResult {
                result_value: Some(greeting),
            }),
        }
    }
}
