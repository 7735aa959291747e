//! Why a partition is being recovered, which decides what recovery may change.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// To append. The caller holds the lock, and what is found is synced so that it can be built on.
    Open,
    /// Like `Open`, for `repair`.
    Repair,
    /// To read. A writer in another process may be running, and nothing is changed.
    Follow,
    /// Like `Follow`, for `verify`.
    Verify,
}

impl Access {
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Follow | Self::Verify)
    }

    /// Whether the caller has asked to have damage found.
    pub fn looks_for_damage(self) -> bool {
        matches!(self, Self::Repair | Self::Verify)
    }
}
