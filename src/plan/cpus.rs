//! Each process's own share of the CPUs near its device.

use std::collections::BTreeMap;

use super::layout::Slot;
use crate::host::Host;
use crate::text::count;

/// The CPUs of each slot, and a note if they are less than what was asked for.
pub(super) fn share_out(slots: &[Slot], host: &Host) -> (Vec<Vec<u32>>, Option<String>) {
    let pools: Option<Vec<Vec<u32>>> = slots.iter().map(|slot| cpus_near(slot, host)).collect();
    let reason = match pools.map(|pools| divide(&pools)) {
        Some(shares) if are_exclusive(&shares) => return (shares, None),
        Some(_) => "the job may use too few of the CPUs near the devices",
        None => "it is not known which CPUs are near the devices",
    };
    let shares = divide(&vec![host.cpus.clone(); slots.len()]);
    let sharing = if host.cpus.len() < slots.len() { ", and some ranks share a CPU" } else { "" };
    let cpus = count(host.cpus.len(), "allowed CPU");
    (shares, Some(format!("{reason}, so ranks get equal slices of the {cpus}{sharing}")))
}

/// The allowed CPUs that are near the slot's devices, if that is known for every device.
fn cpus_near(slot: &Slot, host: &Host) -> Option<Vec<u32>> {
    let lists: Vec<_> =
        slot.devices.iter().map(|id| host.near_cpus.get(id)).collect::<Option<_>>()?;
    let is_near = |cpu: &u32| lists.iter().any(|near| near.contains(cpu));
    Some(host.cpus.iter().copied().filter(is_near).collect())
}

/// Slots with the same pool get equal slices of it, or a CPU each in turn if it is too small.
fn divide(pools: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let mut members = BTreeMap::<&[u32], Vec<usize>>::new();
    for (index, pool) in pools.iter().enumerate() {
        members.entry(pool).or_default().push(index);
    }
    let mut shares = vec![Vec::new(); pools.len()];
    for (pool, indices) in members {
        let slices = pool.chunks((pool.len() / indices.len()).max(1)).cycle();
        for (index, slice) in indices.into_iter().zip(slices) {
            shares[index] = slice.to_vec();
        }
    }
    shares
}

fn are_exclusive(shares: &[Vec<u32>]) -> bool {
    let mut all = shares.concat();
    all.sort_unstable();
    shares.iter().all(|share| !share.is_empty()) && all.is_sorted_by(|a, b| a < b)
}
