//! Requests that are derived from a scenario's, to reach ids that exist only while one runs.

use serde_json_path::JsonPath;

use super::action::Action;
use super::http::BodyTemplate;
use super::request::{Request, Step};
use super::response::CaptureSource;
use super::template::{JsonTemplate, Template};
use super::transports::McpMethod;

impl Request {
    /// Splits `steps` before the trailing steps that only read, if those use an id that an earlier
    /// step captures.
    pub fn split_at_step_id(&self) -> Option<(Self, Self)> {
        let is_plain_read = |step: &Step| step.action.is_read_only() && step.auth.is_some();
        let last_change = self.steps.iter().rposition(|step| !is_plain_read(step))?;
        let (head, tail) = self.steps.split_at(last_change + 1);
        let (head, mut tail) = (self.with_steps(head), self.with_steps(tail));
        (tail.uses_model, tail.writes) = (false, false);
        // A captured URL may be pre-signed, and so valid for anyone by design.
        let is_usable = !self.iter_captures().any(|capture| capture.is_url)
            && !tail.uses_variable("canary")
            && head
                .iter_captures()
                .any(|capture| tail.uses_variable(&capture.name));
        let head = Self {
            variables: self.variables.clone(),
            ..head
        };
        is_usable.then_some((head, tail))
    }

    fn with_steps(&self, steps: &[Step]) -> Self {
        let mut request = Self {
            steps: steps.to_vec(),
            ..self.clone()
        };
        let templates = steps.iter().flat_map(|step| step.action.list_templates());
        let used: Vec<&str> = templates.flat_map(Template::iter_variables).collect();
        let is_used = |name: &str| {
            let mut suffixes = used
                .iter()
                .filter_map(|variable| variable.strip_prefix(name));
            suffixes.any(|suffix| suffix.is_empty() || suffix.starts_with('.'))
        };
        let is_text = |name: &str| matches!(name, "canary" | "marker" | "question" | "cue");
        // `namespace` depends on slots that the steps do not name.
        (request.variables).retain(|name| is_used(name) || is_used("namespace") && !is_text(name));
        request
    }

    /// The top-level keys of the JSON body, if the request is a single HTTP step that has one.
    pub fn list_body_keys(&self) -> Vec<String> {
        match &self.steps[..] {
            [step]
                if let Action::Http(http) = &step.action
                    && let Some(BodyTemplate::Json(JsonTemplate::Object(fields))) = &http.body =>
            {
                fields
                    .iter()
                    .filter_map(|(key, _)| key.to_constant())
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The same request, whose captures of top-level fields match at any depth, since the events of
    /// a stream often wrap the object that the plain response is.
    pub fn to_streaming_form(&self) -> Self {
        let mut request = self.clone();
        for capture in request.steps.iter_mut().flat_map(|step| &mut step.captures) {
            if let CaptureSource::Path(path) = &mut capture.source
                && let Some(field) = path.to_string().strip_prefix("$.")
                && !field.contains(['.', '['])
                && let Ok(descendants) = JsonPath::parse(&format!("$..{field}"))
            {
                *path = descendants;
            }
        }
        request
    }

    /// True if a JSON body, a query parameter or a tool's arguments have a list whose only item uses
    /// one of `slots`.
    pub fn has_batch_list(&self, slots: &[&str]) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Http(http) => {
                let query = http.endpoint.query.iter().map(|(_, value)| value);
                let body = http.body.iter().filter_map(|body| match body {
                    BodyTemplate::Json(json) => Some(json),
                    _ => None,
                });
                query.chain(body).any(|json| json.has_batch_list(slots))
            }
            Action::Mcp(mcp) => matches!(&mcp.method,
                McpMethod::Tool { arguments, .. } if arguments.has_batch_list(slots)),
            _ => false,
        })
    }
}
