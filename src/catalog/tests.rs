use super::operation::Hazard;
use serde_json::json;

use super::*;

fn classify(line: &str) -> OperationClass {
    let (route, summary) = line.split_once(" | ").unwrap_or((line, ""));
    let (method, path) = route.split_once(' ').unwrap();
    let paths = json!({ path: { method.to_lowercase(): { "summary": summary } } });
    let document = json!({ "openapi": "3.1.0", "paths": paths }).to_string();
    Catalog::parse_openapi(document.as_bytes())
        .unwrap()
        .operations[0]
        .class
}

fn list_routes(catalog: &Catalog) -> Vec<String> {
    catalog
        .operations
        .iter()
        .map(Operation::to_string)
        .collect()
}

#[test]
fn classifies_reads_and_changes() {
    for line in [
        "GET /chats/{id}/export",
        "GET /webhooks",
        "GET /sync/status",
        "GET /chats/{id}/share | Get shared chat",
        "POST /memories/search",
        "POST /notes:batchGet",
        "POST /store/namespaces | List namespaces",
    ] {
        assert_eq!(classify(line), OperationClass::ReadOnly, "{line}");
    }
    for line in [
        "POST /users/{id}/memories",
        "POST /chats/{id}/messages | Send a message",
        "POST /messages/{id}/read",
        "POST /threads/find | Get or create a thread",
        "POST /searches",
        "POST /lists",
        "GET /chats/{id}/archive | Archive a chat",
        "DELETE /notes/{id}",
    ] {
        assert_eq!(classify(line), OperationClass::Change, "{line}");
    }
}

#[test]
fn classifies_hazards_by_reason() {
    for (line, hazard) in [
        ("GET /logout", Hazard::LogsOut),
        ("GET /auth/sign-out", Hazard::LogsOut),
        ("GET /digest | Send the digest", Hazard::SendsMessage),
        ("POST /notes/{id}/email", Hazard::SendsMessage),
        (
            "POST /notes/{id}/print | Charges the account",
            Hazard::Charges,
        ),
        ("POST /billing/plan", Hazard::Charges),
        ("GET /keys/rotate", Hazard::ChangesCredentials),
        ("POST /webhooks", Hazard::RegistersWebhook),
        ("DELETE /users/{id}", Hazard::ChangesAccount),
        ("DELETE /notes", Hazard::RemovesManyRecords),
        ("DELETE /users/{user_id}/notes", Hazard::RemovesManyRecords),
        ("POST /chats/archive/all", Hazard::RemovesManyRecords),
        ("GET /cache/flush", Hazard::RemovesManyRecords),
        ("PUT /admin/models", Hazard::ChangesSystem),
    ] {
        assert_eq!(classify(line), OperationClass::Hazardous(hazard), "{line}");
    }
}

#[test]
fn parses_swagger_yaml_with_large_integers_and_cycles() {
    let document = "
swagger: 2.0
basePath: /api
security: [{ token: [] }]
paths:
  /notes:
    post:
      parameters: [{ name: note, in: body, schema: { $ref: '#/definitions/Note' } }]
      responses: { 201: { schema: { $ref: '#/definitions/Note' } } }
  /files/{id}:
    put:
      parameters: [{ name: upload, in: formData, type: file, required: true }]
    get: { security: [] }
  /../escape: { get: {} }
definitions:
  Note:
    required: [text]
    properties:
      text: { type: string }
      seed: { type: integer, minimum: -9223372036854776000 }
      parent: { $ref: '#/definitions/Note' }
";
    let catalog = Catalog::parse_openapi(document.as_bytes()).unwrap();
    assert_eq!(
        list_routes(&catalog),
        ["POST /notes", "PUT /files/{id}", "GET /files/{id}"]
    );
    let [create, upload, download] = &catalog.operations[..] else {
        unreachable!()
    };
    assert!(create.body.as_ref().unwrap().schema.is_required("text"));
    assert_eq!(
        create.response_schema.properties["seed"].kind,
        SchemaKind::Integer
    );
    assert_eq!(
        upload.body.as_ref().unwrap().encoding,
        BodyEncoding::Multipart
    );
    assert_eq!(
        (create.security, download.security),
        (Security::Required, Security::Public)
    );
    assert_eq!(create.to_relative_path("/"), "/api/notes");
    assert_eq!(create.to_relative_path("/gateway/api"), "/notes");
}

#[test]
fn keeps_no_value_of_a_har_file() {
    let build_entry = |method: &str, url: &str, response: &str| {
        json!({
            "request": {
                "method": method,
                "url": url,
                "cookies": [{ "name": "sid", "value": "private" }],
                "postData": { "mimeType": "application/json", "text": r#"{"text":"private"}"# },
            },
            "response": { "content": { "mimeType": "application/json", "text": response } },
        })
    };
    let entries = [
        build_entry(
            "POST",
            "https://app.test/api/notes?token=private",
            r#"{"id":"private"}"#,
        ),
        build_entry("GET", "https://app.test/api/notes/private", "{}"),
        build_entry("GET", "https://app.test/api/notes/17", "{}"),
        build_entry("GET", "https://app.test/api/users/privateer/files", "{}"),
        build_entry("GET", "https://app.test/main.js", ""),
        build_entry("POST", "https://analytics.test/collect", ""),
    ];
    let file = json!({ "log": { "entries": entries } }).to_string();
    let catalog = Catalog::parse_har(file.as_bytes(), None).unwrap();
    assert_eq!(
        list_routes(&catalog),
        [
            "POST /api/notes",
            "GET /api/notes/{note_id}",
            "GET /api/users/{user_id}/files"
        ]
    );
    assert!(!format!("{catalog:?}").contains("private"));
    let text_schema = &catalog.operations[0]
        .body
        .as_ref()
        .unwrap()
        .schema
        .properties["text"];
    assert_eq!(
        (text_schema.kind, text_schema.find_valid_value()),
        (SchemaKind::String, None)
    );
}

#[test]
fn matches_requests_and_exclusions() {
    let mut catalog = Catalog::default();
    for line in [
        "GET /notes/:id",
        "GET /notes/recent",
        "GET /admin/users",
        "GET /notes/{other}",
    ] {
        catalog
            .merge(Catalog::parse_endpoint(line).unwrap())
            .unwrap();
    }
    assert_eq!(catalog.operations.len(), 3);
    assert_eq!(
        catalog.find_operation("GET", "http://host/v1/notes/\0?a=b"),
        Some(0)
    );
    assert_eq!(catalog.find_operation("GET", "/notes/recent"), Some(1));
    assert_eq!(catalog.find_operation("PUT", "/notes/recent"), None);
    let list_excluded = |pattern| {
        let patterns = [RoutePattern::parse(pattern).unwrap()];
        Vec::from_iter(
            catalog
                .operations
                .iter()
                .map(|operation| operation.is_excluded(&patterns)),
        )
    };
    assert_eq!(list_excluded("GET /admin/*"), [false, false, true]);
    assert_eq!(list_excluded("/notes/{note_id}"), [true, false, false]);
    assert_eq!(list_excluded("POST /*"), [false, false, false]);
}

#[test]
fn refuses_input_past_the_limits() {
    let error = Catalog::parse_openapi(&vec![b' '; MAX_DOCUMENT_BYTES + 1]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the file is larger than the limit of 32 MiB"
    );
    let paths: serde_json::Map<_, _> = (0..10_001)
        .map(|number| (format!("/{number}"), json!({ "get": {} })))
        .collect();
    let document = json!({ "openapi": "3.0.0", "paths": paths }).to_string();
    assert_eq!(
        Catalog::parse_openapi(document.as_bytes()).unwrap_err(),
        CatalogError::TooManyOperations
    );
}
