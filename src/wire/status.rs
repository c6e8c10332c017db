//! IoTDB's status codes.

use std::fmt;

use super::TSStatus;

/// The values of `TSStatus::code` that the shim sends or acts on.
pub mod code {
    /// Done.
    pub const SUCCESS: i32 = 200;
    /// The statement failed; the user sees the message.
    pub const EXECUTE_STATEMENT_ERROR: i32 = 301;
    /// A fault of the server.
    pub const INTERNAL_SERVER_ERROR: i32 = 305;
    /// Ask again, at `redirect_node` if that is set. A DataNode does so unseen by the user.
    pub const REDIRECT: i32 = 400;
    /// No database has that name.
    pub const DATABASE_NOT_EXIST: i32 = 500;
    pub const TABLE_NOT_EXIST: i32 = 550;
    pub const COLUMN_NOT_EXIST: i32 = 616;
    /// The statement can't be read.
    pub const SQL_PARSE_ERROR: i32 = 700;
    /// The statement breaks a rule.
    pub const SEMANTIC_ERROR: i32 = 701;
    /// The query is gone: it was killed, has timed out or has sent its last row.
    pub const QUERY_WAS_KILLED: i32 = 715;
    /// The DataNode runs too many queries at once.
    pub const TOO_MANY_CONCURRENT_QUERIES: i32 = 717;
    /// The DataNode lacks the memory for the query just now.
    pub const QUERY_MEMORY_NOT_ENOUGH: i32 = 719;
    /// The query ran out of time: before 2.0.12, and from it on.
    pub const INTERNAL_REQUEST_TIME_OUT: i32 = 712;
    pub const QUERY_TIMEOUT: i32 = 720;
    /// The user or the password is wrong.
    pub const WRONG_PASSWORD: i32 = 801;
    /// The connection has no open session.
    pub const NOT_LOGIN: i32 = 802;
    /// The user lacks a privilege.
    pub const NO_PERMISSION: i32 = 803;
    /// No user has that name.
    pub const USER_NOT_EXIST: i32 = 804;
    /// The ConfigNode has not joined its Raft group yet.
    pub const CONSENSUS_NOT_INITIALIZED: i32 = 904;
    /// The Raft leader has only just started to lead, and has done nothing. Ask it again.
    pub const LEADER_WARMING_UP: i32 = 1014;
    /// No CQ has that id.
    pub const NO_SUCH_CQ: i32 = 1400;
    /// A CQ has that id already.
    pub const CQ_ALREADY_EXIST: i32 = 1402;
    /// What IoTDB 1.3 answers in place of 719.
    pub const QUOTA_MEM_QUERY_NOT_ENOUGH: i32 = 1707;

    /// Whether a statement was refused for what it says.
    pub fn is_mistake(code: i32) -> bool {
        [
            TABLE_NOT_EXIST,
            COLUMN_NOT_EXIST,
            SQL_PARSE_ERROR,
            SEMANTIC_ERROR,
        ]
        .contains(&code)
    }

    /// Whether a DataNode has refused a query for lack of memory, or because it runs too many.
    pub fn is_overload(code: i32) -> bool {
        matches!(
            code,
            QUERY_MEMORY_NOT_ENOUGH | QUOTA_MEM_QUERY_NOT_ENOUGH | TOO_MANY_CONCURRENT_QUERIES
        )
    }
}

impl TSStatus {
    /// A status with no message.
    pub fn bare(code: i32) -> Self {
        Self::new(code, None, None, None, None)
    }

    /// A status with a message.
    pub fn of(code: i32, message: impl Into<String>) -> Self {
        Self::new(code, message.into(), None, None, None)
    }

    /// Whether the code is 200.
    pub fn is_success(&self) -> bool {
        self.code == code::SUCCESS
    }
}

/// As JDBC shows it: `1400: CQ x doesn't exist.`
impl fmt::Display for TSStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(f, "{}: {message}", self.code),
            None => write!(f, "{}", self.code),
        }
    }
}
