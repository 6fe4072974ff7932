//! The signatures of faults that begin in the process that prints them.

use super::Signature;
use crate::event::FaultKind::{
    AicoreError, BadEnvironment, DeviceBusy, DeviceLost, DeviceUnavailable, Killed, LinkError,
    OutOfMemory, ParameterMismatch, PortInUse, PythonException, RankTable, TableMismatch,
    TlsMismatch, UnknownError, VersionMismatch,
};
use crate::event::Specificity;

pub(super) const CAUSES: &[Signature] = &[
    Signature {
        name: "EL0004",
        meaning: "Device memory cannot be allocated.",
        example: "EL0004: Failed to allocate memory.",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "EI0011",
        meaning: "There is no device memory left for a link.",
        cure: Some("leave more device memory free for HCCL, or lower HCCL_BUFFSIZE"),
        example: "EI0011: Memory resources are exhausted.",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "207001",
        meaning: "The runtime cannot allocate memory.",
        example: "rtMalloc:ErrCode=207001",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "207018",
        meaning: "The memory of the device is used up.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 207018",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "npu-out-of-memory",
        phrases: &[
            "NPU out of memory",
            "Malloc device memory failed",
            "Memory not enough",
            "memory isn't enough and alloc failed",
            "driver error:out of memory",
            "OutOfMemoryError: NPU",
            "Out of Memory!!!",
            "Allocate memory failed",
            "alloc device memory failed",
        ],
        meaning: "The framework cannot allocate device memory.",
        example: "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "no-room-for-cache",
        phrases: &[
            "No available memory for the cache blocks",
            "than the available KV cache memory",
            "tokens that can be stored in KV cache",
            "is less than desired GPU memory utilization",
            "Not enough memory. Please try to increase",
        ],
        meaning: "A serving engine finds too little device memory for its KV cache.",
        cure: Some(
            "give the engine more of the memory (gpu_memory_utilization), a shorter context, or \
             more devices; `npu-smi info` shows whether another process uses the device's memory",
        ),
        example: "ValueError: No available memory for the cache blocks.",
        ..Signature::of(OutOfMemory)
    },
    Signature {
        name: "EL0001",
        meaning: "The device is absent or abnormal.",
        example: "EL0001: Device not found or invalid.",
        ..Signature::of(DeviceLost)
    },
    Signature {
        name: "device-heartbeat",
        phrases: &["] lost heartbeat", "reason=lost heartbeat", "reason=[lost heartbeat"],
        meaning: "The device no longer answers the driver.",
        example: "Device[1] lost heartbeat.",
        ..Signature::of(DeviceLost)
    },
    Signature {
        name: "507010",
        specificity: Specificity::Headline,
        meaning: "The device's task scheduler has lost its heartbeat.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507010",
        ..Signature::of(DeviceLost)
    },
    Signature {
        name: "507053",
        meaning: "The device's memory has an error that cannot be corrected.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507053",
        ..Signature::of(DeviceLost)
    },
    Signature {
        name: "507054",
        meaning: "The device's memory has a multi-bit error.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507054",
        ..Signature::of(DeviceLost)
    },
    Signature {
        name: "kernel-fault",
        phrases: &[
            "aicore error",
            "aivec error",
            "aivector error",
            "aicore exception",
            "vector core exception",
            "Aicore kernel execute failed",
            "aicore kernel execute failed",
            "Aicpu kernel execute failed",
            "occurred during AICPU execution",
            "AI Core kernel execution failed",
            "The aicore execution is abnormal",
            "The vector core execution is abnormal",
        ],
        meaning: "A kernel has faulted on an AI Core or a vector core.",
        example: "there is an fftsplus aicore error exception, core id is 3",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507015",
        specificity: Specificity::Headline,
        meaning: "A kernel has faulted on an AI Core.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507015",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507035",
        specificity: Specificity::Headline,
        meaning: "A kernel has faulted on a vector core.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507035",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507014",
        specificity: Specificity::Headline,
        phrases: &["aicore timeout"],
        meaning: "A kernel has timed out on an AI Core.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507014",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507034",
        specificity: Specificity::Headline,
        phrases: &["vector core timeout"],
        meaning: "A kernel has timed out on a vector core.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507034",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507018",
        specificity: Specificity::Headline,
        phrases: &["aicpu exception", "aicpu timeout"],
        meaning: "A kernel has faulted on the AI CPU.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507018",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "507013",
        specificity: Specificity::Headline,
        phrases: &["sdma copy error", "sdma error"],
        meaning: "A copy by DMA has failed.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507013",
        ..Signature::of(AicoreError)
    },
    Signature {
        name: "EJ0001",
        meaning: "The device's communication process cannot start.",
        example: "EJ0001: Failed to initialize the HCCP process.",
        ..Signature::of(DeviceBusy)
    },
    Signature {
        name: "EL0005",
        meaning: "The device's resources are busy.",
        example: "EL0005: The resources are busy.",
        ..Signature::of(DeviceBusy)
    },
    Signature {
        name: "EL0002",
        meaning: "The device id is invalid.",
        example: "EL0002: The device ID is invalid.",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "E39007",
        specificity: Specificity::Headline,
        meaning: "The device's service process cannot start.",
        example: "E39007: Failed to start the process on the device.",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "device-not-visible",
        phrases: &[
            "Set visible device failed",
            "[device id error]",
            "Set device failed, invalid device",
        ],
        meaning: "The id is not among the devices that the process sees.",
        example: "EE1001: Set visible device failed, invalid device=6",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "107001",
        specificity: Specificity::Headline,
        meaning: "The runtime has no device with that id.",
        example: "call rtSetDevice failed, ret[107001]",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "507033",
        phrases: &["TsdOpen failed"],
        specificity: Specificity::Headline,
        meaning: "The device cannot be started.",
        example: "NPU function error: aclrtSynchronizeStream, error code is 507033",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "507008",
        specificity: Specificity::Headline,
        phrases: &["Failed to obtain the SOC version", "get soc version failed"],
        meaning: "The runtime finds no chip that it can use.",
        why: Some(
            "The process sees no device, or another container uses the device, or the driver is \
             missing.",
        ),
        example: "NPU function error: aclInit, error code is 507008",
        ..Signature::of(DeviceUnavailable)
    },
    Signature {
        name: "EI0019",
        meaning: "A port on the host is in use.",
        why: Some("Another job uses one of HCCL's host ports, by default 60000 to 60031."),
        cure: Some(
            "stop that job, or choose other ports with HCCL_IF_BASE_PORT; `ranktable doctor` \
             shows the process that uses the port",
        ),
        example: "EI0019: Failed to enable listening for the host network adapter socket.",
        ..Signature::of(PortInUse)
    },
    Signature {
        name: "EI0020",
        meaning: "A port on the device is in use.",
        why: Some(
            "Two processes are on one device, and both need the device's port, by default 16666.",
        ),
        cure: Some(
            "run `ranktable doctor` to see which process uses the device; to share a device, set \
             HCCL_NPU_SOCKET_PORT_RANGE=auto",
        ),
        example: "EI0020: Failed to enable listening for the NPU network adapter socket.",
        ..Signature::of(PortInUse)
    },
    Signature {
        name: "EJ0003",
        meaning: "A port cannot be bound.",
        why: Some("Another job uses port 60000 on the host or 16666 on the device."),
        example: "EJ0003: Failed to bind the IP port.",
        ..Signature::of(PortInUse)
    },
    Signature {
        name: "hccl-listen",
        phrases: &["and specific port[", "nic listen start failed"],
        with: &["fail"],
        meaning: "HCCL cannot listen on its port.",
        example: "listen on ip[192.0.2.1] and specific port[16666] fail.",
        ..Signature::of(PortInUse)
    },
    Signature {
        name: "address-in-use",
        phrases: &["Address already in use", "address already in use", "EADDRINUSE"],
        unless: &["[W"],
        meaning: "A process cannot listen on its port, such as the master port or the port of a \
                  service.",
        example: "RuntimeError: The server socket has failed to bind (errno: 98 - Address \
                  already in use).",
        ..Signature::of(PortInUse)
    },
    Signature {
        name: "table-checksum",
        phrases: &["ranktable check fail", "parameter [ranktable", "parameter ranktable"],
        meaning: "The checksum of a rank's table differs from its peer's.",
        example: "CRC check ranktable check fail. local[1], remote[2]",
        ..Signature::of(TableMismatch)
    },
    Signature {
        name: "EI0004",
        meaning: "The rank table cannot be parsed.",
        why: Some(
            "The table's path, permissions or JSON syntax is wrong. Older CANN prints this code \
             for any invalid content.",
        ),
        example: "EI0004: The ranktable is invalid",
        ..Signature::of(RankTable)
    },
    Signature {
        name: "EI0014",
        phrases: &["in the ranktable is inconsistent with"],
        meaning: "A value in the rank table is invalid.",
        why: Some(
            "The table breaks one of HCCL's rules, or a process does not use the device that the \
             table lists for its rank.",
        ),
        example: "EI0014: Value 9 for ranktable variable rank_id is invalid.",
        ..Signature::of(RankTable)
    },
    Signature {
        name: "EI0017",
        meaning: "A key is missing from the rank table.",
        why: Some(
            "The key is absent or misspelled. An error about group_count means that \"version\" \
             is missing.",
        ),
        example: "EI0017: The ranktable has no server_list.",
        ..Signature::of(RankTable)
    },
    Signature {
        name: "EI0010",
        meaning: "Peer-to-peer access failed.",
        why: Some(
            "On a 910B server with 16 devices, the devices in use differ between the server's two \
             modules.",
        ),
        cure: Some("see `ranktable explain module-symmetry-910b`"),
        example: "EI0010: P2P communication failed.",
        ..Signature::of(RankTable)
    },
    Signature {
        name: "EJ0004",
        meaning: "The table's device_ip does not match the device's address.",
        why: Some(
            "The address is a placeholder or is stale, or this machine used another server's \
             entry.",
        ),
        cure: Some("run `ranktable doctor`, and make the table again with `ranktable gen --force`"),
        example: "EJ0004: The IP address is invalid.",
        ..Signature::of(RankTable)
    },
    Signature {
        name: "EI0008",
        phrases: &[
            "Inconsistent CANN Versions",
            "Inconsistent HCCL Versions",
            "CANN versions are inconsistent",
        ],
        meaning: "Software versions differ between ranks.",
        why: Some("One server has a different CANN version."),
        example: "EI0008: The CANN versions are inconsistent",
        ..Signature::of(VersionMismatch)
    },
    Signature {
        name: "EE1015",
        meaning: "The driver is too old for this CANN.",
        example: "EE1015: The driver version does not support this.",
        ..Signature::of(VersionMismatch)
    },
    Signature {
        name: "undefined-symbol",
        phrases: &["undefined symbol", "version `GLIBC"],
        meaning: "A library was built for a different version of a library that it needs.",
        example: "ImportError: libatb.so: undefined symbol: _ZN3Mki2DlC1",
        ..Signature::of(VersionMismatch)
    },
    Signature {
        name: "missing-operator",
        phrases: &["not in libopapi.so"],
        meaning: "The framework calls an operator that this CANN does not have.",
        cure: Some(
            "install the versions of CANN and of the kernels package that this release of the \
             framework needs",
        ),
        example: "RuntimeError: aclnnFoo or aclnnFooGetWorkspaceSize not in libopapi.so",
        ..Signature::of(VersionMismatch)
    },
    Signature {
        name: "tls-lists",
        phrases: &["config \"tls\"", "rankList for enabled tls"],
        meaning: "HCCL has found that the devices' TLS switches differ.",
        example: "EI0016: Value Enable for config \"tls\" is invalid.",
        ..Signature::of(TlsMismatch)
    },
    Signature {
        name: "EI0005",
        meaning: "Ranks disagree on a parameter.",
        why: Some(
            "The ranks' tables have different checksums, or the ranks make different collective \
             calls.",
        ),
        example: "EI0005: The arguments are inconsistent between ranks: parameter [count], \
                  local [8], remote [4]",
        ..Signature::of(ParameterMismatch)
    },
    Signature {
        name: "call-check",
        phrases: &["CMD information "],
        with: &["check fail"],
        meaning: "A rank's collective call differs from its peer's.",
        example: "CMD information count check fail. local[8], remote[4]",
        ..Signature::of(ParameterMismatch)
    },
    Signature {
        name: "EI0016",
        meaning: "A setting differs between ranks.",
        why: Some("The setting is usually the devices' TLS switch."),
        cure: Some(
            "use the same value on all ranks; set the TLS switch with `hccn_tool -i N -tls -s \
             enable 0`; `ranktable doctor --ssh` compares the TLS switches",
        ),
        example: "EI0016: Value 1 for config \"deterministic\" is invalid.",
        ..Signature::of(ParameterMismatch)
    },
    Signature {
        name: "EI0001",
        meaning: "An environment variable has an invalid value.",
        why: Some(
            "An HCCL_* setting is out of range. For example, HCCL_CONNECT_TIMEOUT must be from \
             120 to 7200.",
        ),
        cure: Some(
            "correct the variable that the log shows; `ranktable doctor` checks the common \
             variables",
        ),
        example: "EI0001: Environment variable [HCCL_CONNECT_TIMEOUT] is invalid.",
        ..Signature::of(BadEnvironment)
    },
    Signature {
        name: "library-not-found",
        phrases: &["cannot open shared object file"],
        with: &[
            "libhccl",
            "libhcom",
            "libascend",
            "libacl",
            "libge_",
            "libgraph",
            "libatb",
            "libasdops",
            "libmki",
            "libruntime.",
            "libc_sec",
            "libopapi",
            "libnnopbase",
            "libdrv",
            "libdcmi",
            "libmsprof",
            "libregister",
            "liberror_manager",
        ],
        meaning: "A library of CANN or of the driver is not on the search path.",
        cure: Some(
            "pass CANN's set_env.sh to --source, and for ATB also nnal's set_env.sh; in a \
             container, mount the driver",
        ),
        example: "ImportError: libhccl.so: cannot open shared object file",
        ..Signature::of(BadEnvironment)
    },
    Signature {
        name: "no-kernels",
        phrases: &[
            "does not has any binary",
            "binary_info_config.json failed",
            "Parse dynamic kernel config fail",
            "opp_kernel package",
            "Failed to verify the OPP",
        ],
        meaning: "CANN finds no compiled operators for this chip.",
        why: Some("The kernels package is missing, or is for another chip or another CANN."),
        cure: Some(
            "install CANN's kernels package for this chip, in the same version as the toolkit",
        ),
        example: "EZ9999: Op Add does not has any binary.",
        ..Signature::of(BadEnvironment)
    },
    Signature {
        name: "script-missing",
        phrases: &[": can't open file '"],
        with: &["[Errno 2]"],
        meaning: "Python did not find the script.",
        why: Some("The script is not at that path on this server."),
        cure: Some(
            "check the script's name and the job's folder, and copy the script to every server",
        ),
        example: "python3: can't open file '/work/trian.py': [Errno 2] No such file or directory",
        ..Signature::of(BadEnvironment)
    },
    Signature {
        name: "compiler-unusable",
        phrases: &[
            "' file not found",
            "No module named 'tbe'",
            "No module named 'te'",
            "init env failed",
            "Failed to initialize TBE",
        ],
        meaning: "CANN's operator compiler lacks a part that it needs.",
        why: Some("CANN's Python packages, their dependencies or the C++ headers are not found."),
        cure: Some(
            "pass CANN's set_env.sh to --source, and install g++ and the Python packages that \
             CANN's guide lists",
        ),
        example: "ModuleNotFoundError: No module named 'tbe'",
        ..Signature::of(BadEnvironment)
    },
    Signature {
        name: "EJ0002",
        phrases: &["The network port is down"],
        meaning: "A device's network port is down.",
        why: Some("The cable is unplugged, or the switch port is off."),
        cure: Some(
            "check the link with `hccn_tool -i N -link -g`; `ranktable doctor` checks all links",
        ),
        example: "EJ0002: The network port is down.",
        ..Signature::of(LinkError)
    },
    Signature {
        name: "EI0009",
        meaning: "A device's transport cannot start.",
        why: Some("The device's network port is down or has no address."),
        cure: Some("run `ranktable doctor` on that server"),
        example: "EI0009: Device 1 transport init error.",
        ..Signature::of(LinkError)
    },
    Signature {
        name: "EI0013",
        specificity: Specificity::LinkOrPeer,
        meaning: "A RoCE transfer ended in an error.",
        why: Some("A link is flapping (going up and down), or the peer has exited."),
        example: "EI0013: An error CQE occurred during operator execution.",
        ..Signature::of(LinkError)
    },
    Signature {
        name: "EI0018",
        specificity: Specificity::LinkOrPeer,
        meaning: "A UB transfer ended in an error.",
        why: Some("A link is flapping (going up and down), or the peer has exited."),
        example: "EI0018: An error CQE occurred during operator execution.",
        ..Signature::of(LinkError)
    },
    Signature {
        name: "cqe-error",
        specificity: Specificity::LinkOrPeer,
        phrases: &["cqe err status[", "cqe error status[", "error cqe status:"],
        meaning: "The network card reports a transfer that failed.",
        example: "cqe err status[12], ip:[192.0.2.7]",
        ..Signature::of(LinkError)
    },
    Signature {
        name: "killed-by-signal",
        phrases: &[
            "oom-kill event",
            "oom_kill event",
            "killed due to the node running low on memory",
            "Out of memory: Killed process",
        ],
        meaning: "The kernel, a scheduler or Ray has killed a process for lack of host memory.",
        example: "Out of memory: Killed process 7 (python)",
        ..Signature::of(Killed)
    },
    Signature {
        name: "disk-full",
        phrases: &["No space left on device", "Disk quota exceeded"],
        meaning: "A disk is full.",
        why: Some("Logs, checkpoints or /dev/shm have filled the disk."),
        cure: Some("free some space; `df -h` shows which disk is full"),
        example: "OSError: [Errno 28] No space left on device",
        ..Signature::of(PythonException)
    },
    Signature {
        name: "not-a-number",
        specificity: Specificity::Vague,
        phrases: &[
            "loss: nan",
            "loss': nan",
            "loss=nan",
            "loss is nan",
            "loss: NaN",
            "norm': nan",
            "norm: nan",
        ],
        meaning: "The loss or the gradient is NaN, and no later step has a valid number.",
        why: Some("The training has diverged, or a value has overflowed."),
        cure: Some(
            "go back to a checkpoint before the first NaN; try a lower learning rate, or bf16",
        ),
        example: "step 900, loss: nan",
        ..Signature::of(UnknownError)
    },
    Signature {
        name: "static-tls",
        phrases: &["cannot allocate memory in static TLS block"],
        meaning: "A library cannot be loaded this late, which is common on aarch64.",
        cure: Some("put the library that the error shows in LD_PRELOAD"),
        example: "ImportError: libgomp.so.1: cannot allocate memory in static TLS block",
        ..Signature::of(PythonException)
    },
];
