//! How long a restart waits.

use std::time::Duration;

/// An attempt that lasts longer than this is restarted at once.
pub(crate) const QUICK_FAILURE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The pause before a restart that follows this many failures in a row.
pub(crate) fn pause_after(failures: u32) -> Duration {
    match failures {
        0 | 1 => Duration::ZERO,
        failures => (FIRST_PAUSE * (1 << (failures - 2).min(16))).min(LONGEST_PAUSE),
    }
}
