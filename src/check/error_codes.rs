//! The error codes about tables and set-up that HCCL and the driver put in a rank's log.

pub(crate) struct ErrorCode {
    pub code: &'static str,
    pub complaint: &'static str,
    pub cause: &'static str,
    pub cure: &'static str,
}

const VALIDATE: &str = "run `ranktable validate --chip CHIP` on the table, which names the line";

impl ErrorCode {
    pub const ALL: &[Self] = &[
        Self {
            code: "EI0001",
            complaint: "An environment variable has an invalid value.",
            cause: "An HCCL_* setting is out of range: HCCL_CONNECT_TIMEOUT, say, takes 120 to 7200.",
            cure: "correct the variable that the log names; `ranktable doctor` checks the common ones",
        },
        Self {
            code: "EI0002",
            complaint: "A wait inside a collective timed out.",
            cause: "Another rank died or hung earlier. This rank is only a witness.",
            cure: "find the rank that stopped first, on any server; `ranktable launch --ssh` reports it",
        },
        Self {
            code: "EI0004",
            complaint: "The rank table cannot be parsed.",
            cause: "Its path, its permissions or its JSON syntax. Older CANN gives this code for any bad content.",
            cure: VALIDATE,
        },
        Self {
            code: "EI0005",
            complaint: "Ranks disagree on a parameter.",
            cause: "Their tables have different checksums, or they make different collective calls.",
            cure: "compare the servers' tables with `ranktable diff` or `ranktable doctor --ssh`",
        },
        Self {
            code: "EI0006",
            complaint: "Getting a socket timed out.",
            cause: "A wrong device_ip, a link that is down, TLS switches that differ, or a rank that never started.",
            cure: "run `ranktable doctor --ping` on each server, and see that every rank has a log",
        },
        Self {
            code: "EI0008",
            complaint: "Software versions differ between ranks.",
            cause: "One server has another CANN.",
            cure: "install one version everywhere; `ranktable doctor --ssh` compares them",
        },
        Self {
            code: "EI0009",
            complaint: "A device's transport cannot start.",
            cause: "Its network port is down or has no address.",
            cure: "run `ranktable doctor` on that server",
        },
        Self {
            code: "EI0010",
            complaint: "Peer-to-peer access failed.",
            cause: "On a 910B server of 16, the devices in use differ between its two modules.",
            cure: "see `ranktable explain module-symmetry-910b`",
        },
        Self {
            code: "EI0013",
            complaint: "A RoCE transfer ended in an error.",
            cause: "A link is flapping, or the peer has exited.",
            cure: "look for an earlier failure on the peer, and then run `ranktable doctor --ping`",
        },
        Self {
            code: "EI0014",
            complaint: "A value in the rank table is invalid.",
            cause: "The table breaks one of HCCL's rules, or a process is on another device than its rank's.",
            cure: VALIDATE,
        },
        Self {
            code: "EI0015",
            complaint: "Cluster detection failed.",
            cause: "With no table in use, a rank cannot reach the root rank, often through the wrong interface.",
            cure: "name the interface, as with `-e HCCL_SOCKET_IFNAME=@HOST_IFNAME@`",
        },
        Self {
            code: "EI0016",
            complaint: "A setting differs between ranks.",
            cause: "Usually the devices' TLS switch.",
            cure: "set it alike everywhere with `hccn_tool -i N -tls -s enable 0`; `ranktable doctor --ssh` compares it",
        },
        Self {
            code: "EI0017",
            complaint: "A key is missing from the rank table.",
            cause: "It is absent or misspelt. A complaint about group_count means that \"version\" is missing.",
            cure: VALIDATE,
        },
        Self {
            code: "EI0019",
            complaint: "A port on the host is in use.",
            cause: "Another job holds one of HCCL's host ports, by default 60000 to 60031.",
            cure: "end that job, or move the ports with HCCL_IF_BASE_PORT; `ranktable doctor` names the holder",
        },
        Self {
            code: "EI0020",
            complaint: "A port on the device is in use.",
            cause: "Two processes are on one device, and both want its port, by default 16666.",
            cure: "see who holds the device with `ranktable doctor`; to share one, set HCCL_NPU_SOCKET_PORT_RANGE=auto",
        },
        Self {
            code: "EJ0001",
            complaint: "The device's communication process cannot start.",
            cause: "A process of an earlier job still holds the device.",
            cure: "find it with `ranktable doctor` or `npu-smi info`, end it, and wait ten seconds",
        },
        Self {
            code: "EJ0003",
            complaint: "A port cannot be bound.",
            cause: "Another job holds port 60000 on the host or 16666 on the device.",
            cure: "end that job, or move the ports; `ranktable doctor` names the holder",
        },
        Self {
            code: "EJ0004",
            complaint: "The table's device_ip is not the device's.",
            cause: "It is a placeholder, or stale, or this machine took another server's entry.",
            cure: "run `ranktable doctor`, and make the table anew with `ranktable gen`",
        },
    ];

    pub fn named(code: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|known| known.code.eq_ignore_ascii_case(code))
    }
}
