//! What the hidden `ranktable agent` does. Its first request says what it is to be.
//!
//! | Request | The agent | Started by |
//! |---|---|---|
//! | A question | answers, and ends | ssh |
//! | `Join` | relays between a coordinator and this server's supervisor | ssh |
//! | `Supervise` | becomes this server's front | such a relay |
//! | `Run` | runs a whole job | [`Job::start`](crate::Job::start) |

mod answers;
mod cached_copies;
mod hosted;
mod input_feeder;
mod relay;
mod reply_writer;
mod server_front;
mod server_loop;

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use self::reply_writer::ReplyWriter;
use crate::event::Refusal;
use crate::host::Machine;
use crate::launch::StartError;
use crate::remote::{Build, Reply, Request, note_program_is_agent};
use crate::spec::ProcessEnv;
use crate::sys::{Lines, clock};

/// Runs the agent, as `ranktable agent` does. The agent uses standard input and output, and this
/// function returns when the agent ends.
///
/// With this function, your program can run jobs where ranktable is not installed. Call it at the
/// start of `main` if the first argument is `agent`. The process must have only one thread at that
/// time. The program can then be a job's [`binary`](crate::JobSpec::binary) or its remote command.
/// As the binary, the program is sent to each server that does not have this build. See
/// `examples/own_agent.rs`.
#[expect(clippy::disallowed_methods, reason = "it is the link, which no person reads")]
pub fn serve_as_agent(machine: Machine) -> io::Result<()> {
    note_program_is_agent();
    let _claim = cached_copies::claim_own_and_remove_unused();
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    serve(input, io::stdout(), &ProcessEnv::of_process(machine));
    Ok(())
}

fn serve(input: OwnedFd, output: impl Write + Send + 'static, process_env: &ProcessEnv) {
    let mut requests = Lines::new(input);
    let replies = ReplyWriter::new(output);
    replies.send(&Reply::Hello(Build::own()));
    let served: io::Result<()> = loop {
        match requests.wait(None) {
            None => return,
            Some(Ok(Request::Ping(asked))) => {
                replies.send(&Reply::Pong { asked, at: clock::now(), quiet_for: None })
            }
            Some(Ok(Request::Join(join))) => {
                break relay::run(join, requests, &replies, process_env);
            }
            Some(Ok(Request::Supervise(preparation))) => {
                break server_front::run(*preparation, requests, process_env);
            }
            Some(Ok(Request::Run(spec))) => {
                break hosted::run(*spec, &requests, &replies, process_env);
            }
            Some(Ok(Request::Ask(question))) => {
                return answers::answer(*question, requests, &replies, process_env);
            }
            Some(_) => return replies.send(&Reply::unexpected_request()),
        }
    };
    if let Err(error) = served {
        replies.send(&Reply::Refused(Refusal::from(&StartError::from(error))));
    }
}
