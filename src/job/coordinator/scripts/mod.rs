//! The coordinator's answers to scripts of inputs.

mod hangs;
mod resume;
mod spares;

use std::time::{Duration, SystemTime};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1};

use super::{Action, Coordinator, Input, Policy, Reach, StopReason, TimedCause};
use crate::event::{
    AttemptEnd, EventKind, InstanceNews, JobCause, JobEvent, JobOutcome, Member, RankFailure,
    Refusal, Roster, ServerReport, Stray,
};
use crate::launch::{InstanceOrder, Interruption, Order};
use crate::table::{RankId, RoleInstance};

const ATTACHED: Reach = Reach::Attached { lost_after: Duration::from_secs(90) };
const DETACHED: Reach = Reach::Detached { lost_after: Duration::from_secs(90) };

pub(super) fn prepared() -> EventKind {
    EventKind::Prepared(Roster {
        hosts_store: false,
        files: Vec::new(),
        cann_logs: Vec::new(),
        server_id: String::new(),
        command: Vec::new(),
        processes: Vec::new(),
    })
}

pub(super) fn failure_on(server: usize) -> JobCause {
    let member = Member {
        name: format!("rank {server}"),
        rank: None,
        instance: None,
        is_service: false,
        is_wrapper: false,
        first_worker_rank: 0,
        max_restarts: 0,
        spans_servers: false,
        physical_device_ids: Vec::new(),
        log: String::new(),
    };
    JobCause::Failed(Box::new(RankFailure {
        server,
        server_id: String::new(),
        process: 0,
        member,
        command: Vec::new(),
        pid: 2,
        exit_status: 7,
        signal: None,
        after: Duration::ZERO,
    }))
}

pub(super) fn stuck_end() -> AttemptEnd {
    AttemptEnd {
        unkillable: vec![Stray { pid: 2, name: "python3".to_owned() }],
        ..AttemptEnd::default()
    }
}

fn instance() -> RoleInstance {
    RoleInstance { role: "model".to_owned(), instance: 0 }
}

fn policy(reach: Reach, max_restarts: u32) -> Policy {
    Policy {
        max_restarts,
        grace: Duration::from_secs(30),
        timeout: None,
        reach,
        has_spares: false,
        hang_limits: None,
    }
}

/// A job of two servers, and all that its coordinator has decided.
struct Script {
    coordinator: Coordinator,
    now: SystemTime,
    attempt: u32,
    actions: Vec<Action>,
}

impl Script {
    fn preparing(policy: Policy, spares: &[&str]) -> Self {
        let now = SystemTime::UNIX_EPOCH;
        let spares: Vec<String> = spares.iter().map(ToString::to_string).collect();
        let hosts = [(0, "a".to_owned()), (1, "b".to_owned())].into();
        let policy = Policy { has_spares: !spares.is_empty(), ..policy };
        let coordinator = Coordinator::new(now, policy, &hosts, &spares);
        let mut script = Self { coordinator, now, attempt: 0, actions: Vec::new() };
        script.give(Input::Tick).give(Input::Vacant(0)).give(Input::Vacant(1));
        script
    }

    fn running(reach: Reach, max_restarts: u32) -> Self {
        Self::running_with(policy(reach, max_restarts), &[])
    }

    fn running_with(policy: Policy, spares: &[&str]) -> Self {
        let mut script = Self::preparing(policy, spares);
        script.hear(0, prepared()).hear(1, prepared());
        script
    }

    fn give(&mut self, input: Input) -> &mut Self {
        self.now += Duration::from_millis(1);
        for action in self.coordinator.step(self.now, input) {
            if let Action::Send(_, Order::Start { attempt, .. }) = action {
                self.attempt = attempt;
            }
            self.actions.push(action);
        }
        self
    }

    fn hear(&mut self, server: usize, kind: EventKind) -> &mut Self {
        self.hear_late(server, kind, Duration::ZERO)
    }

    fn hear_late(&mut self, server: usize, kind: EventKind, delay: Duration) -> &mut Self {
        self.give(Input::Event(JobEvent::of_server(self.now - delay, self.attempt, server, kind)))
    }

    fn fail(&mut self, server: usize) -> &mut Self {
        self.hear(server, EventKind::Stopping { cause: failure_on(server) })
    }

    fn end(&mut self, servers: &[usize]) -> &mut Self {
        for server in servers {
            self.hear(*server, EventKind::Ended(AttemptEnd::default()));
        }
        self
    }

    fn join(&mut self, server: usize) -> &mut Self {
        self.give(Input::Joined(server, self.now))
    }

    fn close(&mut self, server: usize) -> &mut Self {
        self.give(Input::Closed { server, error: Refusal::new("reset") })
    }

    fn interrupt(&mut self, interruption: Interruption) -> &mut Self {
        self.give(Input::Interruption(interruption))
    }

    /// Lets time pass, while only these servers answer.
    fn pass(&mut self, seconds: u64, answering: &[usize]) -> &mut Self {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            for server in answering {
                self.give(Input::Heartbeat(*server, self.now));
            }
            self.give(Input::Tick);
        }
        self
    }

    fn orders_to(&self, server: usize) -> Vec<&Order> {
        let orders = self.actions.iter().filter_map(|action| match action {
            Action::Send(to, order) if *to == server => Some(order),
            _ => None,
        });
        orders.collect()
    }

    fn stop_signals(&self, server: usize) -> Vec<i32> {
        let orders = self.orders_to(server).into_iter();
        orders
            .filter_map(
                |order| if let Order::Stop { signal, .. } = order { Some(*signal) } else { None },
            )
            .collect()
    }

    fn events(&self) -> impl Iterator<Item = &EventKind> {
        self.actions.iter().filter_map(|action| match action {
            Action::Emit(event) => Some(&event.kind),
            _ => None,
        })
    }

    /// A job whose one instance is on both servers, and may restart twice.
    fn with_instance(reach: Reach) -> Self {
        let JobCause::Failed(failure) = failure_on(1) else { unreachable!() };
        let EventKind::Prepared(mut roster) = prepared() else { unreachable!() };
        roster.processes.push(Member {
            rank: Some(RankId(0)),
            instance: Some(instance()),
            max_restarts: 2,
            spans_servers: true,
            ..failure.member
        });
        let mut job = Self::preparing(policy(reach, 0), &[]);
        job.hear(0, EventKind::Prepared(roster.clone())).hear(1, EventKind::Prepared(roster));
        job
    }

    fn tell(&mut self, server: usize, restarts: u32, news: InstanceNews) -> &mut Self {
        let kind = EventKind::Report(ServerReport::Instance { restarts, news });
        let event = JobEvent::of_server(self.now, 0, server, kind);
        self.give(Input::Event(JobEvent { instance: Some(instance()), ..event }))
    }

    fn has_resumed(&self, restarts: u32) -> bool {
        let order = InstanceOrder::Run { restarts };
        self.orders_to(0).contains(&&Order::Instance { attempt: 0, instance: instance(), order })
    }

    fn pauses(&self) -> Vec<u128> {
        let pauses = self.events().filter_map(|kind| match kind {
            EventKind::Restarting { pause, .. } => Some(pause.as_millis()),
            _ => None,
        });
        pauses.collect()
    }

    /// Has the servers that are told to finish do so.
    fn outcome(&mut self) -> JobOutcome {
        for server in 0..2 {
            if matches!(self.orders_to(server).last(), Some(Order::Finish(_))) {
                self.give(Input::Vacant(server));
            }
        }
        match self.actions.last() {
            Some(Action::Finish(outcome)) => outcome.clone(),
            last => panic!("the job goes on: {last:?}"),
        }
    }
}

fn is_loss_of(cause: &JobCause, lost: usize) -> bool {
    matches!(cause, JobCause::ServerLost { server, .. } if *server == lost)
}

#[test]
fn no_server_starts_unless_all_can() {
    let mut job = Script::preparing(policy(ATTACHED, 3), &[]);
    job.hear(1, EventKind::Refused(Refusal { exit_status: 127, ..Refusal::new("no") }))
        .hear(0, prepared());
    assert_eq!(job.outcome().exit_status, 127);
    assert!(matches!(job.orders_to(0)[..], [Order::Prepare, Order::Finish(_)]));
}

#[test]
fn the_cure_of_a_failed_connection_reaches_the_outcome() {
    let mut job = Script::preparing(policy(ATTACHED, 0), &[]);
    let error = Refusal::new("no ranktable").with_cure("install it");
    job.hear(0, prepared()).give(Input::Closed { server: 1, error: error.clone() });
    assert_eq!(job.outcome().cause, JobCause::NotStarted(error));
}

#[test]
fn a_server_that_greets_and_then_hangs_is_refused() {
    let mut job = Script::preparing(policy(ATTACHED, 0), &[]);
    job.hear(0, prepared()).pass(91, &[0]);
    assert!(job.outcome().cause.to_string().contains("has not answered for 1m30s"));
}

#[test]
fn the_first_failure_is_the_earliest_not_the_first_to_be_heard_of() {
    let mut job = Script::running(ATTACHED, 0);
    job.pass(5, &[0, 1]).fail(1);
    job.hear_late(0, EventKind::Stopping { cause: failure_on(0) }, Duration::from_secs(1));
    assert_eq!(job.end(&[1, 0]).outcome().cause, failure_on(0));
}

#[test]
fn a_stop_during_the_grace_period_prevents_the_restart() {
    let mut here = Script::running(ATTACHED, 3);
    here.fail(0).interrupt(Interruption::StopAsked);
    let mut on_a_server = Script::running(ATTACHED, 3);
    on_a_server.fail(0).hear(1, EventKind::Stopping { cause: JobCause::Stopped });
    for mut job in [here, on_a_server] {
        assert_eq!(job.end(&[0, 1]).outcome().cause, failure_on(0));
        assert_eq!(job.attempt, 0);
    }
}

#[test]
fn a_signal_during_the_pause_starts_nothing() {
    let mut job = Script::running(ATTACHED, 3);
    job.fail(0).end(&[0, 1]).fail(0).end(&[0, 1]).interrupt(Interruption::End(SIGTERM));
    assert_eq!(job.outcome().exit_status, 143);
    assert_eq!(job.attempt, 1);
}

#[test]
fn the_pause_grows_only_while_attempts_fail_quickly() {
    let mut job = Script::running(ATTACHED, 20);
    for (lifetime, pause) in [(0, 0), (0, 1), (0, 1), (0, 2), (11, 0), (0, 0), (0, 1)] {
        job.pass(lifetime, &[0, 1]).fail(0).end(&[0, 1]).pass(pause, &[0, 1]);
    }
    assert_eq!(job.pauses(), [0, 500, 1000, 2000, 0, 0, 500]);
    assert_eq!(job.attempt, 7);
}

#[test]
fn nothing_starts_beside_a_process_that_could_not_be_killed() {
    let mut job = Script::running(ATTACHED, 3);
    job.fail(0).end(&[0]).hear(1, EventKind::Ended(stuck_end()));
    assert_eq!(job.outcome().cause, failure_on(0));
}

#[test]
fn a_hang_up_becomes_sigterm_and_a_second_ctrl_c_kills() {
    let mut job = Script::running(ATTACHED, 3);
    job.interrupt(Interruption::PassOn(SIGUSR1)).interrupt(Interruption::End(SIGHUP));
    job.interrupt(Interruption::End(SIGINT));
    assert_eq!(job.stop_signals(0), [SIGTERM], "that soon, it is the same interrupt");
    job.pass(1, &[0, 1]).interrupt(Interruption::End(SIGINT));
    assert_eq!(job.stop_signals(0), [SIGTERM, SIGKILL]);
    assert!(job.orders_to(1).contains(&&Order::PassOn(SIGUSR1)));
    assert_eq!(job.end(&[0, 1]).outcome().exit_status, 129);
}

#[test]
fn the_time_limit_counts_from_the_first_start() {
    let timeout = Some(Duration::from_secs(60));
    let mut job = Script::preparing(Policy { timeout, ..policy(ATTACHED, 3) }, &[]);
    job.pass(50, &[0, 1]).hear(0, prepared()).hear(1, prepared());
    job.pass(40, &[0, 1]).fail(0).end(&[0, 1]).pass(19, &[0, 1]);
    assert_eq!(job.stop_signals(1).len(), 1);
    assert_eq!(job.pass(1, &[0, 1]).end(&[0, 1]).outcome().exit_status, 124);
}

#[test]
fn an_attached_job_loses_a_server_at_once_with_its_connection() {
    let mut job = Script::running(ATTACHED, 0);
    let outcome = job.close(1).end(&[0]).outcome();
    assert!(is_loss_of(&outcome.cause, 1));
    assert_eq!((outcome.exit_status, outcome.unreached), (125, vec![1]));
}

#[test]
fn a_server_may_be_silent_for_as_long_as_is_allowed() {
    for reach in [ATTACHED, DETACHED] {
        let mut job = Script::running(reach, 0);
        assert_eq!(job.pass(88, &[0]).stop_signals(0), [0; 0]);
        assert_eq!(job.pass(3, &[0]).stop_signals(0), [SIGTERM]);
        assert!(is_loss_of(&job.end(&[0]).outcome().cause, 1));
    }
}

#[test]
fn a_server_that_fell_silent_first_is_the_cause_of_its_peers_failure() {
    let mut job = Script::running(ATTACHED, 0);
    job.pass(5, &[0]).fail(0).end(&[0]).pass(41, &[0]);
    assert!(is_loss_of(&job.outcome().cause, 1));

    let mut job = Script::running(ATTACHED, 0);
    job.fail(0).end(&[0]).pass(5, &[0, 1]).pass(36, &[0]);
    assert_eq!(job.outcome().cause, failure_on(0));
}

#[test]
fn a_restart_first_stops_what_still_runs_on_a_lost_server() {
    let mut job = Script::running(ATTACHED, 1);
    job.close(1).end(&[0]).pass(500, &[0]).join(1);
    assert_eq!((job.attempt, job.stop_signals(1)), (0, vec![SIGTERM]));
    assert_eq!(job.end(&[1]).attempt, 1);
}

#[test]
fn a_server_that_has_restarted_is_prepared_again_until_it_is_ready() {
    let mut job = Script::running(DETACHED, 1);
    job.close(1).give(Input::Vacant(1)).end(&[0]);
    job.hear(1, EventKind::Refused(Refusal::new("no driver yet")))
        .pass(3, &[0, 1])
        .hear(1, prepared());
    assert_eq!(job.orders_to(1).into_iter().filter(|order| **order == Order::Prepare).count(), 3);
    assert_eq!(job.attempt, 1);
}

#[test]
fn a_restart_waits_ten_minutes_for_a_server() {
    let mut job = Script::running(ATTACHED, 5);
    job.close(1).end(&[0]).pass(590, &[0]);
    assert!(!matches!(job.orders_to(0).last(), Some(Order::Finish(_))));
    let outcome = job.pass(11, &[0]).outcome();
    assert!(outcome.cause.to_string().contains("not back after 10m00s"), "{outcome:?}");
    assert_eq!((outcome.exit_status, job.attempt), (125, 0));
}

#[test]
fn a_detached_job_connects_again_and_carries_on() {
    let mut job = Script::running(DETACHED, 0);
    job.pass(5, &[0, 1]).close(1);
    assert_eq!(job.actions.last(), Some(&Action::Connect(1)));
    job.pass(30, &[0]).join(1).pass(200, &[0, 1]).end(&[0, 1]);
    assert_eq!(job.outcome().cause, JobCause::Succeeded);
}

#[test]
fn a_coordinator_that_was_cut_off_or_suspended_blames_nobody() {
    let mut cut_off = Script::running(DETACHED, 0);
    cut_off.pass(3600, &[]);
    let mut suspended = Script::running(DETACHED, 0);
    suspended.now += Duration::from_secs(3600);
    for mut job in [cut_off, suspended] {
        job.join(0).pass(60, &[0]).join(1).end(&[0, 1]);
        assert_eq!(job.outcome().cause, JobCause::Succeeded);
    }
}

#[test]
fn a_restart_waits_for_a_new_supervisor_where_the_old_one_is_exiting() {
    let mut job = Script::running(DETACHED, 1);
    let shutdown = EventKind::Stopping { cause: JobCause::Signal { signal: SIGTERM } };
    job.hear(1, shutdown).end(&[1, 0]).pass(1, &[0, 1]);
    assert_eq!(job.attempt, 0);
    job.give(Input::Vacant(1)).hear(1, prepared());
    assert_eq!(job.attempt, 1);
    assert_eq!(job.end(&[0, 1]).outcome().cause, JobCause::Succeeded);
}

/// A detached job whose work has succeeded on server 0, while the service's server 1 is cut off.
fn succeeded_beside_a_silent_service() -> Script {
    let mut job = Script::running(DETACHED, 0);
    job.close(1);
    let success = TimedCause { cause: JobCause::Succeeded, at: job.now };
    job.coordinator.stop_for(StopReason::Done, success, SIGTERM);
    job.end(&[0]).pass(300, &[0]);
    job
}

#[test]
fn a_detached_job_that_has_succeeded_waits_to_stop_a_silent_service() {
    let mut job = succeeded_beside_a_silent_service();
    job.join(1).pass(20, &[0, 1]);
    assert_eq!(job.stop_signals(1), [SIGTERM]);
    let outcome = job.end(&[1]).outcome();
    assert_eq!((outcome.cause, outcome.unreached), (JobCause::Succeeded, vec![]));
}

#[test]
fn the_wait_for_a_silent_service_ends_after_ten_minutes_or_at_a_stop() {
    let mut patient = succeeded_beside_a_silent_service();
    assert_eq!(patient.pass(345, &[0]).outcome().unreached, [1]);
    let mut stopped = succeeded_beside_a_silent_service();
    stopped.interrupt(Interruption::StopAsked).pass(1, &[0]);
    assert_eq!(stopped.outcome().unreached, [1]);
}

#[test]
fn a_stop_ends_a_job_that_reaches_no_server_and_says_where_ranks_may_run_on() {
    let mut job = Script::running(DETACHED, 3);
    let outcome = job.pass(600, &[]).interrupt(Interruption::StopAsked).pass(41, &[]).outcome();
    assert_eq!((outcome.cause, outcome.unreached), (JobCause::Stopped, vec![0, 1]));
}

#[test]
fn an_instance_resumes_only_when_it_is_gone_everywhere_and_never_after_a_stop() {
    let mut job = Script::with_instance(ATTACHED);
    job.tell(1, 0, InstanceNews::Failed(failure_on(1))).tell(1, 0, InstanceNews::Stopped);
    assert!(!job.pass(20, &[0, 1]).has_resumed(1));
    assert!(job.tell(0, 0, InstanceNews::Stopped).pass(1, &[0, 1]).has_resumed(1));

    job.tell(1, 1, InstanceNews::Failed(failure_on(1))).interrupt(Interruption::StopAsked);
    job.tell(0, 1, InstanceNews::Stopped).tell(1, 1, InstanceNews::Stopped);
    assert!(!job.pass(5, &[0, 1]).has_resumed(2));
    assert_eq!(job.end(&[0, 1]).outcome().cause, JobCause::Stopped);
}

#[test]
fn a_role_whose_servers_do_not_come_back_fails_the_job_after_ten_minutes() {
    let mut job = Script::with_instance(DETACHED);
    assert!(job.pass(680, &[0]).stop_signals(0).is_empty());
    let outcome = job.pass(20, &[0]).end(&[0]).outcome();
    assert!(matches!(outcome.cause, JobCause::ServerLost { server: 1, .. }));
}

#[test]
fn a_start_that_fails_uses_a_restart_unless_it_is_the_first() {
    let not_started = EventKind::Stopping { cause: JobCause::NotStarted(Refusal::new("no log")) };
    let mut job = Script::running(ATTACHED, 3);
    assert_eq!(job.hear(1, not_started.clone()).end(&[0, 1]).outcome().exit_status, 125);

    let mut job = Script::running(ATTACHED, 3);
    job.fail(0).end(&[0, 1]).hear(1, not_started).end(&[0, 1]).pass(1, &[0, 1]);
    assert_eq!(job.attempt, 2);
}

#[test]
fn a_server_that_has_lost_only_its_launcher_is_not_left_marked_as_silent() {
    let mut job = Script::running(DETACHED, 1);
    job.give(Input::Vacant(1));
    assert_eq!(job.events().last(), Some(&EventKind::Reconnected));
}
