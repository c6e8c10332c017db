//! Every frame of a real IoTDB, against the values that its own Java classes read from it.

use iotdb_cq_shim::internals::wire::*;
use serde_json::{Value as Json, json};
use thrift::protocol::TSerializable;

use crate::fixtures::file;

fn recordings() -> Vec<(Json, Vec<u8>)> {
    let records: Vec<Json> = serde_json::from_slice(&file("frames.json")).unwrap();
    assert_eq!(records.len(), 78);
    let frame = |record: &Json| file(record["file"].as_str().unwrap());
    let pairs = records.iter().map(|record| (record.clone(), frame(record)));
    pairs.collect()
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(value) => json!(value),
        Value::I8(value) => json!(value),
        Value::I16(value) => json!(value),
        Value::I32(value) => json!(value),
        Value::I64(value) => json!(value),
        Value::Double(value) => json!(value),
        Value::Bytes(bytes) => json!(str::from_utf8(bytes).unwrap()),
        Value::List(items) | Value::Set(items) => items.iter().map(to_json).collect(),
        Value::Struct(Fields(fields)) => {
            let entry = |(id, value): &(i16, Value)| (id.to_string(), to_json(value));
            fields.iter().map(entry).collect()
        }
        Value::Map(pairs) => {
            let entry = |(key, value): &(Value, Value)| (to_json(key).to_string(), to_json(value));
            pairs.iter().map(entry).collect()
        }
    }
}

/// Turns the keys `<id>:<name>` into `<id>`.
fn without_names(recorded: &Json) -> Json {
    match recorded {
        Json::Array(items) => items.iter().map(without_names).collect(),
        Json::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.split(':').next().unwrap(), without_names(value)))
            .collect(),
        other => other.clone(),
    }
}

#[test]
fn every_frame_decodes_to_its_recorded_values() {
    for (record, frame) in recordings() {
        let message = Message::read(&frame).unwrap();
        let read = json!({
            "protocol": message.protocol.to_string(),
            "method": message.method,
            "direction": format!("{:?}", message.kind).to_lowercase(),
            "seqid": message.seqid,
            "fields": to_json(&Value::Struct(message.decode().unwrap())),
        });
        for (key, value) in read.as_object().unwrap() {
            assert_eq!(*value, without_names(&record[key]), "{}", record["file"]);
        }
    }
}

fn encode_again<T: TSerializable>(message: &Message) -> Vec<u8> {
    let body: T = message.decode().unwrap();
    match message.kind {
        Kind::Call => message.protocol.call(message.method, message.seqid, &body),
        _ => message.reply(&body),
    }
    .unwrap()
}

/// Decodes a frame and encodes it again.
pub fn through_the_bindings(frame: &[u8]) -> Vec<u8> {
    let message = Message::read(frame).unwrap();
    let encode_again = match (message.method, message.kind) {
        ("createCQ", Kind::Call) => encode_again::<ConfigNodeCreateCQArgs>,
        ("createCQ", _) => encode_again::<ConfigNodeCreateCQResult>,
        ("dropCQ", Kind::Call) => encode_again::<ConfigNodeDropCQArgs>,
        ("dropCQ", _) => encode_again::<ConfigNodeDropCQResult>,
        ("showCQ", Kind::Call) => encode_again::<ConfigNodeShowCQArgs>,
        ("showCQ", _) => encode_again::<ConfigNodeShowCQResult>,
        ("executeCQ", Kind::Call) => encode_again::<DataNodeExecuteCQArgs>,
        ("executeCQ", _) => encode_again::<DataNodeExecuteCQResult>,
        _ => encode_again::<Fields>,
    };
    encode_again(&message)
}

#[test]
fn the_bindings_write_the_same_bytes_as_java() {
    for (record, frame) in recordings() {
        assert_eq!(through_the_bindings(&frame), frame, "{}", record["file"]);
    }
}

/// A round trip can't tell two swapped fields of one type.
#[test]
fn the_bindings_give_each_field_its_name() {
    for (record, frame) in recordings() {
        let message = Message::read(&frame).unwrap();
        let named = match (message.method, message.kind) {
            ("createCQ", Kind::Call) => {
                let ConfigNodeCreateCQArgs { req } = message.decode().unwrap();
                json!({
                    "1:cqId": req.cq_id, "2:everyInterval": req.every_interval,
                    "3:boundaryTime": req.boundary_time, "4:startTimeOffset": req.start_time_offset,
                    "5:endTimeOffset": req.end_time_offset, "6:timeoutPolicy": req.timeout_policy,
                    "7:queryBody": req.query_body, "8:sql": req.sql, "9:zoneId": req.zone_id,
                    "10:username": req.username,
                })
            }
            ("executeCQ", Kind::Call) => {
                let DataNodeExecuteCQArgs { req } = message.decode().unwrap();
                json!({
                    "1:queryBody": req.query_body, "2:startTime": req.start_time,
                    "3:endTime": req.end_time, "4:timeout": req.timeout, "5:zoneId": req.zone_id,
                    "6:cqId": req.cq_id, "7:username": req.username,
                })
            }
            ("showCQ", Kind::Reply) => {
                let ConfigNodeShowCQResult { result_value } = message.decode().unwrap();
                let entry = |cq: &TCQEntry| json!({"1:cqId": cq.cq_id, "2:sql": cq.sql, "3:state": cq.state});
                let entries: Json = result_value.unwrap().cq_list.iter().map(entry).collect();
                assert_eq!(entries, record["fields"]["0:success"]["2:cqList"]);
                continue;
            }
            _ => continue,
        };
        assert_eq!(named, record["fields"]["-1:req"], "{}", record["file"]);
    }
}
