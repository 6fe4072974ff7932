//! Whether all servers have the same copy of the files that a job's command names.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::checks::SAME_FILES;
use crate::event::{NamedFile, Refusal};
use crate::text::{list, shell_word, shown, split_login};

const HOSTS_SHOWN: usize = 4;

/// One file, and the hosts that have each of its versions. `None` stands for a missing file.
pub(crate) struct Copies<'a> {
    pub file: &'a NamedFile,
    /// The most common version comes first.
    versions: Vec<(Option<&'a str>, Vec<&'a str>)>,
}

/// Takes each host with the files that its commands name. A host counts only for those files.
pub(crate) fn copies<'a>(hosts: &[(&'a str, &'a [NamedFile])]) -> Vec<Copies<'a>> {
    let mut by_path = BTreeMap::<&str, Copies>::new();
    for &(host, files) in hosts {
        for file in files {
            let Copies { versions, .. } =
                by_path.entry(&file.path).or_insert(Copies { file, versions: Vec::new() });
            let checksum = file.checksum.as_deref();
            match versions.iter_mut().find(|(known, _)| *known == checksum) {
                Some((_, hosts)) => hosts.push(host),
                None => versions.push((checksum, vec![host])),
            }
        }
    }
    let mut all: Vec<Copies> = by_path.into_values().collect();
    for copies in &mut all {
        copies.versions.sort_by_key(|(sum, hosts)| (sum.is_none(), std::cmp::Reverse(hosts.len())));
    }
    all
}

/// The refusal for scripts that differ among the servers, and the warnings for other differences.
/// `own_checksum` gives that of the launching machine's copy, if it has one.
pub(crate) fn judge(
    all: &[Copies],
    own_checksum: impl Fn(&str) -> Option<String>,
    ssh_command: &[String],
) -> (Option<Refusal>, Vec<String>) {
    let mut problems = Vec::new();
    let mut fixes = Vec::new();
    let mut warnings = Vec::new();
    for copies in all {
        let own = own_checksum(&copies.file.path);
        let problem = if copies.versions.len() > 1 {
            copies.describe()
        } else if own.is_some() && own.as_deref() != copies.versions[0].0 {
            copies.describe_own_copy()
        } else {
            continue;
        };
        let fix = copies.fix(own.as_deref(), ssh_command);
        if copies.versions.len() > 1 && copies.file.is_script() {
            problems.push(problem);
            fixes.push(fix);
        } else {
            warnings.push(format!("{problem} [{}]; if the job reads it, {fix}", SAME_FILES.name));
        }
    }
    if problems.is_empty() {
        return (None, warnings);
    }
    let problem = format!("{} [{}]", problems.join("; "), SAME_FILES.name);
    let refusal = Refusal::new(problem).with_cure(fixes.join(", and "));
    (Some(Refusal { check: Some(SAME_FILES.name.to_owned()), ..refusal }), warnings)
}

impl Copies<'_> {
    /// Whether no other host has the version that `host` has.
    pub fn stands_out(&self, host: &str) -> bool {
        self.versions.len() > 1 && self.versions.iter().any(|(_, hosts)| hosts == &[host])
    }

    pub fn describe(&self) -> String {
        let mut parts = Vec::new();
        for (position, (checksum, hosts)) in self.versions.iter().enumerate().take(HOSTS_SHOWN) {
            let what = match (checksum, position) {
                (None, _) => "missing",
                (Some(_), 0) => "one version",
                (Some(_), _) => "another version",
            };
            parts.push(format!("{what} on {}", list(hosts, HOSTS_SHOWN)));
        }
        format!("{} differs among the servers ({})", shown(&self.file.path), parts.join("; "))
    }

    fn describe_own_copy(&self) -> String {
        let path = shown(&self.file.path);
        match self.versions[0].0 {
            Some(_) => format!("{path} on the servers is not the same as on this machine"),
            None => format!("{path} is on this machine, but not on the servers"),
        }
    }

    /// People edit on the machine that they launch from, so its copy is taken for the right one.
    fn fix(&self, own: Option<&str>, ssh_command: &[String]) -> String {
        let (common, holders) = &self.versions[0];
        let right = own.or(*common);
        let others = self.versions.iter().filter(|(checksum, _)| *checksum != right);
        let hosts: Vec<&str> = others.flat_map(|(_, hosts)| hosts).copied().collect();
        if own.is_some() {
            return format!("copy the file from here with `{}`", self.rsync(&hosts, ssh_command));
        }
        format!("copy the file by running this on {}: `{}`", holders[0], self.rsync(&hosts, &[]))
    }

    fn rsync(&self, hosts: &[&str], ssh_command: &[String]) -> String {
        let path = shell_word(&self.file.path);
        // -c, since a copy with the same size and time would be skipped; -s for odd names.
        let mut start = "rsync -pcs".to_owned();
        if !ssh_command.is_empty() && ssh_command != ["ssh"] {
            let line = ssh_command.iter().map(shell_word).join(" ");
            start += &format!(" -e {}", shell_word(&line));
        }
        match hosts {
            [host] => format!("{start} {path} {}:{path}", rsync_host(host)),
            _ => {
                let hosts = hosts.iter().map(|host| rsync_host(host)).join(" ");
                format!("for host in {hosts}; do {start} {path} \"$host\":{path}; done")
            }
        }
    }
}

/// rsync takes an IPv6 address only in brackets.
fn rsync_host(login: &str) -> String {
    shell_word(match split_login(login) {
        (Some(user), host) if host.contains(':') => format!("{user}@[{host}]"),
        (None, host) if host.contains(':') => format!("[{host}]"),
        _ => login.to_owned(),
    })
}
