//! Why periods are owed.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Where one must stand for several, the later counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Points may have been on their way, or a DataNode was down.
    SecondPass,
    /// An earlier call, with other figures, may have written after the final one.
    LateCall,
    /// They ran while a replica was behind.
    Replica,
    /// The CQ was resumed from an earlier time, or took over from a dropped one of its id.
    Resume,
    /// A DataNode may have lost the rows.
    Crash,
    /// A revision has begun to write them.
    Revision,
    /// With `Upstream`: that CQ was backfilled or revised, so rows may have to be deleted.
    Correction,
    /// With `Upstream`: that CQ deleted rows on purpose, which is no purge.
    Deletion,
    /// A CQ that it reads has written rows again.
    Upstream,
    /// The rows of the devices that were asked for differ from what the query gives now.
    SomeDevices,
    /// Their rows differ from what the query gives now.
    Repair,
    /// They ran by a clock that was fast.
    Clock,
    /// They were owed when the CQ got another schedule.
    Replace,
}

use Reason::*;

const ALL: [Reason; 13] = [
    SecondPass,
    LateCall,
    Replica,
    Resume,
    Crash,
    Revision,
    Correction,
    Deletion,
    Upstream,
    SomeDevices,
    Repair,
    Clock,
    Replace,
];

/// A set that is never empty. In JSON it is a list, or its only member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reasons(u16);

impl From<Reason> for Reasons {
    fn from(reason: Reason) -> Self {
        Self(1 << reason as u16)
    }
}

impl Reasons {
    pub fn with(self, other: impl Into<Self>) -> Self {
        Self(self.0 | other.into().0)
    }

    pub fn without(self, reason: Reason) -> Option<Self> {
        Some(Self(self.0 & !Self::from(reason).0)).filter(|rest| rest.0 != 0)
    }

    pub fn has(self, reason: Reason) -> bool {
        self.0 & Self::from(reason).0 != 0
    }

    pub fn is_only(self, reason: Reason) -> bool {
        self == reason.into()
    }

    fn iter(self) -> impl DoubleEndedIterator<Item = Reason> {
        ALL.into_iter().filter(move |reason| self.has(*reason))
    }

    /// Whether the rows stand for now, so that nobody waits for the run.
    pub fn is_precaution(self) -> bool {
        self.iter()
            .all(|one| matches!(one, SecondPass | LateCall | Replica))
    }

    /// The one to show.
    pub fn gravest(self) -> Reason {
        self.iter().next_back().unwrap_or(LateCall)
    }

    /// Whether a row that such a period has is in doubt until it has run again.
    pub fn doubt_rows(self) -> bool {
        self.iter()
            .any(|one| !matches!(one, SecondPass | Resume | Crash | Replace))
    }

    /// Whether the periods run only once their window is due.
    pub fn wait_until_due(self) -> bool {
        self.has(Clock) || self.has(Replace)
    }

    /// Whether even provisional rows are to be compared first.
    pub fn need_revision(self) -> bool {
        self.iter()
            .any(|one| matches!(one, Resume | Revision | Correction | SomeDevices | Repair))
    }

    /// Whether nothing needs to run but the devices that were asked for.
    pub fn may_be_restricted(self) -> bool {
        self.iter().all(|one| matches!(one, Revision | SomeDevices))
    }
}

impl Serialize for Reasons {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.gravest() {
            only if self.is_only(only) => only.serialize(serializer),
            _ => serializer.collect_seq(self.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for Reasons {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            One(Reason),
            Several(Vec<Reason>),
        }
        match Stored::deserialize(deserializer)? {
            Stored::One(only) => Ok(only.into()),
            Stored::Several(all) => (all.into_iter().map(Self::from).reduce(Self::with))
                .ok_or_else(|| serde::de::Error::custom("periods are owed for no reason")),
        }
    }
}
