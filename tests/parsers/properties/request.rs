//! The calls that a shim answers itself, from their bytes to a definition.

use std::time::Duration;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::wire::{
    LegacyCalendar, Message, Method, Request, Response, Rules, TCreateCQReq, TSStatus, code,
    is_calendar, normalize,
};

use super::{PRECISIONS, assert_brief, definition, now, pick};

pub fn request(input: &[u8]) -> bool {
    let Ok(call) = Message::read(input) else {
        return false;
    };
    let Some(method) = Method::named(call.method) else {
        return false;
    };
    let refusal = Response::Status(TSStatus::bare(code::SQL_PARSE_ERROR)).reply_to(&call);
    assert_eq!(Message::read(&refusal.unwrap()).unwrap().seqid, call.seqid);

    let precision = pick(&PRECISIONS, input);
    match method.request(&call) {
        Ok(Request::CreateCq(create)) => {
            use LegacyCalendar::{Fixed, Reject, Upgrade};
            let accepted = [Upgrade, Reject, Fixed].map(|mode| judge(&create, mode, precision));
            accepted.contains(&true)
        }
        other => other.is_ok(),
    }
}

fn judge(create: &TCreateCQReq, legacy_calendar: LegacyCalendar, precision: Precision) -> bool {
    let rules = Rules {
        legacy_calendar,
        precision,
        min_every: Duration::from_secs(1),
        now: now(precision),
        counts_months_in_request_zone: true,
    };
    match normalize(create, &rules) {
        Ok(accepted) => {
            // Else the gate would let months through to a stock ConfigNode.
            let gated = is_calendar(create, legacy_calendar);
            assert_eq!(gated, Ok(accepted.is_calendar()));
            definition::can_be_stored_and_passed_on(&accepted);
            definition::can_be_run(&accepted, precision);
            true
        }
        Err(refusal) => {
            let codes = [code::SQL_PARSE_ERROR, code::SEMANTIC_ERROR];
            assert!(codes.contains(&refusal.status().code));
            assert_brief(&refusal);
            false
        }
    }
}
