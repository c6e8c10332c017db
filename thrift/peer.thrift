// What shims say to each other, on a ConfigNode's registered endpoint or a port of their own.
// A stock ConfigNode answers these methods with UNKNOWN_METHOD.

include "common.thrift"
include "cq.thrift"

struct TShimGreeting {
  1: required list<i16> versions // of the peer methods that this shim speaks
  2: required string release
  3: required string instance
  4: required string mode // "solo", "owner HOST:PORT" or "etcd"
  5: required i64 clockMs
  6: optional string catalogId
  7: optional string leader
  8: optional i64 cqCount // set only by the shim that leads
  9: optional string clusterId
  10: optional string precision
}

struct TShimSubmitResp {
  1: required common.TSStatus status
  2: optional string json // the engine's reply or refusal, after the last part
}

service Peer {
  TShimGreeting cqShimGreet()

  // A request for the leading shim's engine, as JSON. A long one comes in parts, in order.
  // The pass is the catalog's id, followed by the leader's secret if it has left one in etcd.
  TShimSubmitResp cqShimSubmit(1: string pass, 2: string requestId, 3: i64 totalBytes, 4: binary part)

  // Passed to the shim's own ConfigNode as createCQ, dropCQ and showCQ.
  common.TSStatus cqShimStockCreate(1: cq.TCreateCQReq req)
  common.TSStatus cqShimStockDrop(1: cq.TDropCQReq req)
  cq.TShowCQResp cqShimStockShow()
}
