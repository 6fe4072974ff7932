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
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for module in used_modules(&lines.collect::<String>()) {
            match order.iter().position(|name| *name == module) {
                Some(used) => assert!(used <= place, "{path} uses {module}"),
                // A name that `lib.rs` exports could come from any module.
                None => assert!(own == "cli", "{path} takes {module} by way of lib.rs"),
            }
        }
    }
}

/// The first name of each path that starts at `crate`, also within braces.
fn used_modules(code: &str) -> Vec<String> {
    let first_name = |path: &str| {
        path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>()
    };
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        names.push(first_name(rest));
        let mut depth = 0;
        for (position, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                names.push(first_name(&rest[position + 1..]));
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{Name, store::{A, B}, job::C}; crate::plan::plan(x, y);";
    assert_eq!(used_modules(code), ["Name", "store", "job", "plan"]);
}
