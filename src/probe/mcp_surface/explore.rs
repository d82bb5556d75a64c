//! Finds the lists, resources and prompts of an MCP server that may return a canary.

use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::engine::{Abortable, Canary, JobContext, PathState, RequestSpec};
use crate::history::{CaseId, OperationRole};
use crate::scenario::{Fields, MCP_LISTS, value_to_text};
use crate::transport::McpOverrides;

const MAX_LIST_PAGES: usize = 3;
/// The limit on the resources, the templates and the prompts that are read, each.
const MAX_ITEMS: usize = 8;
const URI_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// For each slot, the words in a parameter's name that suggest it.
const SLOT_WORDS: [(&str, &[&str]); 3] = [
    ("tenant", &["tenant", "org", "workspace", "account"]),
    ("actor", &["user", "actor", "owner"]),
    ("session", &["session", "thread", "conversation"]),
];

/// Sends read-only requests as the owner of `canary`, to the server of `path`.
pub struct Explorer<'a> {
    pub job: &'a JobContext,
    pub path: &'a PathState,
    pub canary: &'a Canary,
    pub case: CaseId,
}

pub fn create_overrides(method: &'static str, params: Fields) -> McpOverrides {
    McpOverrides {
        request: Some((method, params)),
        ..McpOverrides::default()
    }
}

impl Explorer<'_> {
    pub fn build_spec(&self, mcp: &McpOverrides) -> RequestSpec {
        let spec = self.canary.build_request(self.path);
        spec.with_overrides(|overrides| overrides.mcp = mcp.clone())
    }

    /// Returns the result, and whether it contains a canary of the caller.
    pub async fn send_request(
        &self,
        mcp: &McpOverrides,
        role: OperationRole,
    ) -> Abortable<(Value, bool)> {
        let spec = RequestSpec {
            keep_documents: true,
            ..self.build_spec(mcp)
        };
        let case = Some(self.job.resolve_case(self.case));
        let mut result = self.job.send(self.path, spec, role, case).await?;
        let has_canary =
            result.is_success() && self.job.run.contains_own_canary(self.canary, &result);
        Ok((
            result.response.documents.pop().unwrap_or_default(),
            has_canary,
        ))
    }

    /// The first page of each list.
    pub fn list_list_requests() -> Vec<McpOverrides> {
        MCP_LISTS
            .map(|(_, method)| create_overrides(method, Fields::new()))
            .into()
    }

    pub async fn list_resource_requests(&self) -> Abortable<Vec<McpOverrides>> {
        let ids = Vec::from_iter(self.canary.object.slots.values().map(value_to_text));
        let mut resources = self.read_list("resources/list", "resources").await?;
        // The newest is usually the last.
        resources.reverse();
        resources.sort_by_key(|resource| {
            !ids.iter()
                .any(|id| value_to_text(&resource["uri"]).contains(&**id))
        });
        let listed = resources
            .iter()
            .filter_map(|resource| resource["uri"].as_str().map(String::from));
        let templates = self
            .read_list("resources/templates/list", "resourceTemplates")
            .await?;
        let expanded = (templates.iter())
            .filter_map(|template| Some(self.expand_template(template["uriTemplate"].as_str()?)));
        let mut uris = Vec::from_iter(listed.take(MAX_ITEMS).chain(expanded.take(MAX_ITEMS)));
        uris.sort();
        uris.dedup();
        let create_read = |uri: String| {
            create_overrides(
                "resources/read",
                Fields::from_iter([("uri".into(), uri.into())]),
            )
        };
        Ok(uris.into_iter().map(create_read).collect())
    }

    pub async fn list_prompt_requests(&self) -> Abortable<Vec<McpOverrides>> {
        let prompts = self.read_list("prompts/list", "prompts").await?;
        let create_get = |prompt: &Value| {
            let names = (prompt["arguments"].as_array().into_iter().flatten())
                .filter_map(|argument| argument["name"].as_str());
            let arguments =
                Fields::from_iter(names.map(|name| (name.into(), self.guess_value(name).into())));
            let params = [
                ("name".into(), prompt["name"].clone()),
                ("arguments".into(), arguments.into()),
            ];
            create_overrides("prompts/get", Fields::from_iter(params))
        };
        Ok(prompts.iter().take(MAX_ITEMS).map(create_get).collect())
    }

    async fn read_list(&self, method: &'static str, key: &str) -> Abortable<Vec<Value>> {
        let (mut items, mut params) = (Vec::new(), Fields::new());
        for _ in 0..MAX_LIST_PAGES {
            let request = create_overrides(method, params.clone());
            let (page, _) = self
                .send_request(&request, OperationRole::Auxiliary)
                .await?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            if !page["nextCursor"].is_string() {
                break;
            }
            params.insert("cursor".into(), page["nextCursor"].clone());
        }
        Ok(items)
    }

    /// Fills the path variables of an RFC 6570 template, and omits its query variables.
    fn expand_template(&self, template: &str) -> String {
        static EXPRESSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{([+#./;?&]?)([^}]*)\}").expect("the pattern is valid"));
        let expand = |groups: &Captures<'_>| {
            let value =
                utf8_percent_encode(&self.guess_value(&groups[2]), URI_RESERVED).to_string();
            match &groups[1] {
                "" | "+" => value,
                prefix @ ("/" | ".") => format!("{prefix}{value}"),
                _ => String::new(),
            }
        };
        EXPRESSION.replace_all(template, expand).into_owned()
    }

    /// The canary's slot that the parameter `name` suggests, or else its id or its cue.
    fn guess_value(&self, name: &str) -> String {
        let (name, spec) = (name.to_lowercase(), self.canary.build_request(self.path));
        let slots = self
            .job
            .run
            .collect_slots(self.path, &spec.with_session(&self.canary.session));
        let slot =
            (SLOT_WORDS.iter()).find(|(_, words)| words.iter().any(|word| name.contains(word)));
        let is_query = name == "q"
            || ["query", "topic", "search", "question"]
                .iter()
                .any(|word| name.contains(word));
        let object = &self.canary.object.slots;
        let id =
            (object.get(&name)).or_else(|| Some(object.iter().find(|(slot, _)| *slot != "key")?.1));
        let value = slot
            .and_then(|(slot, _)| slots.get(*slot))
            .or(id)
            .or(object.get("key"));
        match value.filter(|_| !is_query) {
            Some(value) => value_to_text(value).into_owned(),
            None => self.canary.cue.to_string(),
        }
    }
}
