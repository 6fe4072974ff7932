//! `--forward-env`: which of the user's variables travel to the servers.

use wildmatch::WildMatch;

use crate::event::Remark;
use crate::plan::Environment;
use crate::spec::JobSpec;
use crate::text::{list, quoted};

/// Each is right on one machine only, and so travels only under its full name.
const ONE_MACHINES: [&str; 2] = ["HCCL_IF_IP", "ASCEND_VISIBLE_DEVICES"];
/// Without these, a job on other servers is likely not the one that the user has set up.
const WATCHED_PREFIXES: [&str; 2] = ["HCCL_", "ASCEND_"];

pub(super) fn choose(
    spec: &JobSpec,
    environment: &Environment,
    remark: &mut dyn FnMut(Remark),
) -> Environment {
    let mut chosen = Environment::new();
    for pattern in &spec.forward_env {
        let matcher = WildMatch::new(pattern);
        let mut matching = environment.clone();
        matching.retain(|name, _| matcher.matches(name));
        if matching.is_empty() {
            let pattern = quoted(pattern);
            remark(Remark::Warning(format!(
                "--forward-env {pattern} matches no exported variable"
            )));
        }
        matching.retain(|name, _| name == pattern || !ONE_MACHINES.contains(&name.as_str()));
        chosen.append(&mut matching);
    }
    let staying = environment.keys().filter(|name| {
        let is_given = spec.env.iter().any(|(given, _)| given == *name);
        let is_watched = WATCHED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        is_watched && !is_given && !chosen.contains_key(*name)
    });
    let staying = list(staying, 16);
    if !staying.is_empty() {
        remark(Remark::Note(format!(
            "these variables stay on this machine: {staying}; --forward-env NAME carries one along"
        )));
    }
    chosen
}
