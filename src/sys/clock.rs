//! The clock of events and deadlines.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

static BOOTED: LazyLock<Duration> =
    LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(since_boot()));
static LAST_MICROS: AtomicU64 = AtomicU64::new(0);

pub(super) fn since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// The time of day in whole microseconds. This clock runs on while the machine sleeps, and does not
/// jump when the machine's clock is set. No two readings are equal, so a time can name an event.
pub(crate) fn now() -> SystemTime {
    let micros = (*BOOTED + since_boot()).as_micros() as u64;
    LAST_MICROS.fetch_max(micros, Ordering::Relaxed);
    UNIX_EPOCH + Duration::from_micros(LAST_MICROS.fetch_add(1, Ordering::Relaxed))
}
