//! Which server is replaced, when, and by which spare.

use super::*;
use crate::diagnose::{Evidence, diagnose};
use crate::event::{Diagnosis, FaultKind, Frame, Guilt, LogFinding};
use crate::job::coordinator::SpareTask;

fn with_spares(reach: Reach, spares: &[&str]) -> Script {
    Script::running_with(policy(reach, 1), spares)
}

fn check_spare(server: usize, spare: &str) -> SpareTask {
    SpareTask::CheckSpare { server, spare: spare.to_owned() }
}

impl Script {
    /// Ends a task that the coordinator has asked for, with its fault if it has one.
    fn finish(&mut self, task: SpareTask, fault: Option<&str>) -> &mut Self {
        assert!(self.runs(&task) > 0, "{task:?} is not among {:?}", self.actions);
        self.give(Input::Done(task, fault.map_or(Ok(None), |fault| Err(fault.to_owned()))))
    }

    /// Fails the attempt. Server 0 then passes its checks, and server 1 has `fault`.
    fn fail_and_examine(&mut self, fault: Option<&str>) -> &mut Self {
        self.fail(0).end(&[0, 1]);
        self.finish(SpareTask::Examine(0), None).finish(SpareTask::Examine(1), fault)
    }

    fn runs(&self, task: &SpareTask) -> usize {
        self.actions
            .iter()
            .filter(|action| matches!(action, Action::Run(run) if run == task))
            .count()
    }

    fn has_warned(&self, words: &str) -> bool {
        self.events().any(
            |kind| matches!(kind, EventKind::Warning { message, .. } if message.contains(words)),
        )
    }
}

#[test]
fn a_server_that_fails_a_check_gets_the_first_fit_spare_and_all_get_the_new_table() {
    let mut job = with_spares(ATTACHED, &["x", "y"]);
    job.fail_and_examine(Some("link down")).finish(check_spare(1, "x"), Some("no driver"));
    assert!(job.has_warned("the spare x is skipped: no driver"));
    job.finish(check_spare(1, "y"), None);
    assert!(job.actions.contains(&Action::Replace { server: 1, spare: "y".to_owned() }));
    assert_eq!(job.orders_to(0).last(), Some(&&Order::Prepare), "server 0 keeps its supervisor");
    job.give(Input::Vacant(1)).hear(1, prepared());
    assert_eq!(job.attempt, 0, "server 0 still has the old table");
    assert_eq!(job.hear(0, prepared()).attempt, 1);
}

#[test]
fn healthy_servers_stay_and_the_job_says_why_it_gives_up() {
    let mut job = with_spares(ATTACHED, &["x"]);
    assert_eq!(job.fail_and_examine(None).attempt, 1);
    assert_eq!(job.fail(0).end(&[0, 1]).outcome().cause, failure_on(0));
    assert_eq!(job.runs(&check_spare(0, "x")), 0);
    assert!(job.has_warned("all restarts that --max-restarts allows"));
}

#[test]
fn a_spare_starts_when_the_old_server_has_confirmed_its_stop_or_its_lease_is_long_over() {
    let evict = SpareTask::Evict { server: 1, host: "b".to_owned() };
    for is_confirmed in [false, true] {
        let mut job = with_spares(ATTACHED, &["x"]);
        job.close(1)
            .end(&[0])
            .finish(SpareTask::Examine(0), None)
            .finish(check_spare(1, "x"), None);
        job.give(Input::Vacant(1)).hear(1, prepared()).hear(0, prepared());
        job.finish(evict.clone(), Some("no route"));
        assert_eq!(job.pass(4, &[0, 1]).runs(&evict), 1);
        assert_eq!(job.pass(2, &[0, 1]).runs(&evict), 2);
        assert_eq!(job.pass(116, &[0, 1]).attempt, 0, "the old ranks may still run");
        if is_confirmed {
            job.finish(evict.clone(), None);
        } else {
            job.pass(3, &[0, 1]);
        }
        assert_eq!(job.attempt, 1);
    }
}

#[test]
fn a_restart_that_cannot_start_costs_the_server_unless_it_fails_everywhere() {
    let not_started = EventKind::Stopping { cause: JobCause::NotStarted(Refusal::new("no log")) };
    for (failing, checks) in [(&[1][..], 1), (&[0, 1], 0)] {
        let mut job = Script::running_with(policy(ATTACHED, 2), &["x"]);
        job.fail_and_examine(None);
        for server in failing {
            job.hear(*server, not_started.clone());
        }
        job.end(&[0, 1]).finish(SpareTask::Examine(0), None).finish(SpareTask::Examine(1), None);
        assert_eq!(job.runs(&check_spare(1, "x")), checks);
    }
}

#[test]
fn with_no_fit_spare_the_job_goes_on_unless_a_process_cannot_be_killed() {
    let mut job = with_spares(ATTACHED, &["x"]);
    job.fail_and_examine(Some("link down")).finish(check_spare(1, "x"), Some("no driver"));
    assert!(job.has_warned("so the job continues with this server"));
    assert_eq!(job.attempt, 1);

    let mut job = with_spares(ATTACHED, &["x"]);
    job.fail(0).end(&[0]).hear(1, EventKind::Ended(stuck_end()));
    job.finish(SpareTask::Examine(0), None).finish(check_spare(1, "x"), Some("no driver"));
    assert!(job.has_warned("so the job ends"));
    assert_eq!(job.outcome().cause, failure_on(0));
}

#[test]
fn a_spare_that_refuses_the_job_for_long_is_replaced_too() {
    let mut job = with_spares(ATTACHED, &["x", "y"]);
    job.fail_and_examine(Some("link down")).finish(check_spare(1, "x"), None);
    job.give(Input::Vacant(1)).hear(1, EventKind::Refused(Refusal::new("no disk")));
    assert_eq!(job.pass(14, &[0, 1]).runs(&check_spare(1, "y")), 0);
    assert_eq!(job.pass(2, &[0, 1]).runs(&check_spare(1, "y")), 1);
}

#[test]
fn a_coordinator_that_has_lost_every_server_replaces_none() {
    let mut job = with_spares(ATTACHED, &["x"]);
    job.close(0).close(1).pass(200, &[]);
    assert_eq!(job.runs(&check_spare(0, "x")) + job.runs(&check_spare(1, "x")), 0);
    assert_eq!(job.join(0).join(1).end(&[0, 1]).attempt, 1);
}

/// A diagnosis of this kind, whose culprit is at one and the same line.
fn diagnosis(kind: FaultKind) -> Diagnosis {
    let finding = LogFinding {
        lines: Vec::new(),
        kind,
        blame: Guilt::Cause,
        rank: None,
        instance: None,
        path: String::new(),
        line: None,
        text: String::new(),
        frame: Some(Frame { function: "load".into(), file: "main.py".into(), line: 1 }),
    };
    Diagnosis { kind, findings: vec![finding], ..diagnose(&Evidence::default()) }
}

/// The servers that are replaced after attempts that blamed these servers for `kind`.
fn replaced_after(kind: FaultKind, attempts: &[&[usize]]) -> Vec<usize> {
    let mut job = with_spares(ATTACHED, &["x", "y"]);
    for blamed in attempts {
        job.coordinator.spare_pool.note_blame(&diagnosis(kind), blamed.iter().copied().collect());
    }
    job.fail(0).end(&[0, 1]);
    let mut replaced = Vec::new();
    let mut position = 0;
    while let Some(action) = job.actions.get(position).cloned() {
        match action {
            Action::Run(task) => _ = job.finish(task, None),
            Action::Replace { server, .. } => replaced.push(server),
            _ => {}
        }
        position += 1;
    }
    replaced
}

#[test]
fn a_server_is_replaced_when_two_attempts_in_a_row_blame_the_machine() {
    assert_eq!(replaced_after(FaultKind::DeviceLost, &[&[1], &[1]]), [1]);
    assert_eq!(replaced_after(FaultKind::DeviceLost, &[&[1], &[0], &[1]]), [0; 0]);
    assert_eq!(replaced_after(FaultKind::DeviceLost, &[&[0, 1], &[0, 1]]), [0; 0]);
    assert_eq!(replaced_after(FaultKind::LinkError, &[&[0, 1], &[1]]), [1]);
    assert_eq!(replaced_after(FaultKind::OutOfMemory, &[&[1], &[1]]), [0; 0]);
    // A hang that comes back at the same line is a fault of the code.
    assert_eq!(replaced_after(FaultKind::Hang, &[&[1], &[1], &[0], &[0]]), [1]);
}
