//! How far a server's clock is ahead of ours, so that exits on different servers can be ordered.

use std::time::{Duration, SystemTime};

/// The lower and the upper bound of the offset, in microseconds.
#[derive(Default)]
pub(crate) struct ClockOffset(Option<(i64, i64)>);

impl ClockOffset {
    /// The server's clock read `theirs` at some moment between our `asked` and `answered`.
    pub fn note(&mut self, asked: SystemTime, theirs: SystemTime, answered: SystemTime) {
        let least = lead(theirs, answered);
        let most = lead(theirs, asked);
        self.0 = Some(match self.0 {
            Some((low, high)) if low <= most && least <= high => (low.max(least), high.min(most)),
            // One of the clocks has drifted or been set.
            _ => (least, most),
        });
    }

    /// Converts a server's time to ours. If the bounds allow an offset of zero, the time stays as
    /// it is, since NTP is more exact than a heartbeat on a slow link.
    pub fn to_ours(&self, theirs: SystemTime) -> SystemTime {
        let Some((low, high)) = self.0.filter(|(low, high)| *low > 0 || *high < 0) else {
            return theirs;
        };
        let offset = low.midpoint(high);
        let size = Duration::from_micros(offset.unsigned_abs());
        if offset > 0 { theirs - size } else { theirs + size }
    }
}

fn lead(one: SystemTime, other: SystemTime) -> i64 {
    match one.duration_since(other) {
        Ok(ahead) => ahead.as_micros() as i64,
        Err(behind) => -(behind.duration().as_micros() as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(1_000_000 + millis)
    }

    #[test]
    fn the_quickest_heartbeat_gives_the_offset() {
        let mut offset = ClockOffset::default();
        offset.note(at(0), at(5_900), at(1_000));
        offset.note(at(2_000), at(7_001), at(2_002));
        offset.note(at(4_000), at(9_010), at(7_000));
        assert_eq!(offset.to_ours(at(15_000)), at(10_000));
    }

    #[test]
    fn a_link_that_is_slow_one_way_does_not_pass_for_a_wrong_clock() {
        let mut offset = ClockOffset::default();
        offset.note(at(0), at(1), at(2_000));
        assert_eq!(offset.to_ours(at(500)), at(500));
    }

    #[test]
    fn a_clock_that_is_set_back_is_followed() {
        let mut offset = ClockOffset::default();
        offset.note(at(60_000), at(60_001), at(60_002));
        offset.note(at(62_000), at(2_001), at(62_002));
        assert_eq!(offset.to_ours(at(3_000)), at(63_000));
    }
}
