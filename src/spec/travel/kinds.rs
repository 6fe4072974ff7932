//! Which variables of the launching shell are not forwarded, and why. In the lists, `*` is any
//! text.

use std::ffi::OsStr;

use wildmatch::WildMatch;

use crate::host::Host;
use crate::table::parse_address;

/// The variables of the login, its shell, its terminal and its desktop, and ranktable's own.
const OF_LOGIN: &str = "
    HOME USER USERNAME LOGNAME SHELL MAIL HOSTNAME HOST HOSTTYPE MACHTYPE OSTYPE TMPDIR TMP TEMP
    SSH_* SUDO_* XDG_* DBUS_* KRB5CCNAME GPG_AGENT_INFO GPG_TTY MOTD_SHOWN
    _ PWD OLDPWD SHLVL ENV BASH_ENV SHELLOPTS BASHOPTS BASH_XTRACEFD IFS CDPATH PS0 PS1 PS2 PS3 PS4
    PROMPT_COMMAND HISTCONTROL HISTFILE HISTFILESIZE HISTSIZE HISTTIMEFORMAT
    LANG LANGUAGE LC_* LS_COLORS LSCOLORS LESSOPEN LESSCLOSE
    TERM TERM_PROGRAM* TERM_SESSION_ID TERMCAP TERMINFO* COLORTERM COLUMNS LINES TMUX TMUX_* STY
    DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOWID SESSION_MANAGER DESKTOP_SESSION GNOME_* VTE_VERSION
    VSCODE_* GIT_ASKPASS WSL_* INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET RANKTABLE_*";
/// A machine's index, its address and its devices.
const OF_ONE_MACHINE: &str = "
    NODE_RANK *_NODE_RANK NODE_ID NODE_INDEX GROUP_RANK MACHINE_RANK SERVER_ID SERVER_INDEX
    RANK RANK_ID LOCAL_RANK ROLE_RANK CM_RANK MS_NODE_ID DEVICE_ID ASCEND_DEVICE_ID
    JOB_COMPLETION_INDEX HCCL_LOGIC_SUPERPOD_ID
    HCCL_IF_IP VLLM_HOST_IP MS_WORKER_IP CM_WORKER_IP MIES_CONTAINER_IP XDL_IP HOST_IP
    ASCEND_VISIBLE_DEVICES";
/// What a scheduler, another launcher or a container runtime has set.
const OF_SCHEDULER: &str = "
    SLURM_* SLURMD_* SRUN_* PBS_* LSB_* LSF_* SGE_* OMPI_COMM_WORLD_* OMPI_COMMAND PMI_* PMIX_*
    MPI_LOCAL* TORCHELASTIC_* KUBERNETES_* POD_NAME POD_NAMESPACE POD_UID POD_IP VC_* VK_* MA_*
    MINDX_* container APPTAINER_* SINGULARITY_* ENROOT_* NVIDIA_VISIBLE_DEVICES
    ASCEND_DOCKER_RUNTIME ASCEND_RUNTIME_OPTIONS ASCEND_ALLOW_LINK ASCEND_VNPU_SPECS";
/// The folders that the `set_env.sh` of CANN and of ATB name.
pub(super) const CANN_FOLDERS: [&str; 11] = [
    "ASCEND_HOME_PATH",
    "ASCEND_TOOLKIT_HOME",
    "ASCEND_TOOLKIT_LATEST_HOME",
    "ASCEND_NNAE_HOME",
    "ASCEND_NNRT_HOME",
    "ASCEND_OPP_PATH",
    "ASCEND_AICPU_PATH",
    "ASCEND_DRIVER_PATH",
    "TOOLCHAIN_HOME",
    "ATB_HOME_PATH",
    "ASDOPS_HOME_PATH",
];
const SECRET_WORDS: &str = "
    TOKEN SECRET SECRETS PASSWORD PASSWD PWD PASSPHRASE PGPASSWORD SSHPASS KEY APIKEY AUTHKEY
    CREDENTIAL CREDENTIALS AK SK";
/// A name with one of these words holds the address of the server that all others connect to.
const MASTER_WORDS: &str = "MASTER CHIEF SCHED SCHEDULER HEAD LEADER MAIN RDZV COORDINATOR";

/// Why a variable is not forwarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Staying {
    Login,
    Secret,
    /// The value is right on one machine only, so no `*` of `--forward-env` matches the variable.
    OneMachine,
    /// The variable describes this machine's CANN, scheduler or container.
    Installation,
}

pub(super) fn reason_to_stay(name: &str, value: &OsStr, host: &Host) -> Option<Staying> {
    let value = value.to_string_lossy();
    if is_listed(name, OF_LOGIN) {
        Some(Staying::Login)
    } else if is_listed(name, OF_ONE_MACHINE) {
        Some(Staying::OneMachine)
    } else if has_word(name, SECRET_WORDS) || has_password(name, &value) {
        Some(Staying::Secret)
    } else if is_listed(name, OF_SCHEDULER) || CANN_FOLDERS.contains(&name) {
        Some(Staying::Installation)
    } else if names_machine(&value, host) && !has_word(name, MASTER_WORDS) {
        Some(Staying::OneMachine)
    } else {
        None
    }
}

pub(super) fn names_interface(name: &str, value: &OsStr, host: &Host) -> bool {
    (has_word(name, "IFNAME IFACE") && !value.is_empty())
        || host.interfaces.iter().any(|own| value == own.name.as_str())
}

fn is_listed(name: &str, patterns: &str) -> bool {
    patterns.split_whitespace().any(|pattern| {
        pattern == name || (pattern.contains('*') && WildMatch::new(pattern).matches(name))
    })
}

fn has_word(name: &str, words: &str) -> bool {
    let mut own = name.split(|character: char| !character.is_ascii_alphabetic());
    own.any(|own| words.split_whitespace().any(|word| word.eq_ignore_ascii_case(own)))
}

/// Whether the value has a URL with `USER:PASSWORD@`. A proxy's URL may lack the scheme.
fn has_password(name: &str, value: &str) -> bool {
    let mut urls = value.split("://").skip(usize::from(!has_word(name, "PROXY")));
    urls.any(|url| {
        let authority = url.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'))
    })
}

/// A loopback address means the same on every machine, so it names none.
fn names_machine(value: &str, host: &Host) -> bool {
    if let Some(address) = parse_address(value) {
        return !address.is_loopback() && host.interface_of(address).is_some();
    }
    let short_name = host.name.split('.').next().unwrap_or_default();
    !["", "localhost"].contains(&short_name) && (value == host.name || value == short_name)
}
