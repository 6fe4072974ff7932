//! What can be said of an error that no signature knows, by its code's family, its exception's class
//! or its signal.

pub(super) struct Advice {
    /// The beginnings of the names that it is for.
    names: &'static [&'static str],
    /// What the name says about the error.
    pub meaning: Option<&'static str>,
    pub fix: Option<&'static str>,
}

const IN_CANNS_LOG: &str = "read CANN's log of that process, in ~/ascend/log/debug/plog";

const fn family(
    names: &'static [&'static str],
    meaning: &'static str,
    fix: &'static str,
) -> Advice {
    Advice { names, meaning: Some(meaning), fix: Some(fix) }
}

const fn fix(names: &'static [&'static str], fix: &'static str) -> Advice {
    Advice { names, meaning: None, fix: Some(fix) }
}

/// The first entry that fits counts.
const ADVICE: &[Advice] = &[
    family(
        &["EZ1001", "161"],
        "an operator has rejected its arguments",
        "check the shapes and data types that the operator gets; ASCEND_LAUNCH_BLOCKING=1 shows the call",
    ),
    family(&["EZ", "561", "361"], "the error comes from an operator", IN_CANNS_LOG),
    family(
        &["EI", "EJ"],
        "the error comes from HCCL, often because another rank has failed",
        "run `ranktable diagnose` on the logs of all servers together",
    ),
    family(&["EL"], "the error comes from the driver", "check that server with `ranktable doctor`"),
    family(&["E3"], "the error comes from the device's AI CPU", IN_CANNS_LOG),
    family(&["E1", "E2"], "CANN could not build or run a graph", IN_CANNS_LOG),
    family(
        &["E4", "E5", "E6", "E7", "E8", "E9", "EB"],
        "CANN could not compile an operator",
        IN_CANNS_LOG,
    ),
    family(&["207", "307"], "the device lacks a resource or a feature", IN_CANNS_LOG),
    family(&["100", "107"], "the runtime has rejected a call", IN_CANNS_LOG),
    family(
        &["EE", "EH", "500", "507"],
        "the error comes from CANN's runtime or the device",
        IN_CANNS_LOG,
    ),
    fix(
        &["ModuleNotFoundError", "ImportError"],
        "check which Python the job runs in, and which packages and versions it has",
    ),
    fix(
        &["FileNotFoundError", "PermissionError"],
        "check that path on that server, as the user who runs the job",
    ),
    fix(
        &["MemoryError"],
        "the server has no free host memory; check with `free -g` on that server",
    ),
    fix(
        &["SIGBUS"],
        "SIGBUS most often means that /dev/shm is full; give the container more shared memory, \
         for example with --shm-size",
    ),
];

impl Advice {
    pub fn of(name: &str) -> Option<&'static Self> {
        ADVICE.iter().find(|advice| advice.names.iter().any(|start| name.starts_with(start)))
    }
}
