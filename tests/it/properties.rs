//! Seeded property tests of the library.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use ranktable::*;

use crate::support::case;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

const PIECES: &[&str] = &[
    "",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    "0",
    "-1",
    "64",
    "99999999999",
    "1.5",
    "null",
    "true",
    "{}",
    "[]",
    "\"\"",
    "//",
    "#",
    "\n",
    "\r",
    "“",
    "，",
    "\u{a0}",
    "\u{feff}",
    "...",
    "节",
    "%",
    "@",
    "-",
    "=",
    "\t",
    ";",
    " ",
];

pub fn mutations() -> impl Strategy<Value = Vec<(Index, usize, &'static str)>> {
    prop::collection::vec(
        (any::<Index>(), prop_oneof![0..3usize, 0..40usize], select(PIECES)),
        1..4,
    )
}

pub fn mutated(original: &[u8], edits: &[(Index, usize, &str)]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for (at, removed, piece) in edits {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..(start + removed).min(bytes.len()), piece.bytes());
    }
    bytes
}

fn specs() -> impl Strategy<Value = ClusterSpec> {
    let subnets = select(vec![
        vec![],
        vec!["10.1.0.0/16"],
        vec!["fd00::/64"],
        vec!["10.1.0.0/24", "10.2.0.7/24", "10.3.0.0/23"],
    ]);
    let chips = prop::option::of(select(&["910", "910B", "910_93", "310P", "950"][..]));
    let ids = prop::sample::subsequence((0..16).collect::<Vec<u32>>(), 1..=16).prop_shuffle();
    (1..12usize, any::<bool>(), prop_oneof![Just(Vec::new()), ids], subnets, chips).prop_map(
        |(servers, is_named, ids, subnets, chip)| {
            let mut spec = ClusterSpec::default();
            spec.servers = Some(servers);
            spec.hosts = if is_named {
                expand_hosts(&format!("10.0.0.[1-{servers}]")).unwrap()
            } else {
                Vec::new()
            };
            spec.device_ids = ids.into_iter().map(PhysicalDeviceId).collect();
            spec.device_subnets = subnets.iter().map(|subnet| subnet.parse().unwrap()).collect();
            spec.target.chip = chip.map(|chip| chip.parse().unwrap());
            if chip == Some("950") {
                (spec.hosts, spec.device_subnets) = Default::default();
            } else if servers % 3 == 0 {
                (spec.target.form, spec.super_pods) = (Some(Form::V1_2), Some(3));
            } else if servers % 2 == 0 {
                spec.target.reader = Some(Reader::MindIe);
            }
            spec
        },
    )
}

/// Gives every value of the table a turn at being something else.
fn replace_value(value: &mut serde_json::Value, path: &[Index], new: serde_json::Value) {
    let children: Vec<&mut serde_json::Value> = match value {
        serde_json::Value::Array(items) if !path.is_empty() && !items.is_empty() => {
            items.iter_mut().collect()
        }
        serde_json::Value::Object(members) if !path.is_empty() && !members.is_empty() => {
            members.values_mut().collect()
        }
        _ => return *value = new,
    };
    // Lists hold most of a table, so the path prefers them until near its end.
    let has_list = path.len() > 2 && children.iter().any(|child| child.is_array());
    let mut children: Vec<_> =
        children.into_iter().filter(|child| !has_list || child.is_array()).collect();
    let chosen = path[0].index(children.len());
    replace_value(children[chosen], &path[1..], new);
}

fn cases() -> Vec<Vec<u8>> {
    let mut paths: Vec<_> =
        std::fs::read_dir(case("")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn keys_in(value: &serde_json::Value) -> Vec<&str> {
    let members = value.as_object().into_iter().flatten();
    let own = members.flat_map(|(key, value)| [vec![key.as_str()], keys_in(value)].concat());
    own.chain(value.as_array().into_iter().flatten().flat_map(keys_in)).collect()
}

fn keeps_its_meaning(
    old: &Document,
    new: &Document,
    options: &ValidateOptions,
) -> Result<(), TestCaseError> {
    let texts = format!("{}\n{}", old.text(), new.text());
    let [before, after] = [old, new].map(|document| validate(document, options));
    if !before.is_valid() {
        return Ok(());
    }
    prop_assert!(
        after.is_valid() && before.chips().iter().all(|chip| after.chips().contains(chip)),
        "{texts}"
    );
    if let [Some(first), Some(second)] = [old, new].map(|document| load(document, options).table) {
        prop_assert!(diff((old, &first), (new, &second)).same_topology, "{texts}");
    }
    if let [Ok(first), Ok(second)] =
        [old, new].map(|document| serde_json::from_str(document.text()))
    {
        prop_assert_eq!(keys_in(&first), keys_in(&second));
    }
    Ok(())
}

fn survives(bytes: Vec<u8>) -> Result<(), TestCaseError> {
    let mut options = ValidateOptions::default();
    options.reader = bytes.len().is_multiple_of(4).then_some(Reader::MindIe);
    let document = Document::parse(bytes);
    let lines = document.text().split('\n').count();
    prop_assert!(
        validate(&document, &options)
            .diagnostics()
            .iter()
            .all(|found| (1..=lines).contains(&found.line))
    );
    if let Some(fixed) = fix(&document, &options) {
        prop_assert!(fix(&fixed.document, &options).is_none(), "{}", fixed.document.text());
        prop_assert!(!fixed.document.text().contains(char::REPLACEMENT_CHARACTER));
        keeps_its_meaning(&document, &fixed.document, &options)?;
    }
    let Loaded { report, table, .. } = load(&document, &options);
    prop_assert!(
        table.is_some() || !report.is_valid() || report.chips().is_empty(),
        "{}",
        document.text()
    );
    if let Some(table) = table {
        let own = diff((&document, &table), (&document, &table));
        prop_assert!(
            own.same_topology && (own.changes.is_empty() || !report.is_valid()),
            "{}",
            document.text()
        );
        prop_assert!(
            plan(&table, 0, &Host::default(), &PlanOptions::default()).is_ok()
                || !report.is_valid()
        );
        prop_assert!(table.to_json().contains("completed"));
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn whatever_gen_writes_validates_survives_a_round_trip_and_has_no_diff(spec in specs()) {
        let table = match generate(&spec) {
            Ok(table) => table,
            Err(error) => {
                // Only a chip's own limits on a choice of devices can stand in the way.
                prop_assert!(spec.target.chip.is_some() && !spec.device_ids.is_empty(), "{error}");
                return Ok(());
            }
        };
        let mut options = ValidateOptions::default();
        (options.chip, options.reader) = (spec.target.chip, spec.target.reader);
        options.allow = Vec::from_iter(spec.device_subnets.is_empty().then(|| "example-address".to_owned()));
        let document = Document::parse(table.to_json());
        let loaded = load(&document, &options);
        prop_assert_eq!(loaded.report.diagnostics(), []);
        let read = loaded.table.unwrap();
        prop_assert_eq!(&read, &table);
        prop_assert_eq!(generate(&spec).unwrap().to_json(), document.text());
        let changes = diff((&document, &table), (&Document::parse(read.to_json()), &read));
        prop_assert!(changes.same_topology && changes.same_checksum && changes.changes.is_empty());
    }

    #[test]
    fn the_plans_of_all_servers_cover_each_rank_once(spec in specs()) {
        let Ok(table) = generate(&spec) else { return Ok(()) };
        let plans = (0..table.servers().len()).map(|index| plan(&table, index, &Host::default(), &PlanOptions::default()).unwrap());
        let ranks: Vec<u32> = plans.flat_map(|plan| plan.processes).map(|process| process.rank.unwrap().0).collect();
        prop_assert!(ranks.into_iter().eq(0..table.rank_count() as u32));
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_damage_to_a_tables_text_causes_a_panic(bytes in select(cases()), edits in mutations()) {
        survives(mutated(&bytes, &edits))?;
    }

    #[test]
    fn no_value_in_a_wrong_place_causes_a_panic(
        bytes in select(cases()),
        path in prop::collection::vec(any::<Index>(), 1..9),
        new in select(&["null", "true", "-1", "0", "64", "1e30", "\"\"", "\"0\"", "\"4294967295\"", "\"::\"", "\",\"", "[]", "{}", "[{}]", "[[]]"][..]),
    ) {
        let Ok(mut table) = serde_json::from_slice(&bytes) else { return Ok(()) };
        replace_value(&mut table, &path, serde_json::from_str(new).unwrap());
        survives(table.to_string().into_bytes())?;
    }

    #[test]
    fn fix_keeps_the_meaning_of_a_table_with_slips_in_its_strings(
        bytes in select(cases()),
        slips in prop::collection::vec((any::<Index>(), select(&[" ", "6", "s", "２", ".0", "\u{a0}", "0", "+"][..])), 1..3),
    ) {
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        for (at, slip) in slips {
            let quotes: Vec<usize> = text.match_indices('"').map(|(at, _)| at).collect();
            prop_assume!(!quotes.is_empty());
            let nth = at.index(quotes.len());
            text.insert_str(quotes[nth] + usize::from(nth % 2 == 0), slip);
        }
        survives(text.into_bytes())?;
    }

    #[test]
    fn no_list_of_hosts_causes_a_panic_or_passes_for_an_option(edits in mutations()) {
        let bytes = mutated(b"node[01-03,7]-a[1-2],10.0.0.1 slots=8\nme@fd00::1\nb:4 # c\n", &edits);
        let listed = expand_hosts(&String::from_utf8_lossy(&bytes)).into_iter().chain(parse_hostfile(bytes));
        prop_assert!(listed.flatten().all(|host| !host.name.starts_with('-') && !host.name.contains([' ', ';', '"'])));
    }
}
