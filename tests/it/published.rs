//! The checked-in files that the code generates. `UPDATE=1 cargo test` writes them anew.

use ranktable::{Dialect, Form, Severity};
use serde_json::Value;

use crate::conformance::judge;
use crate::support::{Sandbox, case, repository};

fn assert_current(path: &str, arguments: &str) {
    let generated = Sandbox::new().run(arguments).ok().out;
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(repository(path), &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(repository(path)).unwrap() == generated,
        "{path} is not what `ranktable {arguments}` prints"
    );
}

#[test]
fn the_schemas_and_the_rule_page_are_current() {
    for form in Form::ALL {
        assert_current(&format!("schemas/{form}.schema.json"), &format!("schema {form}"));
    }
    assert_current("schemas/events.schema.json", "schema events");
    assert_current("docs/rules.md", "explain --format markdown");
}

#[test]
fn each_schema_takes_the_sound_fixtures_and_refuses_the_malformed() {
    for form in Form::ALL {
        let schema: Value = serde_json::from_slice(
            &std::fs::read(repository(&format!("schemas/{form}.schema.json"))).unwrap(),
        )
        .unwrap();
        let validator = jsonschema::validator_for(&schema).unwrap();
        let (mut sound, mut malformed) = (0, 0);
        for path in std::fs::read_dir(case("")).unwrap().map(|entry| entry.unwrap().path()) {
            let report = judge(&path, None);
            let Ok(table) = serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()) else {
                continue;
            };
            let errors =
                report.diagnostics().iter().filter(|found| found.severity == Severity::Error);
            // These keys are required only beside certain others, which the schemas leave to
            // `validate`.
            let mut errors = errors.filter(|found| {
                !["device_ip", "sdid", "replaced_local_id"]
                    .iter()
                    .any(|key| found.pointer.ends_with(key))
            });
            if report.dialect() != Some(Dialect::Hccl(*form)) {
                continue;
            } else if report.diagnostics().is_empty() {
                assert!(validator.is_valid(&table), "{path:?}: {:?}", validator.validate(&table));
                sound += 1;
            } else if errors
                .any(|found| ["missing-field", "wrong-type", "empty-list"].contains(&found.rule))
            {
                assert!(!validator.is_valid(&table), "{path:?}");
                malformed += 1;
            }
        }
        assert!(sound > 0 && malformed > 0, "{form}: {sound} sound, {malformed} malformed");
    }
}
