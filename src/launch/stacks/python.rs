//! The frames of a Python process's main thread, read without pausing it.

use crate::event::Frame;

/// A read fails now and then, when the program changes its frames meanwhile.
#[cfg(feature = "stacks")]
const TRIES: usize = 4;
#[cfg(feature = "stacks")]
const MOST_FRAMES: usize = 100;
#[cfg(feature = "stacks")]
const PTRACE_SCOPE: &str = "/proc/sys/kernel/yama/ptrace_scope";

#[cfg(feature = "stacks")]
pub(super) fn frames(pid: u32) -> Result<Vec<Frame>, String> {
    use py_spy::config::LockingStrategy;
    use py_spy::{Config, PythonSpy};

    let blocking = LockingStrategy::NonBlocking;
    let config =
        Config { blocking, full_filenames: true, collect_thread_names: false, ..Config::default() };
    let read = || PythonSpy::new(pid as i32, &config)?.get_stack_traces();
    let mut outcome = read();
    for _ in 1..TRIES {
        outcome = outcome.or_else(|_| read());
    }
    let threads = outcome.map_err(|error| {
        let why = error.root_cause().to_string();
        if ["Permission denied", "not permitted"].iter().any(|words| why.contains(words)) {
            refusal(&std::fs::read_to_string(PTRACE_SCOPE).unwrap_or_default())
        } else {
            format!("py-spy cannot read the process: {why}")
        }
    })?;
    // Before Python 3.11 no thread has the kernel's id, and the main one is the last.
    let main = threads.iter().find(|thread| thread.os_thread_id == Some(pid.into()));
    let frames = main.or(threads.last()).into_iter().flat_map(|thread| &thread.frames);
    let frames = frames.take(MOST_FRAMES).map(|frame| Frame {
        function: frame.name.clone(),
        file: frame.filename.clone(),
        line: frame.line.max(0) as u32,
    });
    let frames: Vec<Frame> = frames.collect();
    if frames.is_empty() {
        return Err("the process is not running Python code at the moment".to_owned());
    }
    Ok(frames)
}

/// Why the kernel refuses a read. From scope 2 on, Yama refuses an ancestor too.
#[cfg(feature = "stacks")]
fn refusal(ptrace_scope: &str) -> String {
    let why = match ptrace_scope.trim() {
        "2" => ": kernel.yama.ptrace_scope is 2; set it to 1, or launch with CAP_SYS_PTRACE",
        "3" => ": kernel.yama.ptrace_scope is 3; set it to 1, which takes effect after a reboot",
        _ => ", for example because the process has changed its user",
    };
    format!("the kernel does not let the launcher read the process{why}")
}

#[cfg(not(feature = "stacks"))]
pub(super) fn frames(_: u32) -> Result<Vec<Frame>, String> {
    Err("this ranktable was built without its `stacks` feature".to_owned())
}

#[cfg(all(test, feature = "stacks"))]
mod tests {
    use super::refusal;

    #[test]
    fn a_refusal_names_yama_only_where_yama_refuses_an_ancestor() {
        for (scope, words) in [("", "user"), ("1\n", "user"), ("2\n", "is 2"), ("3\n", "is 3")] {
            assert!(refusal(scope).contains(words), "{scope}");
        }
    }
}
