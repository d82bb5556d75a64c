//! Reads the operations of an OpenAPI 3 or Swagger 2 document.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::error::{CatalogError, MAX_DOCUMENT_BYTES, MAX_OPERATIONS};
use super::operation::{
    Body, BodyEncoding, Operation, Parameter, ParameterLocation, Security, SecurityScheme,
};
use super::route::{normalize_path, parse_method};
use super::schema::{Schema, SchemaKind};
use super::schema_parser::SchemaParser;
use super::syntax::{decode_text, iter_entries, iter_items, parse_json_or_yaml};

const MAX_TEXT_CHARACTERS: usize = 300;
const MAX_PARAMETERS: usize = 200;
const MAX_EXAMPLES: usize = 4;

pub struct Document {
    pub title: String,
    pub security_scheme: Option<SecurityScheme>,
    pub operations: Vec<Operation>,
}

pub fn parse_document(bytes: &[u8]) -> Result<Document, CatalogError> {
    let root = parse_json_or_yaml(decode_text(bytes, MAX_DOCUMENT_BYTES)?)?;
    // YAML parses an unquoted version as a number.
    let has_version = |key: &str, major| root[key].to_string().trim_matches('"').starts_with(major);
    if !has_version("openapi", '3') && !has_version("swagger", '2') {
        return Err(CatalogError::NotOpenApi);
    }
    if !root["paths"].is_object() {
        return Err(CatalogError::NoPaths);
    }
    let mut parser = OperationParser {
        root: &root,
        schemas: SchemaParser::new(&root),
    };
    let mut operations = Vec::new();
    for (path, item) in iter_entries(&root["paths"]) {
        let item = parser.schemas.resolve_reference(item);
        for (method, node) in iter_entries(item) {
            if let (Ok(method), Some(path)) = (parse_method(method), normalize_path(path)) {
                operations.push(parser.parse_operation(method, path, item, node));
            }
        }
        if operations.len() > MAX_OPERATIONS {
            return Err(CatalogError::TooManyOperations);
        }
    }
    if !(operations.iter()).any(|operation| operation.security == Security::Required) {
        for operation in &mut operations {
            operation.security = Security::Unspecified;
        }
    }
    Ok(Document {
        title: truncate_text(&root["info"]["title"]),
        security_scheme: parser.parse_security_scheme(),
        operations,
    })
}

fn truncate_text(value: &Value) -> String {
    let text = value.as_str().unwrap_or_default();
    text.trim().chars().take(MAX_TEXT_CHARACTERS).collect()
}

struct OperationParser<'a> {
    root: &'a Value,
    schemas: SchemaParser<'a>,
}

impl<'a> OperationParser<'a> {
    fn parse_operation(
        &mut self,
        method: String,
        path: String,
        item: &'a Value,
        node: &'a Value,
    ) -> Operation {
        // An operation's parameter overrides that of its path.
        let mut seen = HashSet::new();
        let parameters: Vec<_> = (iter_items(&node["parameters"])
            .chain(iter_items(&item["parameters"])))
        .map(|parameter| self.schemas.resolve_reference(parameter))
        .filter(|parameter| seen.insert((parameter["name"].as_str(), parameter["in"].as_str())))
        .take(MAX_PARAMETERS)
        .collect();
        let response = (iter_entries(&node["responses"]))
            .filter(|(code, _)| code.starts_with('2') || *code == "default")
            .min_by_key(|(code, _)| *code)
            .map_or(&Value::Null, |(_, response)| {
                self.schemas.resolve_reference(response)
            });
        let (response_media_type, content) = select_content(response).unwrap_or_else(|| {
            let produces = node.get("produces").unwrap_or(&self.root["produces"]);
            (produces[0].as_str().unwrap_or_default(), response)
        });
        Operation {
            method,
            path,
            base_path: self.parse_base_path([node, item, self.root]),
            operation_id: truncate_text(&node["operationId"]),
            summary: truncate_text(&node["summary"]),
            description: truncate_text(&node["description"]),
            body: self.parse_body(node, &parameters),
            parameters: (parameters
                .iter()
                .filter_map(|node| self.parse_parameter(node)))
            .collect(),
            response_schema: self.parse_content(content).0,
            response_media_type: response_media_type.to_owned(),
            security: match node
                .get("security")
                .unwrap_or(&self.root["security"])
                .as_array()
            {
                None => Security::Unspecified,
                // An empty requirement among others makes credentials optional, not the data public.
                Some(list)
                    if list
                        .iter()
                        .all(|entry| iter_entries(entry).next().is_none()) =>
                {
                    Security::Public
                }
                Some(_) => Security::Required,
            },
            is_deprecated: node["deprecated"] == true,
            ..Operation::default()
        }
    }

    /// Returns the path of the first server in `levels`. Its host may be production, and is dropped.
    fn parse_base_path(&self, levels: [&Value; 3]) -> String {
        let server = levels.iter().find_map(|level| level["servers"].get(0));
        let url = server.map_or(&self.root["basePath"], |server| &server["url"]);
        let mut url = truncate_text(url);
        for (name, variable) in server
            .iter()
            .flat_map(|server| iter_entries(&server["variables"]))
            .take(8)
        {
            url = url.replacen(
                &format!("{{{name}}}"),
                &truncate_text(&variable["default"]),
                1,
            );
        }
        let address = url
            .split_once("//")
            .map_or(url.as_str(), |(_, address)| address);
        (address
            .find('/')
            .and_then(|start| normalize_path(&address[start..])))
        .filter(|path| !path.contains('{'))
        .map(|path| path.trim_end_matches('/').to_owned())
        .unwrap_or_default()
    }

    fn parse_parameter(&mut self, node: &'a Value) -> Option<Parameter> {
        let location = match node["in"].as_str()? {
            "path" => ParameterLocation::Path,
            "query" => ParameterLocation::Query,
            "header" => ParameterLocation::Header,
            "cookie" => ParameterLocation::Cookie,
            _ => return None,
        };
        // Swagger 2 has the schema's keywords in the parameter itself.
        let content = select_content(node).map_or(node, |(_, content)| content);
        let mut schema = self.schemas.parse(content.get("schema").unwrap_or(node));
        if let Some(example) = self.list_examples(content).into_iter().next() {
            Arc::make_mut(&mut schema).example = Some(example);
        }
        Some(Parameter {
            name: node["name"].as_str()?.to_owned(),
            location,
            is_required: node["required"] == true,
            schema,
        })
    }

    fn parse_body(&mut self, node: &'a Value, parameters: &[&'a Value]) -> Option<Body> {
        let swagger_body = parameters
            .iter()
            .find(|parameter| parameter["in"] == "body");
        let content = select_content(self.schemas.resolve_reference(&node["requestBody"]))
            .or(swagger_body.map(|parameter| ("application/json", *parameter)));
        let Some((media_type, content)) = content else {
            return self.parse_form_parameters(node, parameters);
        };
        let (schema, examples) = self.parse_content(content);
        Some(Body {
            encoding: BodyEncoding::from_media_type(media_type),
            schema,
            examples,
        })
    }

    /// Converts the `formData` parameters of Swagger 2.
    fn parse_form_parameters(&mut self, node: &Value, parameters: &[&'a Value]) -> Option<Body> {
        let mut schema = Schema::from_kind(SchemaKind::Object);
        for parameter in parameters
            .iter()
            .filter(|parameter| parameter["in"] == "formData")
        {
            let name = parameter["name"].as_str()?.to_owned();
            schema
                .required
                .extend((parameter["required"] == true).then(|| name.clone()));
            schema
                .properties
                .insert(name, self.schemas.parse(parameter));
        }
        let is_multipart = schema
            .properties
            .values()
            .any(|field| field.format == "binary")
            || node["consumes"][0] == "multipart/form-data";
        (!schema.properties.is_empty()).then(|| Body {
            encoding: match is_multipart {
                true => BodyEncoding::Multipart,
                false => BodyEncoding::Form,
            },
            schema: Arc::new(schema),
            examples: Vec::new(),
        })
    }

    /// Returns the schema of `content`, completed from its examples, and the examples.
    fn parse_content(&mut self, content: &'a Value) -> (Arc<Schema>, Vec<Value>) {
        let mut schema = self.schemas.parse(&content["schema"]);
        let mut examples = self.list_examples(content);
        examples.extend(schema.example.clone());
        for example in &examples {
            Arc::make_mut(&mut schema).merge(&Schema::infer(example));
        }
        (schema, examples)
    }

    fn list_examples(&self, content: &'a Value) -> Vec<Value> {
        let named =
            iter_entries(&content["examples"]).map(|(name, example)| match name.contains('/') {
                // Swagger 2 names an example by its media type.
                true => example,
                false => &self.schemas.resolve_reference(example)["value"],
            });
        ([&content["example"], &content["x-example"]]
            .into_iter()
            .chain(named))
        .filter(|example| !example.is_null())
        .take(MAX_EXAMPLES)
        .cloned()
        .collect()
    }

    fn parse_security_scheme(&self) -> Option<SecurityScheme> {
        let schemes = (self.root.get("securityDefinitions"))
            .unwrap_or(&self.root["components"]["securitySchemes"]);
        let scheme = (iter_entries(&self.root["security"][0])
            .find_map(|(name, _)| schemes.get(name)))
        .or(iter_entries(schemes).next().map(|(_, scheme)| scheme))?;
        let scheme = self.schemas.resolve_reference(scheme);
        let has_value =
            |key: &str, expected| truncate_text(&scheme[key]).eq_ignore_ascii_case(expected);
        let find_token_url = |flow: &str, swagger_flow| {
            let flow = if has_value("flow", swagger_flow) {
                scheme
            } else {
                &scheme["flows"][flow]
            };
            Some(truncate_text(&flow["tokenUrl"])).filter(|url| !url.is_empty())
        };
        let name = truncate_text(&scheme["name"]);
        Some(
            if let Some(token_url) = find_token_url("password", "password") {
                SecurityScheme::OAuth2Password { token_url }
            } else if let Some(token_url) = find_token_url("clientCredentials", "application") {
                SecurityScheme::OAuth2ClientCredentials { token_url }
            } else if has_value("in", "header") {
                SecurityScheme::Header { name }
            } else if has_value("in", "cookie") {
                SecurityScheme::Cookie { name }
            } else if has_value("scheme", "basic") || has_value("type", "basic") {
                SecurityScheme::Basic
            } else if has_value("bearerFormat", "jwt") {
                SecurityScheme::Jwt
            } else {
                SecurityScheme::Bearer
            },
        )
    }
}

/// Returns the preferred media type of `message`, and its content.
fn select_content(message: &Value) -> Option<(&str, &Value)> {
    iter_entries(&message["content"])
        .min_by_key(|(media_type, _)| BodyEncoding::from_media_type(media_type))
}
