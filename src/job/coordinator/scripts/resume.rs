//! What a coordinator that takes over makes of the servers' backlogs.

use super::*;
use crate::job::coordinator::History;

impl Script {
    /// Replaces the coordinator with one that starts from the last checkpoint.
    fn take_over(&mut self, policy: Policy) -> &mut Self {
        let mut checkpoint = None;
        let mut events = Vec::new();
        for action in std::mem::take(&mut self.actions) {
            match action {
                Action::Save(saved) => checkpoint = Some(saved),
                Action::Emit(event) => events.push(event),
                _ => {}
            }
        }
        let hosts = [(0, "a".to_owned()), (1, "b".to_owned())].into();
        let history = History::of(events.into_iter());
        self.coordinator =
            Coordinator::resume(self.now, policy, &hosts, checkpoint.unwrap(), history);
        self.give(Input::Tick)
    }
}

#[test]
fn ranks_that_run_are_left_alone_and_no_event_is_published_twice() {
    let mut job = Script::running(DETACHED, 0);
    job.hear(0, EventKind::Running).take_over(policy(DETACHED, 0));
    job.hear(0, EventKind::Running).join(0).hear(1, EventKind::Running).join(1).pass(200, &[0, 1]);
    assert_eq!(job.events().collect::<Vec<_>>(), [&EventKind::Running]);
    assert!(matches!(job.orders_to(0)[..], [Order::Start { attempt: 0, .. }]));
}

#[test]
fn the_restarts_and_the_time_limit_carry_on() {
    let policy = Policy { timeout: Some(Duration::from_secs(100)), ..policy(DETACHED, 1) };
    let mut job = Script::running_with(policy, &[]);
    job.fail(0).end(&[0, 1]).pass(60, &[0, 1]).take_over(policy);
    job.fail(1).end(&[1]).join(0).join(1).end(&[0]);
    assert_eq!(job.outcome().cause, failure_on(1));

    let mut job = Script::running_with(policy, &[]);
    job.pass(60, &[0, 1]).take_over(policy).join(0).join(1).pass(41, &[0, 1]);
    assert_eq!(job.end(&[0, 1]).outcome().exit_status, 124);
}

/// Fails the run of the instance that has had so many restarts, and ends it on both servers.
fn fail(job: &mut Script, restarts: u32) {
    job.tell(1, restarts, InstanceNews::Failed(failure_on(1)));
    job.tell(0, restarts, InstanceNews::Stopped).tell(1, restarts, InstanceNews::Stopped);
}

#[test]
fn an_instance_is_not_restarted_for_a_failure_that_has_been_dealt_with() {
    let mut job = Script::with_instance(DETACHED);
    fail(&mut job, 0);
    fail(job.take_over(policy(DETACHED, 0)), 0);
    job.join(0).join(1).pass(5, &[0, 1]);
    assert!(job.has_resumed(1) && !job.has_resumed(2));

    fail(&mut job, 1);
    assert!(job.pass(1, &[0, 1]).has_resumed(2));
}
