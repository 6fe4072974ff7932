//! Messages from the preparation of a job.

use super::EventKind;

/// What the user should know, although the job goes on.
pub(crate) enum Remark {
    Note(String),
    Warning(String),
}

impl From<Remark> for EventKind {
    fn from(remark: Remark) -> Self {
        match remark {
            Remark::Note(message) => Self::Note { message },
            Remark::Warning(message) => Self::warning(message),
        }
    }
}
