//! A program that does what the commands do. Like `released`, it must go on compiling unchanged.

use std::error::Error;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;

use ranktable::*;

use crate::doctor::installed;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{BINARY, Sandbox, output};

const INSIDE: &str = "RANKTABLE_TEST_IS_INSIDE";

/// The library reads the process's own variables and folder, so the test runs again in the sandbox's.
fn within(sandbox: impl FnOnce() -> Sandbox, test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let (sandbox, name) = (sandbox(), std::thread::current().name().unwrap().to_owned());
    let mut again = sandbox.program(std::env::current_exe().unwrap());
    again.env(INSIDE, "1").args(["--exact", &name]);
    sandbox.ran(&name, output(&mut again)).ok().says("1 passed");
    sandbox.wait_for_no_survivors();
}

fn machine() -> Machine {
    let mut machine = Machine::default();
    machine.root = "../host".into();
    machine
}

#[test]
fn tables_are_read_joined_cut_and_saved() {
    let of = |rows: &str| {
        from_inventory(format!("server,device,device_ip,rack\n{rows}").into(), Target::default())
    };
    let NewTable { table: first, notes, warnings, .. } = of("a,0,10.1.0.1\n#a,1,10.1.0.2").unwrap();
    assert!(notes[0].contains("rack") && warnings[0].contains("row 3"));
    let second = of("b,0,10.1.0.3").unwrap().table;
    let twice = merge(vec![first.clone(), second.clone(), first.clone()], Target::default());
    assert!(matches!(twice, Err(TransformError::Clash { key: "server_id", tables: [0, 2], .. })));

    let whole = merge(vec![first, second], Target::default()).unwrap();
    assert_eq!(hostfile(&whole.table, Mpi::Mpich).unwrap(), "a:1\nb:1\n");
    assert_eq!(sketch(&whole.document, &ValidateOptions::default()).1[1].devices[0].rank, Some(1));
    let unknown = cut(whole.table.clone(), &["c"], &[]);
    assert!(matches!(unknown, Err(TransformError::NoServer { known, .. }) if known == ["a", "b"]));
    assert!(matches!(extract(&whole.document, None), Err(TransformError::NoPart { .. })));

    let mut target = Target::default();
    target.form = Some(Form::V1_2);
    let part = convert(cut(whole.table, &[], &["a"]).unwrap(), target).unwrap();
    assert!(part.report.is_valid() && lost_keys(&[&whole.document], &part.document)[0].is_empty());
    let sandbox = Sandbox::new();
    part.save(&sandbox.path("rank_table.json")).unwrap();
    sandbox.run("validate").ok().says("version 1.2 table, 1 server");
    assert_eq!(explain("ei0006").unwrap().kind, "code");
}

#[test]
fn machines_are_discovered_and_examined() {
    within(
        || with_ssh(installed(Sandbox::new().with_npus(0..2))),
        || {
            let mut wanted = DiscoverOptions::default();
            (wanted.machine, wanted.host_ip) = (machine(), "10.0.0.1".parse().ok());
            assert_eq!(discover(&wanted).unwrap().table.rank_count(), 2);
            wanted.hosts = expand_hosts("10.0.0.1-2").unwrap();
            discover(&wanted).unwrap().save("t.json".as_ref()).unwrap();
            wanted.ssh.remote = "no-such-program".to_owned();
            let Err(DiscoverError::Unanswered { failures, .. }) = discover(&wanted) else {
                panic!()
            };
            assert!(failures[1].host == "10.0.0.2" && failures[1].source().is_some());

            let mut options = DoctorOptions::default();
            (options.table, options.all_servers) = (Some("t.json".into()), true);
            assert!(doctor(&options).unwrap().is_healthy());
            std::fs::remove_file("../host/dev/davinci1").unwrap();
            let checkup: Checkup = doctor(&options).unwrap();
            let failed =
                checkup.findings.iter().find(|entry| entry.finding.status == CheckStatus::Failed);
            assert_eq!(failed.unwrap().finding.device_ids, [PhysicalDeviceId(1)]);
            options.table = Some("none.json".into());
            assert!(doctor(&options).unwrap_err().source().is_some());
        },
    );
}

fn two_ranks(script: &str) -> JobSpec {
    let mut spec = JobSpec::default();
    spec.command = ["sh", "-c", script].map(Into::into).into();
    (spec.devices, spec.binary) = (NonZeroUsize::new(2), Some(BINARY.into()));
    spec.host_root = Some(machine().root);
    spec
}

#[test]
fn a_detached_job_is_looked_after() {
    within(Sandbox::new, || {
        let script = "echo up; until [ -e fail$RANK_ID ]; do sleep 0.05; done; echo NPU out of memory.; exit 3";
        let (spec, jobs) = (two_ranks(script), Jobs::here());
        assert_eq!(plan_job(&spec).unwrap()[0].processes.len(), 2);
        let run = Job::detach(&spec).unwrap();
        let [JobStatus { state: JobState::Running, job_id, .. }] = &jobs.list().unwrap()[..] else {
            panic!()
        };
        assert!(!jobs.stacks(job_id).unwrap().groups.is_empty());
        std::fs::write("fail1", "").unwrap();
        assert_eq!(jobs.wait(&run).unwrap()[0].exit_status, Some(3));
        assert_eq!(jobs.diagnose(&run).unwrap().ranks, [RankId(1)]);
        let mut names = Vec::new();
        let note = |name: &str, _: &[u8]| {
            names.push(name.to_owned());
            ControlFlow::Continue(())
        };
        jobs.logs(&run, false, note).unwrap();
        assert!(names.contains(&"rank 1".to_owned()));
        let copies = jobs.collect_logs(&run, "copies".as_ref()).unwrap();
        assert_eq!(jobs.diagnose_logs(&copies).unwrap().kind, FaultKind::OutOfMemory);

        let next = Job::detach(&two_ranks("sleep 100")).unwrap();
        assert_eq!(jobs.stop(&next).unwrap()[0].state, JobState::Stopped);
        assert!(matches!(jobs.wait("other"), Err(JobsError::Unknown { .. })));
        let mut ssh = Ssh::default();
        ssh.command = vec!["false".to_owned()];
        let far = Jobs::on(&expand_hosts("a,b").unwrap(), ssh).list();
        assert!(matches!(far, Err(JobsError::Incomplete { others, .. }) if others.len() == 1));
    });
}

#[test]
fn a_program_is_its_own_binary_and_remote_command() {
    let example = Path::new(BINARY).with_file_name("examples/own_agent");
    assert!(example.exists(), "run `cargo build --examples` first, or the whole `cargo test`");
    let sandbox = with_ssh(cluster());
    let mut command = sandbox.program(&example);
    command.args(["sh", "-c", "cat /proc/$PPID/comm >supervisor_$RANK_ID"]);
    sandbox.ran("own_agent", output(&mut command)).ok();
    for rank in 0..4 {
        assert_eq!(sandbox.read(&format!("supervisor_{rank}")), "own_agent\n");
    }
    sandbox.wait_for_no_survivors();
}

#[test]
fn a_program_becomes_a_rank() {
    within(Sandbox::new, || {
        let Err(refusal) = exec_rank(&two_ranks("true"), Some(RankId(2)));
        assert_eq!(refusal.exit_status, 125);
        // Only the rank is left to say what `within` looks for.
        let Err(refusal) = exec_rank(&two_ranks("echo $RANK_ID passed"), Some(RankId(1)));
        panic!("{refusal}");
    });
}
