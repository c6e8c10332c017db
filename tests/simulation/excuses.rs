//! Every reason for which a wrong row is not held against the shim.

/// Each says why the shim can't do better, or who has asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// The operator said `force`.
    Forced,
    /// Points were removed, and nothing told the shim so. It has no login, or the period wasn't
    /// final, or no earlier row shows that the series is older than its first remaining point.
    UnseenRemoval,
    /// A point expired before it was copied, or before FILL carried it on.
    ExpiredPoint,
    /// The query no longer gives the row, and a plain run can't delete.
    Leftover,
    /// It ran by a fast clock, which was corrected only after the window was due.
    FastClock,
    /// A shim wrote it whose lease had outlived its term, which the stores exclude.
    SecondLeader,
    /// It was lost or overwritten when the CQ that wrote it was gone.
    NoWriter,
    /// The CQ that it reads changed a row, and the catalog that knew of that was lost.
    Forgotten,
    /// A late call wrote an older window over a total, which the next window puts right.
    LateTotal,
    /// A replica had lost points for good before the row was first computed.
    LostPoints,
    /// A live call without an answer came after its repeat, and met newer points.
    LateWindow,
    /// An operator has had it put back, and a restore took the record of that.
    Undone,
}

impl Excuse {
    pub fn event(self) -> &'static str {
        match self {
            Self::Forced => "excused: forced",
            Self::UnseenRemoval => "excused: unseen removal",
            Self::ExpiredPoint => "excused: expired point",
            Self::Leftover => "excused: leftover",
            Self::FastClock => "excused: fast clock",
            Self::SecondLeader => "excused: second leader",
            Self::NoWriter => "excused: no writer",
            Self::Forgotten => "excused: forgotten",
            Self::Undone => "excused: undone",
            Self::LateWindow => "excused: late window",
            Self::LostPoints => "excused: lost points",
            Self::LateTotal => "excused: late total",
        }
    }
}
