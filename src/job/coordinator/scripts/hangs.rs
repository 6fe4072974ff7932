//! When silence is a hang.

use super::*;
use crate::event::{Frame, Sample};
use crate::spec::Limits;

/// A job that warns after 600 seconds of silence, and fails after `fail_after`.
fn watched(fail_after: Option<u64>, max_restarts: u32) -> Script {
    let warn_after = Duration::from_secs(600);
    let hang_limits = Some(Limits { warn_after, fail_after: fail_after.map(Duration::from_secs) });
    Script::running_with(Policy { hang_limits, ..policy(ATTACHED, max_restarts) }, &[])
}

fn progress(quiet_for: Option<Duration>, has_begun: bool) -> EventKind {
    EventKind::Report(ServerReport::Progress { quiet_for, has_begun })
}

fn stacks(sample: &Sample) -> EventKind {
    EventKind::Report(ServerReport::Stacks { samples: vec![sample.clone()] })
}

impl Script {
    fn fall_silent(&mut self, servers: &[usize]) -> &mut Self {
        for server in servers {
            self.hear(*server, progress(Some(Duration::ZERO), true));
        }
        self
    }

    /// Lets time pass, while both servers answer each order for stacks with `sample`.
    fn pass_showing(&mut self, seconds: u64, sample: &Sample) -> &mut Self {
        for _ in 0..seconds {
            let before = self.actions.len();
            self.pass(1, &[0, 1]);
            if self.actions[before..].contains(&Action::Send(0, Order::Dump)) {
                self.hear(0, stacks(sample)).hear(1, stacks(sample));
            }
        }
        self
    }

    fn pass_idle(&mut self, seconds: u64) -> &mut Self {
        self.pass_showing(seconds, &Sample::default())
    }

    /// The seconds of silence in each report of a stall, and whether the stall was fatal.
    fn stalls(&self) -> Vec<(u64, bool)> {
        let stalls = self.events().filter_map(|kind| match kind {
            EventKind::Stalled { silent_for, is_fatal, .. } => {
                Some((silent_for.as_secs(), *is_fatal))
            }
            _ => None,
        });
        stalls.collect()
    }
}

#[test]
fn a_hang_counts_from_the_last_server_to_fall_silent_and_ends_the_job_with_124() {
    let mut job = watched(Some(100), 0);
    job.fall_silent(&[0]).pass_idle(1000);
    assert!(!job.orders_to(0).contains(&&Order::Dump), "one server's output is the job's progress");
    job.hear(1, progress(Some(Duration::from_secs(50)), true)).pass_idle(51);
    assert_eq!(job.stalls(), [(100, true)]);
    assert_eq!(job.end(&[0, 1]).outcome().exit_status, 124);
}

#[test]
fn only_ranks_that_really_work_get_three_times_as_long() {
    let working = Sample { is_busy: true, ..Sample::default() };
    let frozen = Sample { is_frozen: true, ..working.clone() };
    let frame =
        Frame { function: "barrier".into(), file: "torch/distributed/a.py".into(), line: 1 };
    let polling = Sample { frames: vec![frame], ..working.clone() };
    for (sample, limit) in [(&working, 300), (&frozen, 100), (&polling, 100)] {
        let mut job = watched(Some(100), 0);
        job.fall_silent(&[0, 1]).pass_showing(limit + 1, sample);
        assert_eq!(job.stalls(), [(limit, true)], "{sample:?}");
    }
    let mut job = watched(Some(100), 0);
    job.fall_silent(&[0, 1]).pass_showing(150, &working).pass_idle(51);
    assert_eq!(job.stalls(), [(200, true)], "the work has stopped");
}

#[test]
fn a_job_that_has_shown_no_progress_yet_gets_three_times_as_long() {
    let mut job = watched(Some(100), 0);
    for server in 0..2 {
        job.hear(server, progress(Some(Duration::ZERO), false));
    }
    assert_eq!(job.pass_idle(301).stalls(), [(300, true)]);
}

#[test]
fn progress_while_the_stacks_are_read_starts_the_count_again() {
    let mut job = watched(Some(100), 0);
    job.fall_silent(&[0, 1]).pass(101, &[0, 1]);
    assert_eq!(job.orders_to(1).last(), Some(&&Order::Dump));
    let idle = stacks(&Sample::default());
    job.hear(0, idle.clone()).hear(1, progress(None, true)).hear(1, idle);
    assert_eq!(job.fall_silent(&[1]).pass_idle(98).stalls(), []);
    assert_eq!(job.pass_idle(3).stalls(), [(100, true)]);
}

#[test]
fn there_is_no_hang_until_every_server_has_sent_its_stacks() {
    let mut job = watched(Some(100), 0);
    job.fall_silent(&[0, 1]).pass(101, &[0, 1]).hear(0, stacks(&Sample::default()));
    assert_eq!(job.pass(50, &[0, 1]).stalls(), []);
    assert!(matches!(job.pass_idle(7).stalls()[..], [(150.., true)]));
}

#[test]
fn without_a_limit_silence_gets_one_warning_and_ends_nothing() {
    let mut job = watched(None, 0);
    job.fall_silent(&[0, 1]).pass_idle(1300).hear(0, progress(None, true));
    assert_eq!(job.events().last(), Some(&EventKind::Resumed));
    assert_eq!(job.fall_silent(&[0]).pass_idle(700).stalls(), [(600, false)]);
    assert_eq!(job.end(&[0, 1]).outcome().cause, JobCause::Succeeded);
}

#[test]
fn a_hung_job_is_restarted_and_its_silence_forgotten() {
    let mut job = watched(Some(100), 1);
    job.fall_silent(&[0, 1]).pass_idle(101).end(&[0, 1]).pass_idle(400);
    assert_eq!(job.attempt, 1);
    assert_eq!(job.stalls(), [(100, true)]);
}
