//! The signatures of victims, and the codes that do not name a fault.

use super::{DEFAULTS, Signature};
use crate::event::FaultKind::{ConnectTimeout, PeerLost, WaitTimeout};
use crate::event::Specificity;

pub(super) const VICTIMS: &[Signature] = &[
    Signature {
        name: "EI0006",
        meaning: "Getting a socket timed out.",
        why: Some(
            "A device_ip is wrong, or a link is down, or the TLS switches differ, or a rank never \
             started.",
        ),
        cure: Some(
            "run `ranktable doctor --ping` on each server, and check that every rank has a log",
        ),
        example: "EI0006: Getting socket times out.",
        ..Signature::of(ConnectTimeout)
    },
    Signature {
        name: "EI0015",
        meaning: "Cluster detection failed.",
        why: Some(
            "In a job with no table, a rank cannot reach the root rank. Often the rank uses the \
             wrong network interface.",
        ),
        cure: Some("set the interface, for example with `-e HCCL_SOCKET_IFNAME=@HOST_IFNAME@`"),
        example: "EI0015: Failed to collect cluster information of the communicator",
        ..Signature::of(ConnectTimeout)
    },
    Signature {
        name: "link-timeout",
        phrases: &[
            "wait socket establish timeout",
            "LINK_ERROR_INFO",
            "the connection failure between",
            "get socket timeout",
            "Failed to connect agent",
            "fails to connect to dstRank",
        ],
        meaning: "HCCL could not make a link in time.",
        example: "wait socket establish timeout, role[1] rank[1] timeout[120 s]",
        ..Signature::of(ConnectTimeout)
    },
    Signature {
        name: "meeting-timeout",
        phrases: &[
            "waiting for clients",
            "client socket has timed out",
            "RendezvousTimeoutError",
            "RendezvousConnectionError",
            "DistStoreError: wait timeout",
            "DistStoreError: Socket Timeout",
            "got error: Socket Timeout",
            "got error: wait timeout",
            "Timed out initializing process group",
            "connectFullMesh failed",
            "Topology build timed out",
        ],
        unless: &["retry"],
        meaning: "Not all ranks connected to the master address and port.",
        cure: Some(
            "check that every rank has started, and that all servers can reach --master-addr; \
             `ranktable doctor --ping` tests the connection",
        ),
        example: "DistStoreError: Timed out after 1801 seconds waiting for clients. 1/8 clients \
                  joined.",
        ..Signature::of(ConnectTimeout)
    },
    Signature {
        name: "EI0002",
        phrases: &["Notify register", "Notify wait execute failed"],
        meaning: "A wait inside a collective timed out.",
        example: "EI0002: The wait execution of the Notify register times out.",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "507048",
        phrases: &["fftsplus task timeout", "fftsplus timeout"],
        meaning: "An HCCL task has timed out.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507048",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "507046",
        phrases: &["stream sync timeout", "Stream synchronize timeout"],
        meaning: "A wait for a stream has timed out.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507046",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "107020",
        phrases: &["reason=[task timeout]", "reason=task timeout"],
        meaning: "A task has timed out.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 107020",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "task-timeout",
        phrases: &["Task run failed"],
        with: &["Notify Wait", "[Timeout]"],
        meaning: "HCCL reports the task that timed out.",
        example: "Task run failed, base information is taskType[Notify Wait]",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "watchdog-timeout",
        phrases: &[
            "Watchdog caught collective",
            "ms for recv operation to complete",
            "ms for send operation to complete",
            "RPC call to execute_model timed out",
            "Watchdog timeout",
        ],
        meaning: "A collective has reached the framework's own time limit.",
        example: "Watchdog caught collective operation timeout",
        ..Signature::of(WaitTimeout)
    },
    Signature {
        name: "EI0012",
        meaning: "A copy to another device failed.",
        example: "EI0012: SDMA memory copy task exception occurred. Remote rank: [3].",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "507057",
        meaning: "The runtime suspects a fault on another device.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507057",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "connection-closed",
        phrases: &[
            "Connection closed by peer",
            "failed to recv, got 0 bytes",
            "Failed to recv, got 0 bytes",
        ],
        meaning: "The other end has closed its connection.",
        example: "RuntimeError: Connection closed by peer [192.0.2.3]:8628",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "connection-reset",
        phrases: &["Connection reset by peer", "Broken pipe"],
        with: &["gloo", "c10d", "DistNetworkError", "TCPStore", "store->get"],
        meaning: "The framework's connection to another rank has broken.",
        example: "RuntimeError: [gloo/transport/tcp/pair.cc:545] Read error: Connection reset \
                  by peer",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "worker-failed",
        phrases: &[
            "WorkerProc initialization failed",
            "Engine core initialization failed",
            "Engine process failed to start",
            "EngineDeadError",
            "died unexpectedly, shutting down executor",
            "ActorDiedError",
            "RayActorError",
            "WorkerCrashedError",
        ],
        meaning: "An engine reports that one of its workers has failed.",
        example: "Exception: WorkerProc initialization failed due to an exception in a \
                  background process.",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "node-timeout",
        phrases: &[
            "is timed out. It may exit",
            "The state of the cluster is error",
            "Callback on exception is called",
            "has exited, summary process will exit",
        ],
        meaning: "MindSpore's cluster has lost a worker.",
        example: "The state of the cluster is error, total nodes num: 8",
        ..Signature::of(PeerLost)
    },
    Signature {
        name: "orphan",
        specificity: Specificity::ExitNoise,
        phrases: &["main process disappeared", "died unexpectedly, shutting down client"],
        meaning: "A helper process still ran after its rank had ended. Healthy jobs print this \
                  too.",
        example: "[ERROR] TBE Subprocess[task_distribute] raise error[], main process \
                  disappeared!",
        ..Signature::of(PeerLost)
    },
];

const VAGUE_DEFAULTS: Signature = Signature {
    why: Some("The cause is in the lines after this code, or in CANN's log of that process."),
    cure: Some("read the lines under TraceBack, or run `ranktable diagnose` on the logs"),
    ..DEFAULTS
};

pub(super) const VAGUE: &[Signature] = &[
    Signature {
        name: "EZ9999",
        meaning: "An operator reports an inner error.",
        example: "EZ9999: Inner Error!",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "EE9999",
        meaning: "The runtime reports an inner error.",
        example: "EE9999: Inner Error!",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "EH9999",
        meaning: "ACL reports an inner error.",
        example: "EH9999: Inner Error!",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "EI9999",
        meaning: "HCCL reports an inner error.",
        example: "EI9999: Inner Error!",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "EE1001",
        meaning: "The runtime rejects an argument.",
        example: "EE1001: The argument is invalid.",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "EL0003",
        meaning: "The driver rejects an argument.",
        example: "EL0003: The argument is invalid.",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "507011",
        meaning: "A model's execution has failed.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507011",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "ERR00100",
        meaning: "A call of ACL by torch_npu has failed.",
        example: "ERR00100 PTA call acl api failed",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "ERR01100",
        meaning: "A call of ACL by an operator has failed.",
        example: "ERR01100 OPS call acl api failed.",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "ERR02200",
        meaning: "A call of HCCL by torch_npu has failed.",
        example: "ERR02200 DIST call hccl api failed.",
        ..VAGUE_DEFAULTS
    },
    Signature {
        name: "ERR99999",
        meaning: "torch_npu has seen an uncaught exception.",
        example: "ERR99999 UNKNOWN application exception",
        ..VAGUE_DEFAULTS
    },
];
