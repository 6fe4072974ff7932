//! The names and explanations of the checks that are made on a machine.

pub(crate) struct Check {
    pub name: &'static str,
    /// What a healthy machine does, in one line.
    pub demand: &'static str,
    pub why: &'static str,
    pub cure: &'static str,
}

pub(crate) const DEVICE_PRESENT: Check = Check {
    name: "device-present",
    demand: "Each device of this server's entry is here.",
    why: "A device is an entry /dev/davinciN. A container has only those that were passed to it. The driver numbers only those that \
          this user may open, which a device cgroup such as Slurm's narrows too. A server also fails with fewer devices than \
          its slots or --devices say, or if this user may not open /dev/davinci_manager. A gap in the ids is a warning.",
    cure: "pass the device to the container, pick the right --server-index, or make the table anew with `ranktable gen --force`",
};

pub(crate) const DEVICE_FREE: Check = Check {
    name: "device-free",
    demand: "No other job uses the devices.",
    why: "A second job on a device fails late, with EJ0001 or EI0020. `launch` takes a lock on \
          each device, and npu-smi is asked for other processes. It does not list those of another \
          container, so more than 6,000 MB of memory in use count too, or 8,500 MB on a 950. \
          A device that ASCEND_VISIBLE_DEVICES does not give this container is another container's.",
    cure: "wait for the other job, or end it",
};

pub(crate) const DEVICE_HEALTH: Check = Check {
    name: "device-health",
    demand: "No device is in Critical or unknown health.",
    why: "That is the Health column of `npu-smi info`. Warning and Alarm are only a warning, since \
          jobs often run with them.",
    cure: "see `npu-smi info -t health -i CARD` for the fault, and leave the device out until it is mended",
};

pub(crate) const CHIP: Check = Check {
    name: "chip",
    demand: "HCCL takes the job on this machine's own chip, and all devices have one chip.",
    why: "Some rules hold on one chip only. npu-smi names it; its bare 910B is a first-generation 910.",
    cure: "run `ranktable validate --chip CHIP`",
};

pub(crate) const ROOT_INFO: Check = Check {
    name: "root-info",
    demand: "On a 950, /etc/hccl_rootinfo.json is of version 2.0, if it exists.",
    why: "In a job with no table HCCL reads its own entry from it, and fails with EI0014 on any other file.",
    cure: "remove the file, or write it anew",
};

pub(crate) const HOST_ADDRESS: Check = Check {
    name: "host-address",
    demand: "This server's container_ip is an address of this machine or container.",
    why: "MindIE listens on it. HCCL does not read it, so it is only a warning.",
    cure: "write the container's own address in the table, or use the host's network",
};

pub(crate) const HOSTS_CONNECT: Check = Check {
    name: "hosts-connect",
    demand: "With --ping, the servers can open TCP connections to each other.",
    why: "Ranks meet over the hosts' network, where a firewall often lets only ssh in. For a moment \
          each server listens on one of HCCL's ports, and the first also on --master-port. Each \
          connects to the first and to the next.",
    cure: "open that port between the servers, and HCCL's 60000-60031; gloo needs all",
};

pub(crate) const DEVICE_ADDRESS: Check = Check {
    name: "device-address",
    demand: "Each device is at the address that the table gives it.",
    why: "A stale address, or another server's entry, ends in EJ0004 or a time-out. Addresses come \
          from hccn_tool. If hccn_tool is missing, or this user has no permission to use it, they \
          come from /etc/hccn.conf. That file is a saved copy, and can be stale.",
    cure: "pick the right --server-index, or make the table anew with `ranktable gen --force`",
};

pub(crate) const PORT_FREE: Check = Check {
    name: "port-free",
    demand: "The ports that the job listens on are free.",
    why: "HCCL listens on the table's host_port, else on any of HCCL_HOST_SOCKET_PORT_RANGE, else \
          on HCCL_IF_BASE_PORT plus the device's id, else on any of 32 from 60000. An outgoing \
          connection holds a port as a listener does. `launch` checks the meeting point's too.",
    cure: "end the holder, or move the port",
};

pub(crate) const SUPER_POD: Check = Check {
    name: "super-pod",
    demand: "Each device's SDID is the table's, and no super pod of the table joins two real ones.",
    why: "HCCL compares the two at start-up. The SDID holds the server's index in its super pod, \
          so it changes when a server is moved.",
    cure: "make the table anew with `ranktable gen --force`",
};

pub(crate) const LINK_UP: Check = Check {
    name: "link-up",
    demand: "The network link of each device is up, if HCCL will use it.",
    why: "A device keeps its address while its link is down, and the job then fails with EI0006 or \
          EI0009. HCCL starts no link on one server or inside one super pod, but for \
          HCCL_INTRA_ROCE_ENABLE=1 and for unequal halves of a 16-device A2.",
    cure: "check the cable, the optical module and the switch port; `ascend-dmi` tests the hardware",
};

pub(crate) const TLS_SWITCH: Check = Check {
    name: "tls-switch",
    demand: "The TLS switch is the same on all devices of the job.",
    why: "On or off does not matter, but a mix times out with EI0006 or EI0016. No certificate counts as off.",
    cure: "set it alike everywhere with `hccn_tool -i N -tls -s enable 0`, or `enable 1`",
};

pub(crate) const PING: Check = Check {
    name: "ping",
    demand: "With --ping, each device reaches its like on the next server.",
    why: "Those are the paths that HCCL uses: HCCS inside a super pod, which only root may test, and \
          else RoCE between the n-th ranks. Across all servers the pings go round a ring, and an end \
          that works on any other path is cleared.",
    cure: "check both devices' links, netmasks and gateways, and the switch between them",
};

pub(crate) const ALL_REDUCE: Check = Check {
    name: "all-reduce",
    demand: "With --all-reduce, a real all-reduce gives the right sum on each server, in pairs and on all.",
    why: "It runs in your own Python, with the environment that `launch` would give, so it proves \
          torch_npu, CANN and the network together. A speed below half of the median is a warning. \
          With no NPU it uses gloo, which proves nothing of HCCL.",
    cure: "see CANN's logs in ~/ascend/log on that server, and leave the server or device out until it is fixed",
};

pub(crate) const DRIVER: Check = Check {
    name: "driver",
    demand: "The driver is installed, and with --ssh in one version on all servers.",
    why: "It is looked for where /etc/ascend_install.info says, and in /usr/local/Ascend/driver.",
    cure: "install the driver, or mount /usr/local/Ascend/driver into the container",
};

pub(crate) const CANN: Check = Check {
    name: "cann",
    demand: "CANN is installed, and with --ssh in one version on all servers.",
    why: "It is looked for in $ASCEND_HOME_PATH and under /usr/local/Ascend. Versions that differ end in EI0008.",
    cure: "install CANN, or source its set_env.sh first",
};

pub(crate) const ENVIRONMENT: Check = Check {
    name: "environment",
    demand: "No inherited variable conflicts with the table, or has a value that HCCL refuses.",
    why: "Some hide devices, some are out of HCCL's range, and some select another way of \
          starting. `launch` removes the last kind, but a script that starts ranks itself does \
          not.",
    cure: "unset or correct the variable",
};

pub(crate) const NESTED_LAUNCHER: Check = Check {
    name: "nested-launcher",
    demand: "The command of several ranks on one server is not itself a launcher.",
    why: "Each rank would start ranks of its own, so 8 devices would get 64 processes. `launch` knows \
          torchrun, accelerate, deepspeed, msrun, mpirun, ms-swift, LLaMA-Factory and ranktable. It \
          does not look into script files.",
    cure: "pass --profile wrapper, which runs the command once on each server",
};

pub(crate) const SAME_TABLE: Check = Check {
    name: "same-table",
    demand: "With --ssh, the copies of the table on all servers have one checksum.",
    why: "Ranks whose tables differ refuse to connect, with EI0005. Each server's file at the same \
          absolute path is compared, where it has one.",
    cure: "copy one table to all servers, or use `launch --ssh`, which does that",
};

pub(crate) const SAME_FILES: Check = Check {
    name: "same-files",
    demand: "With --hosts or --ssh, all servers have the same copy of the job's script.",
    why: "A server with an older script trains with it, and the job still succeeds. `launch` compares \
          the files in the job's folder that the command names, up to 8 MiB each. A .py or .sh file \
          that differs is refused. Any other file may be an output, so it gets a warning. Modules \
          that the script imports are not compared.",
    cure: "copy the file to all servers, with the rsync line that the message gives",
};

/// Nothing reports this check. Its name stays, so that `--allow` and `explain` still accept it.
pub(crate) const SAME_RANKTABLE: Check = Check {
    name: "same-ranktable",
    demand: "With --ssh, all servers have one version of ranktable.",
    why: "This check can no longer fail, and `doctor` does not list it. Each command runs its own \
          build of ranktable on the servers. `--allow same-ranktable` is accepted, and has no effect.",
    cure: "nothing needs to be done",
};

pub(crate) const REACHABLE: Check = Check {
    name: "reachable",
    demand: "With --ssh, ranktable can be run on every server.",
    why: "It uses your own ssh, with its config, keys and host-key checks, and never waits at a prompt.",
    cure: "see that `ssh HOST true` works without a prompt",
};

pub(crate) const CONTAINER_NETWORK: Check = Check {
    name: "container-network",
    demand: "With --container on several servers, each container has its host's network.",
    why: "The ranks meet at the servers' addresses, which a container with its own network does not have.",
    cure: "create the container with --net=host",
};

pub(crate) const TABLE_VALID: Check = Check {
    name: "table-valid",
    demand: "The table itself is valid.",
    why: "`doctor` holds a machine to a table that HCCL would refuse all the same, but does not pass it.",
    cure: "run `ranktable validate`",
};

/// This check has no explanation, since the rule of the same name has one. It refuses a launch on
/// real devices.
pub(super) const EXAMPLE_ADDRESS: Check = Check {
    name: "example-address",
    demand: "",
    why: "",
    cure: "make a real table with `ranktable gen --force`",
};

impl Check {
    pub const ALL: &[&Self] = &[
        &TABLE_VALID,
        &DEVICE_PRESENT,
        &DEVICE_HEALTH,
        &DEVICE_FREE,
        &CHIP,
        &SUPER_POD,
        &DEVICE_ADDRESS,
        &LINK_UP,
        &TLS_SWITCH,
        &PING,
        &HOSTS_CONNECT,
        &ALL_REDUCE,
        &HOST_ADDRESS,
        &PORT_FREE,
        &DRIVER,
        &CANN,
        &ROOT_INFO,
        &ENVIRONMENT,
        &NESTED_LAUNCHER,
        &REACHABLE,
        &SAME_TABLE,
        &SAME_FILES,
        &SAME_RANKTABLE,
        &CONTAINER_NETWORK,
    ];
}
