//! The names and explanations of the checks that are made on a machine.

pub(crate) struct Check {
    pub name: &'static str,
    /// What a sound machine does, in a line.
    pub demand: &'static str,
    pub why: &'static str,
    pub cure: &'static str,
}

pub(crate) const DEVICE_PRESENT: Check = Check {
    name: "device-present",
    demand: "Each device of this server's entry is here.",
    why: "A device is an entry /dev/davinciN. A container has only those that were passed to it.",
    cure: "pass the device to the container, pick the right --server-index, or make the table anew with `ranktable gen`",
};

pub(crate) const DEVICE_FREE: Check = Check {
    name: "device-free",
    demand: "No other job uses the devices.",
    why: "A second job on a device fails late, with EJ0001 or EI0020. `launch` takes a lock on each device; `doctor` \
          also asks npu-smi for processes that ranktable did not start.",
    cure: "wait for the other job, or end it",
};

pub(crate) const DEVICE_ADDRESS: Check = Check {
    name: "device-address",
    demand: "Each device is at the address that the table gives it.",
    why: "A stale address, or another server's entry, ends in EJ0004 or a time-out. Addresses come from hccn_tool, \
          else from /etc/hccn.conf, which is a saved copy and can itself be stale.",
    cure: "pick the right --server-index, or make the table anew with `ranktable gen`",
};

pub(crate) const PORT_FREE: Check = Check {
    name: "port-free",
    demand: "The ports that the job listens on are free.",
    why: "`launch` checks the meeting point's port on the server that hosts it. `doctor` checks HCCL's host ports: \
          the table's host_port, or 32 from HCCL_IF_BASE_PORT, by default 60000.",
    cure: "end the holder, or move the port",
};

impl Check {
    pub const ALL: &[&Self] = &[&DEVICE_PRESENT, &DEVICE_FREE, &DEVICE_ADDRESS, &PORT_FREE];
}
