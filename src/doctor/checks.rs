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
    demand: "The machine has every device that the table lists for this server.",
    why: "A device is a file /dev/davinciN. A container has only the devices that were passed to \
          it. The driver numbers only the devices that this user may open, and a device cgroup \
          such as Slurm's can limit them. The check also fails if a server has fewer devices than \
          its slots or --devices ask for, or if this user has no permission to open \
          /dev/davinci_manager. A gap in the ids is a warning.",
    cure: "pass the device to the container, pick the right --server-index, or make the table \
           again with `ranktable gen --force`",
};

pub(crate) const DEVICE_FREE: Check = Check {
    name: "device-free",
    demand: "No other job uses the devices.",
    why: "A second job on a device fails late, with EJ0001 or EI0020. `launch` locks each device, \
          and asks npu-smi for other processes. npu-smi does not list the processes of another \
          container. So a device also counts as in use if more than 6,000 MB of its memory are \
          used, or 8,500 MB on a 950. If ASCEND_VISIBLE_DEVICES does not list a device, the \
          device belongs to another container.",
    cure: "wait for the other job, or stop that job",
};

pub(crate) const DEVICE_HEALTH: Check = Check {
    name: "device-health",
    demand: "No device has the health Critical or unknown.",
    why: "The health is the Health column of `npu-smi info`. The values Warning and Alarm cause \
          only a warning, because jobs often run on such devices.",
    cure: "run `npu-smi info -t health -i NPU_ID` to see the fault, and do not use the device \
           until it is fixed",
};

pub(crate) const CHIP: Check = Check {
    name: "chip",
    demand: "HCCL accepts the job on this machine's chip, and all devices have the same chip.",
    why: "Some rules apply to only one chip. npu-smi shows the chip. In npu-smi, 910B with no \
          digit after it means a first-generation 910.",
    cure: "run `ranktable validate --chip CHIP`",
};

pub(crate) const ROOT_INFO: Check = Check {
    name: "root-info",
    demand: "On a 950, /etc/hccl_rootinfo.json is of version 2.0, if it exists.",
    why: "In a job with no table, HCCL reads the device's entry from this file. If the file has \
          another version, HCCL fails with EI0014.",
    cure: "remove the file, or write it again",
};

pub(crate) const HOST_ADDRESS: Check = Check {
    name: "host-address",
    demand: "This server's container_ip is an address of this machine or container.",
    why: "MindIE listens on this address. HCCL does not read container_ip, so a wrong value is \
          only a warning.",
    cure: "write the container's own address in the table, or use the host's network",
};

pub(crate) const HOSTS_CONNECT: Check = Check {
    name: "hosts-connect",
    demand: "With --ping, the servers can open TCP connections to each other.",
    why: "Ranks first connect over the servers' host network, where a firewall often allows only \
          ssh. For this check, each server listens briefly on one of HCCL's ports. The first \
          server also listens on --master-port. Each server then connects to the first server and \
          to the next server.",
    cure: "open that port between the servers, and also HCCL's ports 60000-60031; gloo needs all \
           ports",
};

pub(crate) const DEVICE_ADDRESS: Check = Check {
    name: "device-address",
    demand: "Each device's address matches the table.",
    why: "A stale address, or the entry of another server, causes EJ0004 or a time-out. Addresses \
          come from hccn_tool. If hccn_tool is missing, or this user has no permission to use it, \
          the addresses come from /etc/hccn.conf. That file is a saved copy, and can be stale.",
    cure: "pick the right --server-index, or make the table again with `ranktable gen --force`",
};

pub(crate) const PORT_FREE: Check = Check {
    name: "port-free",
    demand: "The ports that the job listens on are free.",
    why: "HCCL uses the first of these that is set: the table's host_port, any port of \
          HCCL_HOST_SOCKET_PORT_RANGE, or HCCL_IF_BASE_PORT plus the device's id. By default HCCL \
          uses any of the 32 ports from 60000. A port is also in use if an outgoing connection \
          has it. `launch` checks the master port too.",
    cure: "stop the process that uses the port, or choose another port",
};

pub(crate) const SUPER_POD: Check = Check {
    name: "super-pod",
    demand: "Each device's SDID matches the table, and no super pod in the table spans two real \
             super pods.",
    why: "At start-up, HCCL checks each device's SDID against the table. The SDID contains the \
          server's index in its super pod, so the SDID changes when a server is moved.",
    cure: "make the table again with `ranktable gen --force`",
};

pub(crate) const LINK_UP: Check = Check {
    name: "link-up",
    demand: "The network link of each device is up, if HCCL will use it.",
    why: "A device keeps its address while its link is down, and the job then fails with EI0006 \
          or EI0009. HCCL does not use the links within one server or one super pod. There are \
          two exceptions: HCCL_INTRA_ROCE_ENABLE=1, and a job that uses different numbers of \
          devices in the two halves of a 16-device A2.",
    cure: "check the cable, the optical module and the switch port; `ascend-dmi` tests the hardware",
};

pub(crate) const TLS_SWITCH: Check = Check {
    name: "tls-switch",
    demand: "The TLS switch is the same on all devices of the job.",
    why: "The switch may be on or off. If the devices differ, the job times out with EI0006 or \
          EI0016. A device with no certificate counts as off.",
    cure: "set the same value on all devices with `hccn_tool -i N -tls -s enable 0`, or `enable 1`",
};

pub(crate) const PING: Check = Check {
    name: "ping",
    demand: "With --ping, each device reaches the matching device on the next server.",
    why: "HCCL uses these paths. Inside a super pod the path is HCCS, which only root may test. \
          Between other servers the path is RoCE, from the n-th rank of one server to the n-th \
          rank of the other. Each server pings the next, and the last pings the first. A device \
          that passes any other ping is taken to be healthy.",
    cure: "check both devices' links, netmasks and gateways, and the switch between them",
};

pub(crate) const ALL_REDUCE: Check = Check {
    name: "all-reduce",
    demand: "With --all-reduce, a real all-reduce gives the right sum on each server, on pairs of \
             servers, and on all servers.",
    why: "The all-reduce runs in your own Python, with the environment that `launch` would set. \
          So it tests torch_npu, CANN and the network together. A speed below half of the median \
          is a warning. With no NPU the all-reduce uses gloo, and HCCL is not tested.",
    cure: "see CANN's logs in ~/ascend/log on that server, and do not use the server or device \
           until it is fixed",
};

pub(crate) const DRIVER: Check = Check {
    name: "driver",
    demand: "The driver is installed. With --ssh, all servers have the same version.",
    why: "ranktable looks for the driver in the folder that is set in /etc/ascend_install.info, \
          and in /usr/local/Ascend/driver.",
    cure: "install the driver, or mount /usr/local/Ascend/driver into the container",
};

pub(crate) const CANN: Check = Check {
    name: "cann",
    demand: "CANN is installed. With --ssh, all servers have the same version.",
    why: "ranktable looks for CANN in $ASCEND_HOME_PATH and under /usr/local/Ascend. Different \
          versions cause EI0008.",
    cure: "install CANN, or source its set_env.sh first",
};

pub(crate) const ENVIRONMENT: Check = Check {
    name: "environment",
    demand: "No inherited variable conflicts with the table, or has a value that HCCL rejects.",
    why: "Some variables hide devices. Some have a value outside HCCL's range. Some make a \
          framework start in another way, without the table. `launch` removes the variables of \
          this last kind, but your own start script does not.",
    cure: "unset or correct the variable",
};

pub(crate) const NESTED_LAUNCHER: Check = Check {
    name: "nested-launcher",
    demand: "If a server runs several ranks, their command is not itself a launcher.",
    why: "Each rank would start ranks of its own, so 8 devices would get 64 processes. `launch` \
          recognises torchrun, accelerate, deepspeed, msrun, mpirun, ms-swift, LLaMA-Factory and \
          ranktable. `launch` does not look inside script files.",
    cure: "pass --profile wrapper, which runs the command once on each server",
};

pub(crate) const SAME_TABLE: Check = Check {
    name: "same-table",
    demand: "With --ssh, the copies of the table on all servers have the same checksum.",
    why: "Ranks whose tables differ refuse to connect, with EI0005. On each server, `doctor` \
          reads the file at the same absolute path, if that file exists.",
    cure: "copy one table to all servers, or use `launch --ssh`, which copies the table for you",
};

pub(crate) const SAME_FILES: Check = Check {
    name: "same-files",
    demand: "With --hosts or --ssh, all servers have the same copy of the job's script.",
    why: "A server with an older script trains with that script, and the job still succeeds. \
          `launch` compares the files that are named in the command and are in the job's folder, \
          up to 8 MiB each. If a .py or .sh file differs, ranktable refuses to start. Any other \
          file may be an output, so it causes only a warning. Modules that the script imports are \
          not compared.",
    cure: "copy the file to all servers, with the rsync command in the message",
};

/// Nothing reports this check. Its name stays, so that `--allow` and `explain` still accept it.
const SAME_RANKTABLE: Check = Check {
    name: "same-ranktable",
    demand: "With --ssh, all servers have the same version of ranktable.",
    why: "This check can no longer fail, and `doctor` does not list it. Each command runs its own \
          build of ranktable on the servers. `--allow same-ranktable` is accepted, and has no effect.",
    cure: "nothing needs to be done",
};

pub(crate) const REACHABLE: Check = Check {
    name: "reachable",
    demand: "With --ssh, ranktable can be run on every server.",
    why: "ranktable uses your own ssh, with your config, keys and host-key checks. ranktable \
          never waits at a prompt.",
    cure: "check that `ssh HOST true` works without a prompt",
};

pub(crate) const CONTAINER_NETWORK: Check = Check {
    name: "container-network",
    demand: "With --container on several servers, each container uses its host's network.",
    why: "The ranks connect to the servers' addresses. A container with its own network does not \
          have those addresses.",
    cure: "create the container with --net=host",
};

pub(crate) const TABLE_VALID: Check = Check {
    name: "table-valid",
    demand: "The table itself is valid.",
    why: "If HCCL would reject the table, this check fails. `doctor` still checks the machine \
          against the table.",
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
