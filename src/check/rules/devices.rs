//! Which devices a server may list, by chip.

use crate::check::cluster::{Cluster, DeviceEntry, Located, ServerEntry};
use crate::check::example::{Example, V1_0};
use crate::check::fields::Field;
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;
use crate::table::{Chip, Chips, Form};
use crate::text::{list, numbered};

pub(in crate::check) const RULES: &[&Rule] = &[
    &DEVICE_ID_RANGE,
    &DEVICE_ID_UNIQUE,
    &DEVICES_PER_SERVER_EQUAL,
    &DEVICE_COUNT_910,
    &DEVICE_SET_910,
    &MODULE_SYMMETRY_910B,
];

pub(in crate::check) const DEVICE_ID_RANGE: Rule = Rule {
    name: "device-id-range",
    severity: Error,
    demand: "A device_id must exist on servers with this chip.",
    why: "In 1.0 and 1.2, the highest id is 7 on 910, 15 on 910B and 910_93, and 31 on 310P. In \
          the pod-groups form, the highest id is 7. In the lab form, it is 7 on 910 and 31 on \
          other chips. It is 31 in 1.1, and 64 in 2.0.",
    cure: "write the N of /dev/davinciN, which starts again at 0 on each server",
    example: Example::swap(V1_0, r#""device_id": "33""#, r#""device_id": "1""#),
};

const DEVICE_ID_UNIQUE: Rule = Rule {
    name: "device-id-unique",
    severity: Error,
    demand: "A server must list each device only once.",
    why: "Two ranks cannot share a device.",
    cure: "use a different device for each rank",
    example: Example::swap(V1_0, r#""device_id": "0""#, r#""device_id": "1""#),
};

const DEVICES_PER_SERVER_EQUAL: Rule = Rule {
    name: "devices-per-server-equal",
    severity: Error,
    demand: "On 910 and 310P, every server must have the same number of devices.",
    why: "HCCL's algorithms for these chips assume servers of equal size. HCCL does not check this \
          in version 1.1.",
    cure: "use the same number of devices on every server",
    example: Example::shape(&[&[0, 1], &[0]], &[&[0, 1], &[0, 1]]).on(Chip::Ascend910),
};

const DEVICE_COUNT_910: Rule = Rule {
    name: "device-count-910",
    severity: Error,
    demand: "On 910, a server must have 1, 2, 4 or 8 devices.",
    why: "The links between a server's devices allow no other number. The rule does not apply to \
          PCIe cards with no HCCS link.",
    cure: "use 1, 2, 4 or 8 devices; on PCIe cards with no HCCS link, pass --allow device-count-910",
    example: Example::shape(&[&[0, 1, 2]], &[&[0, 1, 2, 3]]).on(Chip::Ascend910),
};

const DEVICE_SET_910: Rule = Rule {
    name: "device-set-910",
    severity: Error,
    demand: "On 910, a server that uses four devices must use a set that is wired together.",
    why: "Devices 0 to 3 form one mesh, and devices 4 to 7 form another. Device n is also linked \
          to device n+4.",
    cure: "use one of the sets 0123, 4567, 0145, 2367, 0246, 1357, 0347 and 1256",
    example: Example::shape(&[&[2, 3, 4, 5]], &[&[4, 5, 6, 7]]).on(Chip::Ascend910),
};

const MODULE_SYMMETRY_910B: Rule = Rule {
    name: "module-symmetry-910b",
    severity: Error,
    demand: "A single 910B server that uses both modules must use devices n and n+8 in pairs.",
    why: "Devices 0 to 7 are one module, and devices 8 to 15 are another. Device n is linked to \
          device n+8. If only one device of a pair is used, HCCL reports EI0010.",
    cure: "use the same positions in both modules, or use only one module; the rule does not apply \
           with HCCL_INTRA_ROCE_ENABLE=1, or to PCIe cards with no HCCS link",
    example: Example::shape(&[&[0, 1, 8]], &[&[0, 1, 8, 9]]).on(Chip::Ascend910B),
};

const WIRED_SETS: [u128; 8] = [0x0f, 0xf0, 0x33, 0xcc, 0x55, 0xaa, 0x99, 0x66];

/// Checks a device's id against the highest id that each chip takes in this form.
#[inline]
pub(in crate::check) fn check_id(
    id: Located<u32>,
    highest: impl Fn(Chip) -> u32,
    findings: &mut Findings,
) {
    if id.value > 7 {
        let refusing = Chips::matching(|chip| id.value > highest(chip)) & !Chips::A950;
        if !refusing.is_empty() {
            findings.at(&DEVICE_ID_RANGE, id.node).limit_of(refusing).cause(()).say(|| {
                let limits =
                    list(refusing.iter().map(|chip| format!("{} on {chip}", highest(chip))), 4);
                words(format!("device_id {} is too high", id.value))
                    .help(format!("{}; here the highest id is {limits}", DEVICE_ID_RANGE.cure))
            });
        }
    }
}

impl<'d> Field<'d> {
    #[inline(always)]
    pub fn device_id(
        self,
        highest: impl Fn(Chip) -> u32,
        findings: &mut Findings,
    ) -> Option<Located<'d, u32>> {
        let id = self.decimal(findings)?;
        check_id(id, highest, findings);
        Some(id)
    }
}

pub(in crate::check) fn check(cluster: &Cluster, findings: &mut Findings) {
    let is_countable = cluster.is_whole && !findings.is_partial;
    // HCCL counts the devices of only the server whose id sorts first. Outside 1.1, the other
    // servers must have the same number.
    let counted =
        cluster.servers.iter().min_by_key(|server| server.id.as_ref().map(|id| &id.value));
    for (server, devices) in cluster.iter() {
        let ids = check_unique(server, devices, findings);
        if !is_countable {
            continue;
        }
        let is_counted = cluster.form != Form::V1_1
            || counted.is_some_and(|first| first.devices == server.devices);
        if is_counted && !matches!(devices.len(), 1 | 2 | 4 | 8) {
            findings
                .at(&DEVICE_COUNT_910, server.list)
                .limit_of(Chips::A910)
                .cause(())
                .say(|| server.size_text());
        }
        if let Some(ids) = ids {
            check_wiring(server, ids, cluster.servers.len() == 1, findings);
        }
    }
    if is_countable && cluster.form != Form::V1_1 {
        check_equal(cluster, findings);
    }
}

/// Reports repeated ids. Returns a bit for each id, if all ids are known and distinct.
pub(in crate::check) fn check_unique(
    server: &ServerEntry,
    devices: &[DeviceEntry],
    findings: &mut Findings,
) -> Option<u128> {
    let mut seen = 0u128;
    for id in devices.iter().filter_map(|device| device.id).filter(|id| id.value < u128::BITS) {
        if seen & (1 << id.value) != 0 {
            let cause = (server.devices.start, id.value);
            findings.at(&DEVICE_ID_UNIQUE, id.node).cause(cause).say(|| {
                let mut ids = devices.iter().filter_map(|device| device.id);
                let first = ids.find(|first| first.value == id.value).unwrap_or(id);
                words(format!("server {} lists device {} twice", server.name(), id.value))
                    .see(first.node, "first listed here")
            });
        }
        seen |= 1 << id.value;
    }
    (seen.count_ones() as usize == devices.len()).then_some(seen)
}

fn check_wiring(server: &ServerEntry, ids: u128, is_alone: bool, findings: &mut Findings) {
    let listed = (0..u128::BITS).filter(|id| ids >> id & 1 == 1);
    let listing = || format!("server {} has {}", server.name(), numbered("device", listed.clone()));
    if ids.count_ones() == 4 && !WIRED_SETS.contains(&ids) {
        let message = || format!("{}, which are not wired together", listing());
        findings.at(&DEVICE_SET_910, server.list).limit_of(Chips::A910).cause(()).say(message);
    }
    // HCCL treats every eight ids as a module, and compares them only if there are two.
    let [low, others @ ..] = ids.to_le_bytes();
    let mut others = others.into_iter().filter(|module| *module != 0);
    if is_alone
        && low != 0
        && others.next().is_some_and(|high| high != low)
        && others.next().is_none()
    {
        let message = || format!("{}, which differ between its two modules", listing());
        findings.at(&MODULE_SYMMETRY_910B, server.list).limit_of(Chips::A2).say(message);
    }
}

fn check_equal(cluster: &Cluster, findings: &mut Findings) {
    let Some((first, rest)) = cluster.servers.split_first() else { return };
    for server in rest.iter().filter(|server| server.devices.len() != first.devices.len()) {
        let draft = findings.at(&DEVICES_PER_SERVER_EQUAL, server.list).cause(());
        draft.limit_of(Chips::A910 | Chips::A310P).say(|| {
            let own = server.size_text();
            format!("{own}, but server {} has {}", first.name(), first.devices.len())
        });
    }
}
