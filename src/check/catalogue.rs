//! All rules, by family.

use super::rule::Rule;
use super::{fields, forms, numbers, rules};

impl Rule {
    /// Every rule, under the heading of its family.
    pub const FAMILIES: &[(&str, &[&Rule])] = &[
        ("The text", rules::syntax::RULES),
        ("The file", rules::file::RULES),
        ("Version and status", forms::header::RULES),
        ("Keys and types", fields::RULES),
        ("Numbers", numbers::RULES),
        ("Servers", rules::servers::RULES),
        ("Ranks", rules::ranks::RULES),
        ("Devices", rules::devices::RULES),
        ("Addresses", rules::addresses::RULES),
        ("Required addresses", rules::reachability::RULES),
        ("Ports and optional keys", rules::settings::RULES),
        ("Super pods", rules::super_pods::RULES),
        ("Backup links", rules::backup::RULES),
        ("CANN releases", rules::releases::RULES),
        ("The pod-groups and lab forms", forms::group_list::RULES),
        ("Version 1.1", forms::node_list::RULES),
        ("Version 2.0: ranks", forms::rank_list::RULES),
        ("Version 2.0: layers", forms::levels::RULES),
        ("Version 2.0: addresses", forms::endpoints::RULES),
        ("MindIE", rules::mindie::RULES),
        ("vllm-ascend", forms::vllm_pd::RULES),
        ("Global tables", forms::global::RULES),
        ("Cross-cluster tables", forms::cross_cluster::RULES),
        ("Your own rules", rules::site_schema::RULES),
    ];

    pub fn all() -> impl Iterator<Item = &'static Rule> + Clone {
        Self::FAMILIES.iter().flat_map(|(_, rules)| rules.iter().copied())
    }

    pub fn family(heading: &str) -> impl Iterator<Item = &'static Rule> {
        let family = Self::FAMILIES.iter().filter(move |(name, _)| *name == heading);
        family.flat_map(|(_, rules)| rules.iter().copied())
    }

    pub fn named(name: &str) -> Option<&'static Rule> {
        Self::all().find(|rule| rule.name == name)
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;
    use crate::check::{fix, validate};
    use crate::format::Document;

    #[test]
    fn each_bad_example_breaks_its_rule_and_each_good_one_is_clean() {
        for rule in Rule::all() {
            let [bad, good] = rule.example.samples();
            let found = validate(&Document::parse(bad.table), &bad.options);
            assert!(
                found.diagnostics().iter().any(|found| found.rule == rule.name),
                "{}: {found:#?}",
                rule.name
            );
            let found = validate(&Document::parse(good.table), &good.options);
            assert_eq!(found.diagnostics(), [], "{}", rule.name);
        }
    }

    #[test]
    fn what_is_called_fixable_is_fixed_and_stays_so() {
        for rule in Rule::all().filter(|rule| rule.name != "file-size") {
            let [bad, _] = rule.example.samples();
            let document = Document::parse(bad.table);
            let is_fixable =
                validate(&document, &bad.options).diagnostics().iter().any(|found| found.fixable);
            let fixed = fix(&document, &bad.options);
            assert_eq!(fixed.is_some(), is_fixable, "{}", rule.name);
            if let Some(fixed) = fixed {
                assert_eq!(
                    validate(&fixed.document, &bad.options).diagnostics(),
                    [],
                    "{}",
                    rule.name
                );
                assert!(fix(&fixed.document, &bad.options).is_none(), "{}", rule.name);
            }
        }
    }

    #[test]
    fn names_are_unique() {
        let names: std::collections::BTreeSet<_> = Rule::all().map(|rule| rule.name).collect();
        assert_eq!(names.len(), Rule::all().count());
    }
}
