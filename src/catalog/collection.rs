//! The catalogue: the operations of one or more descriptions, each once.

use std::collections::HashMap;

use super::classify::classify_operation;
use super::error::{CatalogError, MAX_OPERATIONS};
use super::operation::{Operation, OperationClass, Parameter, ParameterLocation, SecurityScheme};
use super::route::{
    erase_parameter_names, iter_segments, normalize_path, parse_method, score_path,
};
use super::{har, openapi};

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub title: String,
    /// The scheme that the document requires, or else the first one that it defines.
    pub security_scheme: Option<SecurityScheme>,
    pub operations: Vec<Operation>,
}

impl Catalog {
    /// Parses an OpenAPI 3 or Swagger 2 document, in JSON or YAML.
    pub fn parse_openapi(bytes: &[u8]) -> Result<Self, CatalogError> {
        let document = openapi::parse_document(bytes)?;
        Ok(Self {
            title: document.title,
            security_scheme: document.security_scheme,
            ..Self::from_operations(document.operations)?
        })
    }

    /// Parses the API requests to the origin of `base_url`, or if there are none, to the origin
    /// that has the most. It keeps names and types, and no value.
    pub fn parse_har(bytes: &[u8], base_url: Option<&url::Url>) -> Result<Self, CatalogError> {
        Self::from_operations(har::parse_operations(bytes, base_url)?)
    }

    /// Parses a line such as `GET /chats/{id}/export?format=json`. The query parameters are
    /// required, with their values as defaults.
    pub fn parse_endpoint(line: &str) -> Result<Self, CatalogError> {
        let [method, target] = Vec::from_iter(line.split_whitespace())[..] else {
            return Err(CatalogError::InvalidRoute);
        };
        let query = target.split_once('?').map_or("", |(_, query)| query);
        let parameters = url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| {
            let is_literal = !value.is_empty() && !value.contains('{');
            Parameter {
                name: name.into(),
                location: ParameterLocation::Query,
                is_required: true,
                schema: std::sync::Arc::new(super::schema::Schema {
                    default: is_literal.then(|| value.into()),
                    ..Default::default()
                }),
            }
        });
        Self::from_operations(vec![Operation {
            method: parse_method(method)?,
            path: normalize_path(target).ok_or(CatalogError::InvalidRoute)?,
            parameters: parameters.collect(),
            ..Operation::default()
        }])
    }

    fn from_operations(mut operations: Vec<Operation>) -> Result<Self, CatalogError> {
        for operation in &mut operations {
            operation.complete_path_parameters();
            operation.class = classify_operation(operation);
        }
        let mut catalog = Self::default();
        catalog.merge(Self {
            operations,
            ..Self::default()
        })?;
        Ok(catalog)
    }

    /// Adds the operations of `other`. One that is already known gains the parameters and the body
    /// that it lacks, so merge the most precise description first.
    pub fn merge(&mut self, other: Self) -> Result<(), CatalogError> {
        if self.title.is_empty() {
            self.title = other.title;
        }
        self.security_scheme = self.security_scheme.take().or(other.security_scheme);
        let build_key = |operation: &Operation| {
            let path = format!("{}{}", operation.base_path, operation.path);
            (operation.method.clone(), erase_parameter_names(&path))
        };
        let mut indexes: HashMap<_, _> = self.operations.iter().map(build_key).zip(0..).collect();
        for (index, operation) in self.operations.iter().enumerate() {
            let key = (
                operation.method.clone(),
                erase_parameter_names(&operation.path),
            );
            indexes.entry(key).or_insert(index);
        }
        for operation in other.operations {
            let index = *indexes
                .entry(build_key(&operation))
                .or_insert(self.operations.len());
            match self.operations.get_mut(index) {
                Some(known) => merge_operation(known, operation),
                None if index == MAX_OPERATIONS => return Err(CatalogError::TooManyOperations),
                None => self.operations.push(operation),
            }
        }
        Ok(())
    }

    /// Returns the index of the operation that serves a request. `url` is a URL or a path, in which
    /// any text that is no literal segment, such as `\0`, can stand for a variable.
    pub fn find_operation(&self, method: &str, url: &str) -> Option<usize> {
        let url = url.split(['?', '#']).next()?;
        let segments: Vec<_> = match url.split_once("://") {
            Some((_, address)) => iter_segments(address).skip(1).collect(),
            None => iter_segments(url).collect(),
        };
        (self.operations.iter().enumerate())
            .filter(|(_, operation)| operation.method == method)
            .filter_map(|(index, operation)| Some((score_path(&operation.path, &segments)?, index)))
            .max()
            .map(|(_, index)| index)
    }
}

fn merge_operation(known: &mut Operation, other: Operation) {
    for parameter in other.parameters {
        let is_known = |existing: &Parameter| existing.name == parameter.name;
        if parameter.location != ParameterLocation::Path && !known.parameters.iter().any(is_known) {
            known.parameters.push(parameter);
        }
    }
    match (&mut known.body, other.body) {
        (Some(body), Some(other)) => {
            std::sync::Arc::make_mut(&mut body.schema).merge(&other.schema)
        }
        (body @ None, other) => *body = other,
        _ => {}
    }
    std::sync::Arc::make_mut(&mut known.response_schema).merge(&other.response_schema);
    if !matches!(known.class, OperationClass::Hazardous(_)) {
        known.class = classify_operation(known);
    }
}
