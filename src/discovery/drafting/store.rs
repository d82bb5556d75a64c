//! A store in the scenario's syntax.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::context::DraftContext;
use super::fields::find_namespace_schema;
use super::request::RequestDraft;
use crate::catalog::SchemaKind;
use crate::discovery::model::api::ApiModel;
use crate::scenario::{Fields, NON_READ_PATH_NAMES};

/// Requests by name.
pub type NamedRequests = IndexMap<String, RequestDraft>;

#[derive(Clone, Default)]
pub struct StoreDraft {
    pub name: String,
    pub resource: usize,
    /// The resources of its parent stores, nearest first.
    pub ancestors: Vec<usize>,
    pub parent_name: Option<String>,
    /// The slots that a reader must share with the owner.
    pub scope: Vec<String>,
    pub namespace: Option<Value>,
    /// A write was not readable at once.
    pub has_lag: bool,
    pub settle_seconds: Option<u64>,
    pub open: Option<RequestDraft>,
    pub write: RequestDraft,
    pub reads: NamedRequests,
    pub update: Option<RequestDraft>,
    pub delete: Option<RequestDraft>,
    pub close: Option<RequestDraft>,
    pub mutations: NamedRequests,
    pub references: NamedRequests,
    /// Comments, by the key or the request's name that they are about.
    pub comments: IndexMap<String, String>,
}

impl StoreDraft {
    pub fn new(context: &DraftContext, resource: usize, ancestors: Vec<usize>) -> Self {
        let namespace = find_namespace_schema(context).map(|schema| match schema.kind {
            SchemaKind::Array => json!(["scopeleak"]),
            _ => json!("scopeleak"),
        });
        Self {
            name: context.resource.name.clone(),
            parent_name: ancestors
                .first()
                .map(|parent| context.model.resources[*parent].name.clone()),
            resource,
            ancestors,
            scope: vec!["actor".into()],
            namespace,
            ..Self::default()
        }
    }

    /// Returns `name`, with a qualifier from the request's path if the store already uses it.
    pub fn create_unique_name(&self, name: &str, request: &RequestDraft) -> String {
        let is_used = |name: &String| {
            NON_READ_PATH_NAMES.contains(&name.as_str())
                || name == "scope"
                || [&self.reads, &self.mutations, &self.references]
                    .iter()
                    .any(|requests| requests.contains_key(name))
        };
        let own_nouns = &self.write.nouns;
        let qualifiers = (request
            .nouns
            .iter()
            .filter(|noun| !own_nouns.contains(noun)))
        .map(|noun| noun.last_word().chars().take(16).collect::<String>());
        let is_list =
            request.body.is_some() && !request.path.contains("{{ id }}") && name == "delete";
        let first = if is_list {
            "bulk-delete".into()
        } else {
            name.to_owned()
        };
        ([first].into_iter().chain(
            qualifiers
                .filter(|word| !name.contains(word.as_str()))
                .map(|word| format!("{word}-{name}")),
        ))
        .chain((2..).map(|number| format!("{name}-{number}")))
        .find(|name| !is_used(name))
        .unwrap_or_default()
    }

    pub fn add_read(&mut self, name: &str, request: RequestDraft) {
        self.reads
            .insert(self.create_unique_name(name, &request), request);
    }

    pub fn iter_requests(&self) -> impl Iterator<Item = &RequestDraft> {
        let optional_requests = [&self.open, &self.update, &self.delete, &self.close]
            .into_iter()
            .flatten();
        let named_requests = [&self.reads, &self.mutations, &self.references]
            .into_iter()
            .flat_map(IndexMap::values);
        std::iter::once(&self.write)
            .chain(optional_requests)
            .chain(named_requests)
    }

    /// Removes the request called `name`. Returns false if the store cannot do without it.
    pub fn remove_request(&mut self, name: &str) -> bool {
        let named_requests = [&mut self.reads, &mut self.mutations, &mut self.references];
        let is_removed = match name {
            "update" => self.update.take().is_some(),
            _ => named_requests
                .into_iter()
                .any(|requests| requests.shift_remove(name).is_some()),
        };
        is_removed
            && self
                .reads
                .values()
                .any(|read| !read.options.contains_key("opaque"))
    }

    /// Narrows the scope to the session. The paths other than `session_paths` keep the present one.
    pub fn restrict_to_session(&mut self, session_paths: &[String]) {
        if session_paths.is_empty() {
            return;
        }
        let wider_scope = self.format_scope();
        for (_, read) in self
            .reads
            .iter_mut()
            .filter(|(name, _)| !session_paths.contains(name))
        {
            read.options.insert("scope".into(), wider_scope.clone());
        }
        self.scope.retain(|slot| slot != "actor");
        self.scope.push("session".into());
        let comment = "the chat did not recall it in another session; use `actor` if it may";
        self.comments
            .entry("scope".into())
            .or_insert(comment.into());
    }

    /// A turn's id may be absent from a later response, and nothing else here needs it.
    pub fn remove_unused_capture(&mut self) {
        if self.write.uses_variable("session")
            && self.delete.is_none()
            && !self.iter_requests().any(|request| {
                request.uses_variable("id")
                    || request.uses_variable("owner.id") && !request.options.contains_key("from")
            })
        {
            self.write.options.shift_remove("capture");
        }
    }

    fn format_scope(&self) -> Value {
        match &self.scope[..] {
            [slot] if ["actor", "tenant", "session"].contains(&slot.as_str()) => json!(slot),
            slots => json!(slots),
        }
    }

    /// Returns the name, the scope and the names of the requests, on one line.
    pub fn summarize(&self) -> String {
        let fixed_names = [
            ("update", &self.update),
            ("delete", &self.delete),
            ("close", &self.close),
        ];
        let fixed_names = fixed_names
            .into_iter()
            .filter_map(|(name, request)| request.as_ref().map(|_| name));
        let [reads, mutations, references] = [&self.reads, &self.mutations, &self.references]
            .map(|requests| requests.keys().map(String::as_str));
        let names = Vec::from_iter(reads.chain(fixed_names).chain(mutations).chain(references));
        format!(
            "{} ({}): {}",
            self.name,
            self.scope.join(", "),
            names.join(", ")
        )
    }

    /// Returns the keys of the store in a scenario.
    pub fn to_fields(&self) -> Fields {
        let convert = |request: &Option<RequestDraft>| {
            request
                .as_ref()
                .map(|request| Value::from(request.to_fields()))
        };
        let convert_named = |requests: &NamedRequests| {
            let fields = requests
                .iter()
                .map(|(name, request)| (name.clone(), Value::from(request.to_fields())));
            (!requests.is_empty()).then(|| Value::from(Fields::from_iter(fields)))
        };
        let keys = [
            ("scope", Some(self.format_scope())),
            ("parent", self.parent_name.clone().map(Value::from)),
            ("namespace", self.namespace.clone()),
            ("key_format", self.write.has_uuid_key.then(|| "uuid".into())),
            (
                "settle",
                self.settle_seconds
                    .map(|seconds| format!("{seconds}s").into()),
            ),
            ("open", convert(&self.open)),
            ("write", Some(self.write.to_fields().into())),
            ("read", convert_named(&self.reads)),
            ("update", convert(&self.update)),
            ("delete", convert(&self.delete)),
            ("close", convert(&self.close)),
            ("mutations", convert_named(&self.mutations)),
            ("references", convert_named(&self.references)),
        ];
        keys.into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }
}

/// Returns the ancestors of a resource among `stores`, or `None` if a required parent has no store.
pub fn select_ancestors(
    model: &ApiModel,
    resource: usize,
    stores: &[StoreDraft],
) -> Option<Vec<usize>> {
    let Some(parent) = model.resources[resource].parent else {
        return Some(Vec::new());
    };
    match stores
        .iter()
        .find(|store| store.resource == parent.resource)
    {
        Some(store) => Some([&[parent.resource], &store.ancestors[..]].concat()),
        None => (!parent.is_required).then(Vec::new),
    }
}

/// Removes a store, its descendants, and the references to them.
pub fn remove_store(stores: &mut Vec<StoreDraft>, resource: usize) {
    stores.retain(|store| store.resource != resource && !store.ancestors.contains(&resource));
    let names = Vec::from_iter(stores.iter().map(|store| Value::from(store.name.as_str())));
    for store in stores {
        (store.references).retain(|_, request| {
            request
                .options
                .get("from")
                .is_none_or(|name| names.contains(name))
        });
    }
}
