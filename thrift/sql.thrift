// A DataNode's client port: enough to log in, run a statement and read its rows.

include "common.thrift"

struct TSOpenSessionReq {
  1: required i32 clientProtocol // an enum in IoTDB; 2 is its V3
  2: required string zoneId
  3: required string username
  4: optional string password
  5: optional map<string, string> configuration
}

struct TSOpenSessionResp {
  1: required common.TSStatus status
  2: required i32 serverProtocolVersion
  3: optional i64 sessionId
  4: optional map<string, string> configuration
}

struct TSCloseSessionReq {
  1: required i64 sessionId
}

struct TSExecuteStatementReq {
  1: required i64 sessionId
  2: required string statement
  3: required i64 statementId
  4: optional i32 fetchSize
  5: optional i64 timeout
  6: optional bool enableRedirectQuery
  7: optional bool jdbcQuery
}

struct TSExecuteBatchStatementReq {
  1: required i64 sessionId
  2: required list<string> statements
}

// Rows by column: big-endian times, then for each column its non-null values and a
// bitmap, high bit first, of the rows that have one.
struct TSQueryDataSet {
  1: required binary time
  2: required list<binary> valueList
  3: required list<binary> bitmapList
}

struct TSExecuteStatementResp {
  1: required common.TSStatus status
  2: optional i64 queryId
  3: optional list<string> columns
  4: optional string operationType
  5: optional bool ignoreTimeStamp
  6: optional list<string> dataTypeList
  7: optional TSQueryDataSet queryDataSet
  9: optional map<string, i32> columnNameIndexMap
  13: optional list<binary> queryResult // TsBlocks, which the V2 methods have in place of 7
  14: optional bool moreData
  17: optional list<i32> columnIndex2TsBlockColumnIndexList
}

struct TSFetchResultsReq {
  1: required i64 sessionId
  2: required string statement
  3: required i32 fetchSize
  4: required i64 queryId
  5: required bool isAlign
  6: optional i64 timeout
  7: optional i64 statementId
}

struct TSFetchResultsResp {
  1: required common.TSStatus status
  2: required bool hasResultSet
  3: required bool isAlign
  4: optional TSQueryDataSet queryDataSet
  6: optional list<binary> queryResult
  7: optional bool moreData
}

struct TSCloseOperationReq {
  1: required i64 sessionId
  2: optional i64 queryId
  3: optional i64 statementId
}

struct TSGetTimeZoneResp {
  1: required common.TSStatus status
  2: required string timeZone
}

service Sql {
  TSOpenSessionResp openSession(1: TSOpenSessionReq req)
  common.TSStatus closeSession(1: TSCloseSessionReq req)
  i64 requestStatementId(1: i64 sessionId)
  TSGetTimeZoneResp getTimeZone(1: i64 sessionId)

  // executeQueryStatement, executeUpdateStatement and the V2 of all three take and
  // return the same structs, so this method's bindings serve all six.
  TSExecuteStatementResp executeStatement(1: TSExecuteStatementReq req)
  common.TSStatus executeBatchStatement(1: TSExecuteBatchStatementReq req)

  // Also serves fetchResultsV2.
  TSFetchResultsResp fetchResults(1: TSFetchResultsReq req)
  common.TSStatus closeOperation(1: TSCloseOperationReq req)
}
