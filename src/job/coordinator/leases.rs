//! Leases, which keep a rank from running on a server and on its spare at once.
//!
//! A server stops its ranks `--lost-after` after the last time at which we are known to have heard
//! it. So when a server is silent, we know the latest time at which its ranks are gone.

use std::time::{Duration, SystemTime};

use super::{Coordinator, Phase, StopReason};
use crate::event::between;
use crate::launch::Order;

/// For a busy server to act, and for SIGKILL to work.
const MARGIN: Duration = Duration::from_secs(3);
/// Clocks may run apart by one part in this many.
const DRIFT: u32 = 100;

impl Coordinator {
    /// `sent_at` is the server's own time in what we have just heard from it.
    pub(super) fn renew_lease(&mut self, index: usize, sent_at: SystemTime) {
        if self.policy.has_spares {
            self.send(index, Order::Renew(sent_at));
        }
    }

    /// The time by which a server that was last heard at `last_heard` has stopped its own ranks.
    pub(super) fn ranks_gone_at(&self, last_heard: SystemTime) -> SystemTime {
        let longest = self.policy.lease().unwrap_or_default() + self.policy.grace;
        last_heard + longest + longest / DRIFT + MARGIN
    }

    /// Notes that no lease has been renewed for up to this long.
    pub(super) fn note_suspension(&mut self, length: Duration) {
        if self.policy.lease().is_some_and(|lease| length >= lease) {
            self.woke_at = Some(self.now);
        }
    }

    /// Whether a server that is unreachable now has done nothing wrong, since we were suspended or
    /// cut off.
    pub(super) fn has_let_leases_run_out(&self) -> bool {
        let Some(lease) = self.policy.lease() else { return false };
        let is_only_reason = matches!(
            self.phase,
            Phase::Running | Phase::Stopping { reason: StopReason::CoordinatorAway, .. }
        );
        let has_just_woken = self.woke_at.is_some_and(|at| between(at, self.now) < lease / 2);
        // A connection that closes says more of its server than a silence of all servers does.
        let is_all_silent =
            self.servers.values().all(|server| between(server.last_heard, self.now) > lease / 2);
        is_only_reason && (has_just_woken || (is_all_silent && self.is_cut_off()))
    }
}
