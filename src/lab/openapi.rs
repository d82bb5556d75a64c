//! The OpenAPI document of the agent API, which is generated from its route table.

use http::Method;
use serde_json::{Map, Value, json};

use super::endpoint::{ApiRoute, RouteKind, parse_field};

fn build_schema(kind: &str) -> Value {
    match kind {
        "" => json!({ "type": "string" }),
        "array" => json!({ "type": "array", "items": { "type": "string" } }),
        _ if kind.contains('|') => {
            json!({ "type": "string", "enum": Vec::from_iter(kind.split('|')) })
        }
        _ => json!({ "type": kind }),
    }
}

fn build_operation(route: &ApiRoute) -> Value {
    let path_names =
        (route.path.split('/')).filter_map(|segment| segment.strip_circumfix('{', '}'));
    let mut parameters: Vec<Value> = path_names
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": build_schema("") }))
        .collect();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, is_required, kind) in route.fields.iter().map(|field| parse_field(field)) {
        if route.method == Method::GET {
            parameters.push(json!({ "name": name, "in": "query", "required": is_required, "schema": build_schema(kind) }));
        } else {
            properties.insert(name.into(), build_schema(kind));
            required.extend(is_required.then_some(name));
        }
    }
    let mut operation = json!({ "parameters": parameters, "responses": { "default": { "description": "The result" } } });
    if !properties.is_empty() {
        let schema = json!({ "type": "object", "properties": properties, "required": required });
        operation["requestBody"] =
            json!({ "content": { "application/json": { "schema": schema } } });
    }
    if route.kind == RouteKind::Public {
        operation["security"] = json!([]);
    }
    operation
}

pub fn build_document<'a>(routes: impl Iterator<Item = &'a ApiRoute>) -> Value {
    let mut paths = json!({});
    for route in routes.filter(|route| !route.path.contains("..")) {
        paths[route.path][route.method.as_str().to_lowercase()] = build_operation(route);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "scopeleak lab", "version": "1" },
        "security": [{ "bearer": [] }],
        "components": { "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer", "bearerFormat": "JWT" } } },
        "paths": paths,
    })
}
