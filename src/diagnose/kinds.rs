//! What each kind of fault means, and its fix.

use crate::event::FaultKind;

pub(crate) struct KindDescription {
    pub kind: FaultKind,
    /// What the culprit did, as the words that follow "rank 3" in a sentence.
    pub what_happened: &'static str,
    pub meaning: &'static str,
    pub cure: &'static str,
}

impl FaultKind {
    pub(crate) fn description(self) -> &'static KindDescription {
        let described = KINDS.iter().find(|description| description.kind == self);
        described.unwrap_or(&KINDS[KINDS.len() - 1])
    }
}

const FIND_THE_PEER: &str = "run `ranktable diagnose` on the logs of all servers together";

pub(crate) const KINDS: &[KindDescription] = &[
    KindDescription {
        kind: FaultKind::OutOfMemory,
        what_happened: "ran out of device memory",
        meaning: "The model or the batch is too large, or another process uses the memory.",
        cure: "make the batch smaller, or recompute activations; `npu-smi info` shows whether \
               another process uses the device's memory",
    },
    KindDescription {
        kind: FaultKind::AicoreError,
        what_happened: "had a kernel fault on the device",
        meaning: "An operator got bad input, such as an index out of range, or the device is faulty.",
        cure: "run again with ASCEND_LAUNCH_BLOCKING=1 to see the operator; if the fault is \
               always on the same device, replace that device",
    },
    KindDescription {
        kind: FaultKind::DeviceLost,
        what_happened: "lost its device",
        meaning: "The device has stopped answering its driver, or its memory is faulty.",
        cure: "run `npu-smi info` on that server; reset the device, or remove the device from the \
               table with `ranktable convert --drop`",
    },
    KindDescription {
        kind: FaultKind::DeviceUnavailable,
        what_happened: "could not open its device",
        meaning: "The process cannot see a device with that id, or has no permission to use the \
                  device.",
        cure: "check ASCEND_RT_VISIBLE_DEVICES and the container's devices; `ranktable doctor` \
               lists the devices that can be opened",
    },
    KindDescription {
        kind: FaultKind::DeviceBusy,
        what_happened: "found its device in use",
        meaning: "A leftover process of an earlier job still uses the device.",
        cure: "find that process with `ranktable doctor` or `npu-smi info`, stop the process, and \
               wait ten seconds",
    },
    KindDescription {
        kind: FaultKind::PortInUse,
        what_happened: "found a port in use",
        meaning: "Another process listens on a port that the job needs, on the host or the device.",
        cure: "stop the process that uses the port (`ranktable doctor` shows it), or set \
               --master-port, HCCL_IF_BASE_PORT or HCCL_NPU_SOCKET_PORT_RANGE",
    },
    KindDescription {
        kind: FaultKind::RankTable,
        what_happened: "had its rank table rejected",
        meaning: "The table breaks one of HCCL's rules, or does not fit the machine.",
        cure: "run `ranktable validate --chip CHIP` on the table to see the line with the mistake",
    },
    KindDescription {
        kind: FaultKind::TableMismatch,
        what_happened: "had a different rank table from the other ranks",
        meaning: "The servers' copies of the table have different checksums.",
        cure: "copy one table to all servers; `ranktable diff` shows how the copies differ",
    },
    KindDescription {
        kind: FaultKind::ParameterMismatch,
        what_happened: "made a different collective call from the other ranks",
        meaning: "Ranks disagree on an operator, a count, a data type or a setting. Or a rank \
                  left early: the rank exited with code 0 while other ranks still waited for it.",
        cure: "give all ranks the same code, shapes and HCCL_* settings; \
               HCCL_ENTRY_LOG_ENABLE=1 logs every call",
    },
    KindDescription {
        kind: FaultKind::VersionMismatch,
        what_happened: "has software versions that do not match",
        meaning: "CANN differs between servers, or does not match the driver or the framework.",
        cure: "install matching versions on all servers; `ranktable doctor --ssh` compares the \
               versions",
    },
    KindDescription {
        kind: FaultKind::TlsMismatch,
        what_happened: "has a different TLS switch from the other ranks",
        meaning: "Devices whose TLS switches differ cannot connect.",
        cure: "set the same value on all devices with `hccn_tool -i N -tls -s enable 0`; \
               `ranktable doctor --ssh` compares the values",
    },
    KindDescription {
        kind: FaultKind::BadEnvironment,
        what_happened: "has a faulty environment",
        meaning: "A variable has a value that HCCL rejects, or CANN's libraries are not found.",
        cure: "correct the variable that the log shows, or pass CANN's set_env.sh to --source",
    },
    KindDescription {
        kind: FaultKind::LinkError,
        what_happened: "lost a link between devices",
        meaning: "A network port is down or drops packets, while the processes at both ends still \
                  run.",
        cure: "run `ranktable doctor --ping` on those servers, and check the cable and the switch",
    },
    KindDescription {
        kind: FaultKind::PythonException,
        what_happened: "raised an exception",
        meaning: "The program ended with a traceback that shows no known CANN fault.",
        cure: "read the first exception of the chain; the fault may be in the code, the data or the \
               machine",
    },
    KindDescription {
        kind: FaultKind::UnknownError,
        what_happened: "ended with an error of an unknown kind",
        meaning: "The log ends with a clear error, such as one of CANN's codes, with no traceback.",
        cure: "read the lines that are quoted; CANN's log of that process may say more",
    },
    KindDescription {
        kind: FaultKind::Killed,
        what_happened: "was killed",
        meaning: "The process or its worker ended without writing an error. It got SIGKILL, or \
                  its server went down.",
        cure: "`dmesg` on that server shows whether the kernel ran out of memory; if not, find \
               out who sent the signal",
    },
    KindDescription {
        kind: FaultKind::Crashed,
        what_happened: "crashed in native code",
        meaning: "The process or its worker ended by SIGSEGV, SIGABRT, SIGBUS, SIGILL or SIGFPE.",
        cure: "run the job with PYTHONFAULTHANDLER=1 to see the Python line; a crash inside CANN \
               or torch_npu often means that their versions do not match",
    },
    KindDescription {
        kind: FaultKind::Hang,
        what_happened: "hung",
        meaning: "The process was still running, but did not reach the collective in which the \
                  other ranks waited.",
        cure: "run `ranktable stacks` while the job runs to see where each rank is, or launch \
               with --hang-timeout, which saves the stacks",
    },
    KindDescription {
        kind: FaultKind::NeverStarted,
        what_happened: "never joined the job",
        meaning: "The process was never started, or it ended or stalled before HCCL's set-up.",
        cure: "read the launcher's output on that server; `ranktable launch --ssh` starts either \
               all servers or no server",
    },
    KindDescription {
        kind: FaultKind::ConnectTimeout,
        what_happened: "could not connect to another rank",
        meaning: "The other rank has failed or never started, or the network path to that rank is \
                  blocked.",
        cure: FIND_THE_PEER,
    },
    KindDescription {
        kind: FaultKind::WaitTimeout,
        what_happened: "timed out in a collective",
        meaning: "Another rank died or hung earlier. This rank is only a victim.",
        cure: FIND_THE_PEER,
    },
    KindDescription {
        kind: FaultKind::PeerLost,
        what_happened: "ended because another process had ended",
        meaning: "The process lost its connection to another process, or its launcher stopped it.",
        cure: FIND_THE_PEER,
    },
    KindDescription {
        kind: FaultKind::Stopped,
        what_happened: "was ended on request",
        meaning: "A person, a scheduler or a time limit ended the job. Later errors are only \
                  results of the stop.",
        cure: "if nobody meant to stop the job, find out who sent the signal; a closed terminal \
               sends SIGHUP",
    },
    KindDescription {
        kind: FaultKind::None,
        what_happened: "did not fail",
        meaning: "The logs show no failure.",
        cure: "if the job did fail, add the logs of its other servers and of its launcher",
    },
    KindDescription {
        kind: FaultKind::Undecided,
        what_happened: "failed for a reason that the logs do not show",
        meaning: "The job failed, but the logs do not show a culprit.",
        cure: "add the output and CANN's logs (~/ascend/log) of every server; for the next run \
               set HCCL_ENTRY_LOG_ENABLE=1, which logs every collective",
    },
];
