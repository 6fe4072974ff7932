//! How long the processes that successful ranks leave running are waited for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::sys::children::Usage;

/// How long leftovers may work, unless the user has said what to do with them.
pub(crate) const LEFTOVER_LIMIT: Duration = Duration::from_secs(600);
/// In less time than this, a pause in the work could not be told from idleness.
const SHORTEST_IDLENESS: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// A process that only wakes now and then uses less than a hundredth of a CPU, plus this error of
/// the kernel's count.
const CPU_ERROR: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeftoverRule {
    /// Wait while a leftover reads, writes or computes, up to [`LEFTOVER_LIMIT`].
    WaitWhileBusy,
    /// Wait with no limit, and fail if a leftover fails.
    Wait,
    /// Stop all leftovers after the grace period.
    Stop,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// Ask again after this time.
    Wait(Duration),
    /// Stop what still runs. The attempt has succeeded.
    Stop,
    /// A leftover is still at work after the limit.
    Overdue,
}

pub(super) struct LeftoverWatch {
    rule: LeftoverRule,
    grace: Duration,
    began: Instant,
    /// When a leftover was last seen to work.
    worked_at: Instant,
    /// What each leftover had used by then, by its pid.
    usage: HashMap<u32, Usage>,
}

impl LeftoverWatch {
    pub fn new(rule: LeftoverRule, grace: Duration, now: Instant) -> Self {
        Self { rule, grace, began: now, worked_at: now, usage: HashMap::new() }
    }

    /// `usage` has every leftover. All are kept while one works, since a shell that waits for its
    /// child is idle.
    pub fn judge(&mut self, now: Instant, usage: HashMap<u32, Usage>) -> Verdict {
        let mut deadline = self.began + self.grace;
        match self.rule {
            LeftoverRule::Wait if !usage.is_empty() => return Verdict::Wait(SAMPLE_INTERVAL),
            LeftoverRule::WaitWhileBusy if !usage.is_empty() => {
                if usage.iter().any(|(pid, usage)| self.has_worked(now, *pid, usage)) {
                    if now >= self.began + LEFTOVER_LIMIT {
                        return Verdict::Overdue;
                    }
                    self.worked_at = now;
                    self.usage = usage;
                }
                deadline = self.worked_at + self.grace.max(SHORTEST_IDLENESS);
            }
            _ => {}
        }
        if now >= deadline {
            Verdict::Stop
        } else {
            Verdict::Wait(SAMPLE_INTERVAL.min(deadline - now))
        }
    }

    fn has_worked(&self, now: Instant, pid: u32, usage: &Usage) -> bool {
        let Some(before) = self.usage.get(&pid) else { return true };
        let idle_cpu = CPU_ERROR + (now - self.worked_at) / 100;
        usage.waits_for_disk || usage.bytes != before.bytes || usage.cpu > before.cpu + idle_cpu
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, and how, for a leftover with this usage in each second.
    fn end_of(rule: LeftoverRule, usage_at: impl Fn(u64) -> Usage) -> Option<(u64, Verdict)> {
        let began = Instant::now();
        let mut watch = LeftoverWatch::new(rule, Duration::from_secs(30), began);
        for second in 0..2000 {
            let usage = HashMap::from([(7, usage_at(second))]);
            match watch.judge(began + Duration::from_secs(second), usage) {
                Verdict::Wait(_) => {}
                verdict => return Some((second, verdict)),
            }
        }
        None
    }

    fn writing(bytes: u64) -> Usage {
        Usage { bytes, ..Usage::default() }
    }

    fn computing(milliseconds: u64) -> Usage {
        Usage { cpu: Duration::from_millis(milliseconds), ..Usage::default() }
    }

    #[test]
    fn work_is_waited_for_up_to_ten_minutes() {
        let rule = LeftoverRule::WaitWhileBusy;
        let overdue = Some((600, Verdict::Overdue));
        assert_eq!(end_of(rule, writing), overdue);
        assert_eq!(end_of(rule, |second| computing(second * 500)), overdue);
        assert_eq!(end_of(rule, |_| Usage { waits_for_disk: true, ..Usage::default() }), overdue);
    }

    #[test]
    fn a_leftover_that_is_idle_for_the_grace_period_is_stopped() {
        let rule = LeftoverRule::WaitWhileBusy;
        assert_eq!(end_of(rule, computing), Some((30, Verdict::Stop)));
        assert_eq!(end_of(rule, |second| writing(second.min(590))), Some((620, Verdict::Stop)));
    }

    #[test]
    fn the_flags_ignore_what_a_leftover_does() {
        assert_eq!(end_of(LeftoverRule::Stop, writing), Some((30, Verdict::Stop)));
        assert_eq!(end_of(LeftoverRule::Wait, writing), None);
        assert_eq!(end_of(LeftoverRule::Wait, |_| writing(0)), None);
    }
}
