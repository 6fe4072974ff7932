//! Resource limits, as `ulimit` sets them.

use procfs_core::FromRead;
use procfs_core::process::{LimitValue, Limits};
use rustix::process::{Resource, Rlimit, getrlimit};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Limit {
    pub resource: Resource,
    pub bounds: Rlimit,
}

/// The limits in another process's `/proc/self/limits` that differ from this process's limits.
pub(crate) fn changed_limits(text: &[u8]) -> Vec<Limit> {
    let Ok(limits) = Limits::from_read(text) else { return Vec::new() };
    let all = [
        (Resource::Cpu, limits.max_cpu_time),
        (Resource::Fsize, limits.max_file_size),
        (Resource::Data, limits.max_data_size),
        (Resource::Stack, limits.max_stack_size),
        (Resource::Core, limits.max_core_file_size),
        (Resource::Rss, limits.max_resident_set),
        (Resource::Nproc, limits.max_processes),
        (Resource::Nofile, limits.max_open_files),
        (Resource::Memlock, limits.max_locked_memory),
        (Resource::As, limits.max_address_space),
        (Resource::Locks, limits.max_file_locks),
        (Resource::Sigpending, limits.max_pending_signals),
        (Resource::Msgqueue, limits.max_msgqueue_size),
        (Resource::Nice, limits.max_nice_priority),
        (Resource::Rtprio, limits.max_realtime_priority),
        (Resource::Rttime, limits.max_realtime_timeout),
    ];
    let all = all.into_iter().map(|(resource, limit)| Limit {
        resource,
        bounds: Rlimit { current: bound(limit.soft_limit), maximum: bound(limit.hard_limit) },
    });
    all.filter(|limit| limit.bounds != getrlimit(limit.resource)).collect()
}

fn bound(value: LimitValue) -> Option<u64> {
    match value {
        LimitValue::Unlimited => None,
        LimitValue::Value(value) => Some(value),
    }
}
