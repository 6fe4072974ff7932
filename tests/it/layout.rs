//! The layout of `src`, as ARCHITECTURE.md gives it.

use std::fs::read_to_string;

use crate::support::repository;

#[test]
fn a_module_uses_only_those_above_it_in_the_map() {
    let map = read_to_string(repository("ARCHITECTURE.md")).unwrap();
    let rows = map.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let names = rows.flat_map(|row| row.split(", ")).map(|name| name.trim_matches(['`', '/']));
    let order: Vec<&str> = names.map(|name| name.trim_end_matches(".rs")).collect();
    for entry in walkdir::WalkDir::new(repository("src")).into_iter().flatten() {
        let path = entry.path().strip_prefix(repository("src")).unwrap().to_str().unwrap();
        let own = path.split(['/', '.']).next().unwrap();
        if !path.ends_with(".rs") || ["lib", "main"].contains(&own) {
            continue;
        }
        let place = order
            .iter()
            .position(|name| *name == own)
            .unwrap_or_else(|| panic!("the map lacks {own}"));
        let text = read_to_string(entry.path()).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let used = code
            .flat_map(|line| line.split("crate::").skip(1))
            .filter_map(|rest| rest.split_once("::"));
        for (module, _) in used {
            assert!(!order[place + 1..].contains(&module), "{path} uses {module}");
        }
    }
}
