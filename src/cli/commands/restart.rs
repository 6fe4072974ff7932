//! `ranktable restart`

use std::time::{Duration, Instant};

use clap::CommandFactory;
use serde_json::json;

use crate::cli::command_traits::FAILED;
use crate::cli::context::Context;
use crate::cli::flags::{Format, Seconds};
use crate::cli::help::Help;
use crate::cli::job::reread::read_role;
use crate::cli::runs::Reporter;
use crate::cli::{Cli, CliError, Status, output};
use crate::event::{InstanceState, InstanceStatus, Refusal};
use crate::history::Jobs;
use crate::job::run::{RestartReply, RestartRequest, connect_for_restart};
use crate::plan::Revision;
use crate::store::{JobState, Listing, Part};
use crate::sys::Channel;
use crate::table::RoleInstance;
use crate::text::{list, printable, quoted, span};

pub(in crate::cli) const HELP: Help = Help {
    description: "This command is for a job whose job file has roles, such as a model service. \
                  It reads the job file again, so the restarted instances get the new command, \
                  variables and health checks.",
    details: &[
        "Run the command on the launching machine. The instances restart one at a time, and each \
         instance must be healthy before the next instance stops. These restarts do not count \
         against the role's max-restarts.",
    ],
    common_flags: "role timeout format",
    examples: "\
# After a change to the job file, restart each instance of the role `model`
ranktable restart --role model
# Restart only instance 1. This also starts an instance that is down
ranktable restart --role model.1
# Choose the job, if several jobs are running
ranktable restart 10087 --role model",
    exit_codes: "\
0  Each restarted instance is healthy
1  An instance did not become healthy
2  The restart was refused",
    manual: "serving.md",
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// An instance with no health check counts as healthy once it has run for this long.
const UNCHECKED_WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The job id [default: the only running job]
    job_id: Option<String>,
    /// The role to restart, or with .N only instance N of the role
    #[arg(long, value_name = "NAME[.N]")]
    role: String,
    /// How long each instance may take to become healthy
    #[arg(long, value_name = "SECONDS", default_value = "1h")]
    timeout: Seconds,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

/// The connection to the job's coordinator.
struct Session {
    channel: Channel,
    job: String,
}

/// What has become of a restarted instance.
struct Outcome {
    status: InstanceStatus,
    /// Why the instance does not count as healthy.
    problem: Option<String>,
}

pub(super) fn run(args: &Args, context: &Context) -> Status {
    let mut reporter = Reporter::new();
    let entries = Jobs::in_store(context.process_env.store()).entries(&mut reporter);
    let run = reporter.choose_run(entries, args.job_id.as_deref())?;
    let mut session = Session::open(&run[0].listing).map_err(refused)?;
    let revision = session.checked_revision(&args.role).map_err(refused)?;
    if revision.role.health.is_empty() && revision.instances.len() > 1 {
        output::warning(format_args!(
            "role {} has no `health`, so ranktable waits only {} for each instance before it stops the next instance",
            revision.role.name,
            span(UNCHECKED_WAIT)
        ));
    }
    let mut restarted = Vec::new();
    let mut waiting = &revision.instances[..];
    let mut status = 0;
    while let ([instance, rest @ ..], 0) = (waiting, status) {
        waiting = rest;
        let own = Revision { role: revision.role.clone(), instances: vec![instance.clone()] };
        session.ask(&RestartRequest::Restart(Box::new(own))).map_err(refused)?;
        output::note(format_args!("restarting {instance}"));
        let outcome = session.follow(instance, args.timeout.0);
        restarted.push(json!({
            "role": instance.role,
            "instance": instance.instance,
            "state": outcome.status.state,
            "problem": outcome.problem,
        }));
        if let Some(problem) = outcome.problem {
            output::error(format_args!(
                "{}; see `ranktable logs {} --role {instance}`",
                printable(&problem),
                session.job
            ));
            status = 1;
        } else if args.format == Format::Text {
            output::print(format!("{instance} is {}\n", outcome.status.state))?;
        }
    }
    if !waiting.is_empty() {
        output::note(format_args!("not restarted: {}", list(waiting, 8)));
    }
    if args.format == Format::Json {
        output::print_json(&json!({"restarted": restarted, "not_restarted": waiting}))?;
    }
    Ok(status)
}

/// A server's 126 or 127 would be taken for this command's own.
fn refused(refusal: Refusal) -> CliError {
    CliError::of_job(Refusal { exit_status: FAILED, ..refusal })
}

impl Session {
    fn open(listing: &Listing) -> Result<Self, Refusal> {
        let record = &listing.record;
        let job = printable(&record.job_id).into_owned();
        let refuse = |problem: &str, cure: &str| {
            Err(Refusal::new(format!("job {job} {problem}")).with_cure(cure))
        };
        if listing.is_resumable {
            return refuse("has no coordinator", &format!("run `ranktable resume {job}` first"));
        }
        if record.state != JobState::Running {
            return refuse("is not running", "launch it again");
        }
        if listing.part == Part::Server {
            return refuse("was launched from another machine", "run this command there");
        }
        if record.processes.iter().all(|process| process.instance.is_none()) {
            return refuse("has no roles", "stop it, and launch it again");
        }
        match connect_for_restart(record) {
            Some(channel) => Ok(Self { channel, job }),
            None => refuse(
                "has a launcher that cannot be asked: an older ranktable, or one in another container",
                "run this command with the same ranktable and in the same container as the launcher, or stop the job and launch it again",
            ),
        }
    }

    fn ask(&mut self, request: &RestartRequest) -> Result<RestartReply, Refusal> {
        self.channel.send(request);
        self.channel.deliver(ANSWER_TIMEOUT);
        loop {
            match self.channel.lines.wait(Some(ANSWER_TIMEOUT)) {
                Some(Ok(RestartReply::Changed(_))) => {}
                Some(Ok(RestartReply::Refused(refusal))) => return Err(refusal),
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(_)) | None => return Err(self.no_answer()),
            }
        }
    }

    fn no_answer(&self) -> Refusal {
        Refusal::new(format!("the launcher of job {} does not answer", self.job))
            .with_cure(format!("see `ranktable status {}`", self.job))
    }

    /// The role as the job file has it now, once the servers have found that it could start.
    fn checked_revision(&mut self, wanted: &str) -> Result<Revision, Refusal> {
        let RestartReply::Described { job_file, instances } =
            self.ask(&RestartRequest::Describe)?
        else {
            return Err(self.no_answer());
        };
        let mut chosen: Vec<_> = instances.iter().filter(|(own, _)| own.is_named(wanted)).collect();
        // Working instances restart last, so that the role keeps serving where that is possible.
        chosen.sort_by_key(|(_, status)| {
            matches!(status.state, InstanceState::Healthy | InstanceState::Running)
        });
        let Some((first, _)) = chosen.first() else {
            let known = list(instances.iter().map(|(name, _)| name), 16);
            let problem = format!("job {} has no role or instance {}", self.job, quoted(wanted));
            return Err(Refusal::new(problem).with_cure(format!("it has {known}")));
        };
        let role = read_role(&Cli::command(), &job_file, &first.role)?;
        let instances = chosen.into_iter().map(|(name, _)| name.clone()).collect();
        let revision = Revision { role, instances };
        self.ask(&RestartRequest::Check(Box::new(revision.clone())))?;
        Ok(revision)
    }

    /// Waits until the instance's new run is healthy, or until that is not to be expected.
    fn follow(&mut self, instance: &RoleInstance, timeout: Duration) -> Outcome {
        let began = Instant::now();
        let mut status = InstanceStatus::default();
        // Any state that comes before this is a state of the old run.
        let mut has_stopped = false;
        let problem = loop {
            let rest = timeout.saturating_sub(began.elapsed());
            let is_running = has_stopped && status.state == InstanceState::Running;
            let patience = match (has_stopped, is_running) {
                (false, _) => ANSWER_TIMEOUT,
                (true, true) => UNCHECKED_WAIT,
                (true, false) => rest,
            };
            match self.channel.lines.wait(Some(patience)) {
                Some(Ok(RestartReply::Changed(new))) => status = new,
                Some(Ok(RestartReply::Refused(refusal))) => break Some(refusal.message),
                Some(_) => continue,
                None if self.channel.lines.is_closed() => {
                    break Some(format!("the job's launcher ended before {instance} was healthy"));
                }
                None if is_running => break None,
                None if !has_stopped => {
                    break Some(format!("the server of {instance} does not answer"));
                }
                None => {
                    let state = status.state;
                    break Some(format!(
                        "{instance} is not healthy after {}: it is {state}",
                        span(timeout)
                    ));
                }
            }
            has_stopped |= status.state == InstanceState::Restarting && status.cause.is_none();
            match (status.state, &status.cause) {
                (InstanceState::Healthy | InstanceState::Succeeded, _) if has_stopped => {
                    break None;
                }
                (InstanceState::Down | InstanceState::Failed, Some(cause)) if has_stopped => {
                    break Some(format!("{instance} has no restart left: {cause}"));
                }
                (InstanceState::Restarting, Some(cause)) if has_stopped => {
                    output::warning(printable(&format!("{cause}; {instance} starts again")));
                }
                _ => {}
            }
        };
        Outcome { status, problem }
    }
}
