//! `--forward-env`: which of the user's variables travel to the servers.

use wildmatch::WildMatch;

use super::Preparer;
use crate::plan::Environment;
use crate::text::{list, quoted};

/// Variables that are right on one machine only. They travel only if they are named in full.
const ONE_MACHINES: [&str; 2] = ["HCCL_IF_IP", "ASCEND_VISIBLE_DEVICES"];
/// Variables with these prefixes likely belong to the job, so the user is told if they stay behind.
const WATCHED_PREFIXES: [&str; 2] = ["HCCL_", "ASCEND_"];

impl Preparer<'_> {
    pub(super) fn forwarded_variables(&mut self) -> Environment {
        let spec = self.spec;
        let environment = &self.process_env.environment;
        let mut chosen = Environment::new();
        for pattern in &spec.forward_env {
            let matcher = WildMatch::new(pattern);
            let mut matching = environment.clone();
            matching.retain(|name, _| matcher.matches(name));
            if matching.is_empty() {
                self.warn(format!(
                    "--forward-env {} matches no exported variable",
                    quoted(pattern)
                ));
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
            self.note(format!("these variables stay on this machine: {staying}; --forward-env NAME carries one along"));
        }
        chosen
    }
}
