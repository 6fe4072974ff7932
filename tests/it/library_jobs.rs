//! `Job`, from a program with threads.

use ranktable::{EventKind, Job, JobCause, JobError, JobSpec};

use crate::launch::two_ranks;
use crate::support::{BINARY, Sandbox};

/// The binary is wrapped, so that it gets the sandbox's variables and this process keeps its own.
fn spec(sandbox: &Sandbox, script: &str) -> JobSpec {
    let wrapper = format!(
        r#"printf '#!/bin/sh\nXDG_STATE_HOME=%s RANKTABLE_HOST_ROOT=%s exec {BINARY} "$@"' \
            "$XDG_STATE_HOME" "$RANKTABLE_HOST_ROOT" > wrapper; chmod +x wrapper"#
    );
    sandbox.shell(&wrapper).ok();
    let mut spec = JobSpec::default();
    spec.binary = Some(sandbox.path("wrapper"));
    spec.cwd = sandbox.path("");
    spec.table = Some("rank_table.json".into());
    spec.command = vec!["sh".into(), "-c".into(), script.into()];
    spec
}

#[test]
fn a_job_outlives_the_thread_that_started_it_and_any_thread_may_stop_it() {
    let sandbox = two_ranks();
    let spec = spec(&sandbox, "touch up$RANK_ID; exec sleep 600");
    let job = std::thread::spawn(move || Job::start(&spec)).join().unwrap().unwrap();
    sandbox.wait_for("up1");
    assert_eq!(sandbox.last_job()["state"], "running");
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| job.wait());
        scope.spawn(|| job.stop());
        assert_eq!(waiter.join().unwrap().cause, JobCause::Stopped);
    });
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
fn the_events_tell_of_restarts_and_end_with_the_outcome() {
    let sandbox = two_ranks();
    let mut spec = spec(&sandbox, "exit $((RANK_ID * 7))");
    spec.max_restarts = 1;
    let job = Job::start(&spec).unwrap();
    let kinds: Vec<EventKind> = job.events().map(|event| event.kind).collect();
    assert!(kinds.iter().any(|kind| matches!(kind, EventKind::Restarting { .. })));
    assert_eq!(kinds.last(), Some(&EventKind::Finished(job.wait())));
    assert_eq!(job.wait().exit_status, 7);
}

#[test]
fn dropping_a_job_ends_it() {
    let sandbox = two_ranks();
    let job = Job::start(&spec(&sandbox, "setsid sleep 600 & touch up; wait")).unwrap();
    sandbox.wait_for("up");
    drop(job);
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
fn a_refusal_or_a_wrong_binary_is_an_error_with_the_cure() {
    let sandbox = two_ranks();
    let mut spec = spec(&sandbox, "");
    spec.command = vec!["no-such-program".into()];
    let Err(JobError::Refused(refusal)) = Job::start(&spec) else { panic!() };
    assert_eq!(refusal.exit_status, 127);
    spec.binary = Some(sandbox.path("missing"));
    let missing = Job::start(&spec).unwrap_err();
    assert!(matches!(missing, JobError::NoBinary { .. }), "{missing}");
    spec.binary = Some("echo".into());
    let other = Job::start(&spec).unwrap_err();
    assert!(matches!(other, JobError::OtherProtocol { version: None, .. }), "{other}");
    assert!(other.to_string().contains("JobSpec::binary"));
}
