//! How long a restart waits.

use std::time::Duration;

/// An attempt that lasts longer than this is restarted at once.
pub(super) const QUICK_FAILURE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The pause before a restart that follows this many quick failures in a row.
pub(super) fn pause_after(quick_failures: u32) -> Duration {
    match quick_failures {
        0 | 1 => Duration::ZERO,
        failures => (FIRST_PAUSE * (1 << (failures - 2).min(16))).min(LONGEST_PAUSE),
    }
}
