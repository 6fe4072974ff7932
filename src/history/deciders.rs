//! Ends the services of a job that has lost its coordinator, once the roles that end it are over.

use std::ops::ControlFlow;
use std::time::Duration;

use super::parts::ask_hosts;
use super::{Fault, Listener};
use crate::event::{InstanceState, JobCause, Member, Recap};
use crate::remote::{AwaitDeciders, FinishPart, Inquiry, Response, ServerSlot, Ssh};
use crate::store::{JobState, Listing, Part, Run, Store};

const TICK: Duration = Duration::from_millis(500);

fn is_decider(member: &Member) -> bool {
    member.rank.is_some() && !member.is_service
}

/// Waits until this server's ranks of the roles that end the job are over, and says how they ended.
pub(crate) fn await_deciders_as_server(
    store: &Store,
    question: &AwaitDeciders,
    on_tick: &mut dyn FnMut() -> ControlFlow<()>,
) -> JobCause {
    while let Some(run) = store.runs_of(&question.run, question.server).pop() {
        let is_running = run.is_running();
        let recap = run.summary().recap;
        if let Some(cause) = end_of_deciders(&recap, question.server) {
            return cause;
        }
        if let Some((_, outcome)) = recap.finished {
            return outcome.cause;
        }
        if !is_running || on_tick().is_break() {
            break;
        }
        std::thread::sleep(TICK);
    }
    JobCause::CoordinatorLost
}

/// `None` while a rank runs or will be restarted, and while the server stops for a cause of its own.
fn end_of_deciders(recap: &Recap, server: usize) -> Option<JobCause> {
    if recap.cause.is_some() {
        return None;
    }
    let mut cause = JobCause::Succeeded;
    let members = recap.rosters.get(&server)?.processes.iter().enumerate();
    for (position, member) in members.filter(|(_, member)| is_decider(member)) {
        let status = member.instance.as_ref().and_then(|name| recap.instances.get(name));
        if let Some(status) = status {
            if status.state != InstanceState::Succeeded {
                return None;
            }
        } else if recap.processes.get(&(server, position))?.exit_status? != 0 {
            // Only a coordinator could restart this instance.
            cause = JobCause::CoordinatorLost;
        }
    }
    Some(cause)
}

/// Does what the coordinator would have done. Returns early if a new coordinator takes over, and
/// breaks if a server does not answer, since the services may then run for ever.
pub(super) fn end_services(
    run: &mut Run,
    listing: &Listing,
    listener: &mut dyn Listener,
) -> ControlFlow<()> {
    let Part::Whole(cluster) = &listing.part else { return ControlFlow::Continue(()) };
    let recap = run.summary().recap;
    let has_deciders =
        |index| recap.rosters.get(index).is_some_and(|own| own.processes.iter().any(is_decider));
    let deciding: Vec<_> = listing.servers.iter().filter(|own| has_deciders(&own.index)).collect();
    let has_services = recap.members().any(|member| member.is_service);
    if listing.record.state != JobState::Lost || deciding.is_empty() || !has_services {
        return ControlFlow::Continue(());
    }
    let ssh = Ssh::of(cluster);
    let question = |server| AwaitDeciders { run: listing.run.clone(), server };
    let questions = deciding.iter().map(|own| (own.host.as_str(), question(own.index)));
    let mut inquiry = Inquiry::new(&ssh, questions);
    let mut cause = JobCause::Succeeded;
    while !inquiry.is_over() && cause == JobCause::Succeeded {
        let response = inquiry.next();
        run.refresh();
        if run.record.state != JobState::Lost || run.record.pid != listing.record.pid {
            return ControlFlow::Continue(());
        }
        match response {
            Some((_, Response::Answer(Ok(own)))) => cause = own,
            Some((index, Response::Answer(Err(error)))) => {
                listener.fault(Fault::Server { host: deciding[index].host.clone(), error });
                return ControlFlow::Break(());
            }
            _ => {}
        }
    }
    let orders = listing.servers.iter().map(|own| {
        let former = listing.former_servers.iter().filter(|old| old.server == own.index);
        let predecessors = former.count() as u32;
        let slot = ServerSlot { run: listing.run.clone(), server: own.index, predecessors };
        (own.host.as_str(), FinishPart { slot, cause: cause.clone() })
    });
    if ask_hosts(&ssh, orders, listener).len() < listing.servers.len() {
        return ControlFlow::Break(());
    }
    ControlFlow::Continue(())
}
