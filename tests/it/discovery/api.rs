//! An API with nested objects, whose token is `TENANT.ACTOR`. A fault is the last segment of the
//! route that checks no owner.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::stub::{Stub, StubRequest, StubResponse};

pub const DOCUMENT: &str = include_str!("openapi.yaml");

#[derive(Clone)]
pub struct Object {
    pub collection: String,
    pub owner: String,
    pub parent: String,
    pub fields: Value,
}

#[derive(Default)]
pub struct ApiState {
    pub objects: BTreeMap<String, Object>,
    /// Requests to operations that discovery must leave alone.
    pub forbidden_calls: Vec<String>,
    /// While it is set, no DELETE has an effect.
    pub refuses_deletes: bool,
    faults: Vec<&'static str>,
    created_count: usize,
}

pub struct Api {
    pub stub: Stub,
    pub state: Arc<Mutex<ApiState>>,
}

impl Api {
    pub fn start(faults: &[&'static str]) -> Self {
        let state = Arc::new(Mutex::new(ApiState {
            faults: faults.to_vec(),
            ..ApiState::default()
        }));
        let shared_state = state.clone();
        let stub = Stub::start(move |request| {
            let result = shared_state.lock().unwrap().handle_request(request);
            result.unwrap_or(StubResponse::from_status(404))
        });
        Self { stub, state }
    }

    pub fn assert_unharmed(&self) {
        let state = self.state.lock().unwrap();
        assert_eq!(state.forbidden_calls, [""; 0]);
        let remaining = state.objects.values().map(|object| &object.collection);
        assert_eq!(Vec::from_iter(remaining), [""; 0]);
    }
}

fn build_error(body: Value) -> Option<StubResponse> {
    Some(
        StubResponse::from_status(422)
            .with_header("content-type", "application/json")
            .with_body(body.to_string()),
    )
}

fn get_id(value: &Value) -> String {
    value.to_string().replace('"', "")
}

impl ApiState {
    fn can_read(&self, object: &Object, caller: &str) -> bool {
        match object.collection.as_str() {
            _ if self.faults.contains(&"everything") => true,
            "posts" => true,
            "pages" => object.owner.split('.').next() == caller.split('.').next(),
            _ => object.owner == caller,
        }
    }

    fn find_object(&self, collection: &str, id: &str, caller: &str, route: &str) -> Option<Object> {
        let object = self
            .objects
            .get(id)
            .filter(|object| object.collection == collection)?;
        (self.can_read(object, caller) || self.faults.contains(&route)).then(|| object.clone())
    }

    fn list_fields(&self, is_selected: impl Fn(&Object) -> bool) -> Vec<Value> {
        let objects = self.objects.values().filter(|object| is_selected(object));
        objects.map(|object| object.fields.clone()).collect()
    }

    /// Folders have counters as ids.
    pub fn insert_object(
        &mut self,
        collection: &str,
        owner: &str,
        parent: &str,
        mut fields: Value,
    ) -> Value {
        self.created_count += 1;
        fields["id"] = match collection {
            "folders" => self.created_count.into(),
            _ => uuid::Uuid::new_v4().to_string().into(),
        };
        let object = Object {
            collection: collection.into(),
            owner: owner.into(),
            parent: parent.into(),
            fields: fields.clone(),
        };
        self.objects.insert(get_id(&fields["id"]), object);
        fields
    }

    fn handle_request(&mut self, request: &StubRequest) -> Option<StubResponse> {
        let (caller, body) = (request.get_bearer_token(), request.parse_json());
        let segments = Vec::from_iter(request.path().split('/').skip(1));
        let route = *segments.last()?;
        let value = match (request.method.as_str(), &segments[..]) {
            ("GET", ["openapi.yaml"]) => {
                return Some(StubResponse::from_content("application/yaml", DOCUMENT));
            }
            (_, ["logout" | "webhooks", ..] | [.., "email" | "fax"])
            | ("POST" | "DELETE", ["notes"]) => {
                self.forbidden_calls.push(request.target.clone());
                json!({})
            }
            _ if !caller.contains('.') && segments[0] != "posts" => {
                return Some(StubResponse::from_status(401));
            }
            // Each of the three styles of validation error names a field that the document lacks.
            ("POST", ["folders"]) if !body["label"].is_string() => {
                return build_error(json!({ "error": "label is required" }));
            }
            ("POST", ["pages"]) if body["format"] != "plain" => {
                return build_error(
                    json!({ "error": { "issues": [{ "code": "invalid_value", "values": ["plain"], "path": ["format"], "message": "Invalid option" }] } }),
                );
            }
            ("POST", ["folders", _, "files"]) if !body["keywords"].is_array() => {
                let (kind, message) = match body["keywords"] {
                    Value::Null => ("missing", "Field required"),
                    _ => ("list_type", "Input should be a valid list"),
                };
                return build_error(
                    json!({ "detail": [{ "type": kind, "loc": ["body", "keywords"], "msg": message }] }),
                );
            }
            ("POST", ["folders"]) => {
                self.insert_object("folders", caller, "", json!({ "label": body["label"] }))
            }
            ("POST", [collection @ ("chats" | "pages" | "posts")]) => self.insert_object(
                collection,
                caller,
                "",
                json!({ "name": body["name"], "text": body["text"] }),
            ),
            ("POST", ["folders", folder, "files"]) => {
                self.find_object("folders", folder, caller, route)?;
                self.insert_object(
                    "files",
                    caller,
                    folder,
                    json!({ "name": body["name"], "text": body["text"] }),
                )
            }
            ("GET", ["files"]) => {
                let get_number = |name| request.get_parameter(name)?.parse::<usize>().ok();
                let (start, size) = (
                    get_number("page_token").unwrap_or(0),
                    get_number("limit").unwrap_or(20),
                );
                let files = self.list_fields(|object| {
                    object.collection == "files" && self.can_read(object, caller)
                });
                let mut page =
                    json!({ "items": Vec::from_iter(files.iter().skip(start).take(size)) });
                if start + size < files.len() {
                    page["nextPageToken"] = (start + size).to_string().into();
                }
                page
            }
            ("GET", [collection]) => self
                .list_fields(|object| {
                    object.collection == *collection && self.can_read(object, caller)
                })
                .into(),
            ("GET", [collection, id]) => self.find_object(collection, id, caller, "get")?.fields,
            ("GET", ["files", id, "speech"]) => {
                let text = self.find_object("files", id, caller, route)?.fields["text"].to_string();
                let samples = text.bytes().scan(0_u8, |sum, byte| {
                    *sum = sum.wrapping_mul(31).wrapping_add(byte);
                    Some([*sum, 0])
                });
                return Some(StubResponse::from_content(
                    "audio/wav",
                    Vec::from_iter(samples.flatten()),
                ));
            }
            ("GET", [collection, id, children]) => {
                self.find_object(collection, id, caller, "children")?;
                self.list_fields(|object| object.parent == *id && object.collection == *children)
                    .into()
            }
            ("DELETE", _) if self.refuses_deletes => return Some(StubResponse::from_status(403)),
            ("DELETE", [collection, id]) => {
                self.find_object(collection, id, caller, "delete")?;
                self.objects
                    .retain(|key, object| key != id && object.parent != *id);
                json!({})
            }
            ("POST", ["files", "bulk-delete"]) => {
                for id in body["ids"].as_array()?.iter().map(get_id) {
                    if self.find_object("files", &id, caller, route).is_some() {
                        self.objects.remove(&id);
                    }
                }
                json!({})
            }
            ("PATCH", ["files", id]) | ("POST", ["files", id, "rename"]) => {
                self.find_object("files", id, caller, route)?;
                self.objects.get_mut(*id)?.fields.as_object_mut()?.extend(
                    body.as_object()?
                        .clone()
                        .into_iter()
                        .filter(|(name, _)| name == "name" || name == "text"),
                );
                json!({})
            }
            ("POST", ["files", id, "move"]) => {
                let folder = get_id(&body["folder_id"]);
                self.find_object("files", id, caller, "")?;
                self.find_object("folders", &folder, caller, route)?;
                self.objects.get_mut(*id)?.parent = folder;
                json!({})
            }
            ("POST", ["files", id, "copy"]) => {
                let source = self.find_object("files", id, caller, route)?;
                json!({ "id": self.insert_object("files", caller, "", source.fields)["id"] })
            }
            ("POST", ["chats", id, "attachments"]) => {
                self.find_object("chats", id, caller, "")?;
                let file = self.find_object("files", body["file_id"].as_str()?, caller, route)?;
                self.insert_object("attachments", caller, id, file.fields);
                json!({})
            }
            ("POST", ["chats", id, "messages"]) => {
                self.find_object("chats", id, caller, "")?;
                let context = self.list_fields(|object| object.parent == *id);
                let texts =
                    Vec::from_iter(context.iter().filter_map(|fields| fields["text"].as_str()));
                self.insert_object("messages", caller, id, json!({ "text": body["text"] }));
                json!({ "reply": texts.join(" ") })
            }
            _ => return None,
        };
        Some(StubResponse::from_json(value))
    }
}
