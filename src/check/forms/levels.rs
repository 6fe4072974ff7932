//! Version 2.0: the layers of the network, and the instances that ranks form on each.

use std::borrow::Cow;

use foldhash::HashMap;

use super::endpoints::Endpoints;
use crate::check::cluster::Located;
use crate::check::example::{Example, V2_0};
use crate::check::fields::{Field, Shape, optional, required};
use crate::check::findings::{Findings, words};
use crate::check::numbers::at_most;
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;
use crate::format::Node;
use crate::text::{count, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[
    &LEVEL_COUNT,
    &NET_LAYER_RANGE,
    &NET_LAYER_ORDER,
    &LAYER_ZERO_REQUIRED,
    &NET_TYPE_KNOWN,
    &NET_TYPE_SUPPORTED,
    &LOCAL_ID_UNIQUE,
    &ADDR_COUNT_EQUAL,
];

const LEVEL_COUNT: Rule = Rule {
    name: "level-count",
    severity: Error,
    demand: "A rank must have at most 8 levels.",
    why: "HCCL has layers 0 to 7.",
    cure: "list each layer once",
    example: Example::swap(V2_0, r#""0/5"]}]}, {}, {}, {}, {}, {}, {}, {}]"#, r#""0/5"]}]}]"#),
};

const NET_LAYER_RANGE: Rule = Rule {
    name: "net-layer-range",
    severity: Error,
    demand: "net_layer must be from 0 to 7.",
    why: "Layer 0 is the rack. Layers above it may be skipped.",
    cure: "write a layer from 0 to 7",
    example: Example::swap(V2_0, r#""net_layer": 8"#, r#""net_layer": 1"#),
};

const NET_LAYER_ORDER: Rule = Rule {
    name: "net-layer-order",
    severity: Error,
    demand: "A rank's layers must be in increasing order.",
    why: "HCCL rejects a layer that is repeated, or that comes after a higher layer.",
    cure: "list each layer once, from 0 upwards",
    example: Example::swap(V2_0, r#""net_layer": 0"#, r#""net_layer": 1"#),
};

const LAYER_ZERO_REQUIRED: Rule = Rule {
    name: "layer-zero-required",
    severity: Error,
    demand: "Every rank must be in an instance on layer 0.",
    why: "HCCL builds its graph from layer 0. If a rank's net_type differs from the net_type of \
          the first rank in its instance, HCCL leaves the rank out of the instance and prints no \
          warning.",
    cure: "add a level with \"net_layer\": 0 to the rank, with the same net_type as the other \
           ranks in its rack",
    example: Example::swap(V2_0, r#""net_type": "CLOS""#, r#""net_type": "TOPO_FILE_DESC""#),
};

const NET_TYPE_KNOWN: Rule = Rule {
    name: "net-type-known",
    severity: Error,
    demand: "net_type must be a type that HCCL knows, in capital letters.",
    why: "The types are TOPO_FILE_DESC, CLOS (the default), 1DMESH, 2DMESH, A3_SERVER and \
          A2_AX_SERVER.",
    cure: "write \"TOPO_FILE_DESC\" on layer 0 and \"CLOS\" above it",
    example: Example::swap(V2_0, r#""clos""#, r#""CLOS""#),
};

const NET_TYPE_SUPPORTED: Rule = Rule {
    name: "net-type-supported",
    severity: Error,
    demand: "net_type must be TOPO_FILE_DESC on layer 0, and CLOS on higher layers.",
    why: "HCCL can parse the other types, but fails when it builds its graph. HCCL accepts CLOS on \
          layer 0, but the manuals do not allow it. An instance has the type of its first rank.",
    cure: NET_TYPE_KNOWN.cure,
    example: Example::swap(V2_0, r#""1DMESH""#, r#""CLOS""#),
};

const LOCAL_ID_UNIQUE: Rule = Rule {
    name: "local-id-unique",
    severity: Error,
    demand: "Two ranks of a layer 0 instance must not have the same local_id.",
    why: "local_id is the device's position in the rack's topology file.",
    cure: "write each device's own position, or use a different net_instance_id for each rack",
    example: Example::swap(V2_0, r#""local_id": 0"#, r#""local_id": 1"#),
};

const ADDR_COUNT_EQUAL: Rule = Rule {
    name: "addr-count-equal",
    severity: Error,
    demand: "All ranks of an instance must have the same number of addresses.",
    why: "HCCL compares the numbers on each layer.",
    cure: "list the same ports for every rank of the instance",
    example: Example::swap(
        V2_0,
        "",
        r#"{"addr_type": "IPV4", "addr": "10.1.0.2", "ports": ["0/0"]}"#,
    ),
};

const LEVEL: Shape<5> = Shape(
    "level",
    [
        required("net_layer"),
        required("net_instance_id"),
        required("rank_addr_list"),
        optional("net_type"),
        optional("net_attr"),
    ],
);
const TOPO_FILE: &str = "TOPO_FILE_DESC";
const CLOS: &str = "CLOS";
const NET_TYPES: &[&str] = &[TOPO_FILE, CLOS, "1DMESH", "2DMESH", "A3_SERVER", "A2_AX_SERVER"];

/// The instances seen so far.
#[derive(Default)]
pub(super) struct Network<'d> {
    positions: HashMap<(u32, Cow<'d, str>), usize>,
    instances: Vec<Level<'d>>,
    local_ids: HashMap<(usize, u32), Node<'d>>,
}

/// What the ranks of an instance must agree on. The first rank's level stands for the instance.
#[derive(Clone, Copy)]
struct Level<'d> {
    net_type: Option<Located<'d, &'static str>>,
    addresses: Option<Located<'d, usize>>,
}

impl<'d> Network<'d> {
    /// Checks one rank's levels, and returns its instance on layer 0.
    pub fn read(
        &mut self,
        level_list: Field<'d>,
        local_id: Option<Located<'d, u32>>,
        endpoints: &mut Endpoints<'d>,
        findings: &mut Findings,
    ) -> Option<usize> {
        let list = level_list.array(findings)?;
        let amount = list.items().count();
        if amount > 8 {
            findings
                .at(&LEVEL_COUNT, list)
                .cause(())
                .say(|| format!("this rank has {amount} levels, but the maximum is 8"));
            return None;
        }
        let mut rack = None;
        let mut below = None;
        let mut may_have_zero = false;
        for node in list.items() {
            let Some((layer, instance)) = self.read_level(node, endpoints, findings) else {
                may_have_zero = true;
                continue;
            };
            if let Some(below) = below.replace(layer.value).filter(|below| *below >= layer.value) {
                let message = || format!("layer {} comes after layer {below}", layer.value);
                findings.at(&NET_LAYER_ORDER, layer.node).cause(()).say(message);
            }
            if layer.value == 0 {
                rack = rack.or(instance);
                may_have_zero = true;
            }
        }
        if !may_have_zero {
            findings
                .at(&LAYER_ZERO_REQUIRED, list)
                .cause(())
                .say(|| "this rank has no level on layer 0");
        }
        if let Some((rack, id)) = rack.zip(local_id)
            && let Some(first) = self.local_ids.insert((rack, id.value), id.node)
        {
            findings.at(&LOCAL_ID_UNIQUE, id.node).cause(rack).say(|| {
                words(format!("two ranks of one layer 0 instance have local_id {}", id.value))
                    .see(first, "also used here")
            });
        }
        rack
    }

    fn read_level(
        &mut self,
        node: Node<'d>,
        endpoints: &mut Endpoints<'d>,
        findings: &mut Findings,
    ) -> Option<(Located<'d, u32>, Option<usize>)> {
        let [net_layer, instance_id, address_list, net_type, net_attr] =
            LEVEL.read(node, findings)?;
        net_attr.text(findings);
        let net_type = match net_type.value {
            Some(_) => super::endpoints::keyword(&NET_TYPE_KNOWN, net_type, NET_TYPES, findings),
            None => Some(Located { value: CLOS, node }),
        };
        let level = Level { net_type, addresses: endpoints.read(address_list, findings) };
        let id = instance_id.name(1..=1024, findings);
        let layer = at_most(7, &NET_LAYER_RANGE, net_layer, findings)?;
        let Some(id) = id else { return Some((layer, None)) };
        let position =
            *self.positions.entry((layer.value, id.value)).or_insert(self.instances.len());
        match self.instances.get(position) {
            Some(first) => check_agreement(layer.value, *first, level, findings),
            None => {
                check_supported(layer.value, level, findings);
                self.instances.push(level);
            }
        }
        Some((layer, Some(position)))
    }
}

fn check_supported(layer: u32, first: Level, findings: &mut Findings) {
    let expected = if layer == 0 { TOPO_FILE } else { CLOS };
    if let Some(Located { value, node }) =
        first.net_type.filter(|net_type| net_type.value != expected)
    {
        let draft = findings
            .at(&NET_TYPE_SUPPORTED, node)
            .tolerated_if(value == CLOS)
            .cause((layer, value));
        draft.say(|| format!("layer {layer} is of type {value}, but should be {expected}"));
    }
}

fn check_agreement(layer: u32, first: Level, this: Level, findings: &mut Findings) {
    if let Some((expected, own)) =
        first.net_type.zip(this.net_type).filter(|(expected, own)| expected.value != own.value)
    {
        let draft = match layer {
            0 => findings.at(&LAYER_ZERO_REQUIRED, own.node),
            _ => findings.at(&NET_TYPE_SUPPORTED, own.node).tolerated(),
        };
        draft.cause("left out").say(|| {
            let types =
                format!("its net_type is {}, not {}", quoted(own.value), quoted(expected.value));
            words(format!("this rank is left out of its layer {layer} instance: {types}"))
                .see(expected.node, "the instance's first rank")
        });
    }
    if let Some((expected, own)) =
        first.addresses.zip(this.addresses).filter(|(expected, own)| expected.value != own.value)
    {
        findings.at(&ADDR_COUNT_EQUAL, own.node).cause(expected.node.span().start).say(|| {
            words(format!(
                "this rank has {} on layer {layer}, but its instance has {}",
                count(own.value, "address"),
                expected.value
            ))
            .see(expected.node, "the instance's first rank")
        });
    }
}
