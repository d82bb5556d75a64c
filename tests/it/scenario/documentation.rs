//! The documented examples, the shipped scenarios and the committed schema are valid and current.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::load_scenario;

fn get_project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn loads_every_reference_example() {
    let reference = fs::read_to_string(get_project_path("docs/scenario.md")).unwrap();
    let examples: Vec<Map<String, Value>> = (reference.split("```yaml\n").skip(1))
        .map(|rest| serde_saphyr::from_str(rest.split("```").next().unwrap()).unwrap())
        .collect();
    assert!(examples.len() > 5);
    for example in &examples {
        // Later examples contain only the keys that differ from the first.
        let mut merged = examples[0].clone();
        merged.extend(example.clone());
        load_scenario(&format!("{:#}", Value::from(merged)));
    }
}

#[test]
fn loads_every_shipped_scenario() {
    let pattern = get_project_path("scenarios/*.yaml");
    let files: Vec<_> = glob::glob(pattern.to_str().unwrap()).unwrap().collect();
    assert!(files.len() > 10);
    for file in files {
        load_scenario(&fs::read_to_string(file.unwrap()).unwrap());
    }
}

#[test]
fn committed_schema_matches_generated_schema() {
    let printed = crate::support::build_scopeleak_command()
        .arg("schema")
        .output()
        .unwrap()
        .stdout;
    let committed = fs::read(get_project_path("docs/scenario.schema.json")).unwrap();
    assert!(
        printed == committed,
        "run `cargo run -- schema > docs/scenario.schema.json`"
    );
}
