// Continuous queries on the internal ports of a ConfigNode and a DataNode.
//
// IoTDB gives these methods' arguments no id, which Thrift sends as -1. An argument
// numbered 1 would be skipped by the server.
//
// The discovery calls are not here: releases renumber their replies, so no one IDL
// describes them. See src/iotdb/internal/inquiries.rs.

include "common.thrift"

// An addition: calendar months, then ticks in the cluster's precision.
struct TCQDuration {
  1: required i64 monthPart
  2: required i64 nonMonthDuration
}

struct TCreateCQReq {
  1: required string cqId
  2: required i64 everyInterval
  3: required i64 boundaryTime
  4: required i64 startTimeOffset
  5: required i64 endTimeOffset
  6: required i8 timeoutPolicy // 0 BLOCKED, 1 DISCARD
  7: required string queryBody
  8: required string sql
  9: required string zoneId
  10: required string username

  // Additions. Fields 12 to 15 come together or not at all.
  11: optional i16 durationEncodingVersion // absent or 1
  12: optional TCQDuration everyDuration
  13: optional TCQDuration startOffsetDuration
  14: optional TCQDuration endOffsetDuration
  15: optional bool boundaryExplicit
}

struct TDropCQReq {
  1: required string cqId
}

struct TCQEntry {
  1: required string cqId
  2: required string sql
  3: required i8 state // 0 INACTIVE, 1 ACTIVE; a DataNode fails on any other
}

struct TShowCQResp {
  1: required common.TSStatus status
  2: required list<TCQEntry> cqList
}

struct TExecuteCQ {
  1: required string queryBody
  2: required i64 startTime
  3: required i64 endTime
  4: required i64 timeout // milliseconds at every precision
  5: required string zoneId
  6: required string cqId
  7: required string username
}

service ConfigNode {
  common.TSStatus createCQ(-1: TCreateCQReq req)
  common.TSStatus dropCQ(-1: TDropCQReq req)
  TShowCQResp showCQ()
}

service DataNode {
  common.TSStatus executeCQ(-1: TExecuteCQ req)
}
