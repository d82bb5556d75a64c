//! The reference documents every key of the JSON Schema.

use serde_json::Value;

#[test]
fn reference_documents_every_schema_key() {
    let reference = include_str!("../../../docs/scenario.md");
    let schema: Value = serde_json::from_str(&crate::scenario::generate_json_schema()).unwrap();
    let types = [
        "Generate",
        "Principal",
        "Auth",
        "Jwt",
        "OAuth2",
        "Store",
        "Request",
        "Mcp",
        "A2a",
        "Sql",
        "Sink",
        "Tls",
    ];
    for definition in types
        .map(|name| &schema["definitions"][name])
        .into_iter()
        .chain([&schema])
    {
        for key in definition["properties"].as_object().unwrap().keys() {
            assert!(reference.contains(key.trim_start_matches('$')), "{key}");
        }
    }
}
