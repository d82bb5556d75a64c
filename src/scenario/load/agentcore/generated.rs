//! Builds the steps and requests that the loader generates, and that are not in the file.

use std::sync::Arc;
use std::time::Duration;

use crate::scenario::action::Action;
use crate::scenario::request::{Auth, Request, Step};
use crate::scenario::template::Template;
use crate::scenario::transports::AwsCall;

pub fn build_step(call: AwsCall, auth: Option<Arc<Auth>>, timeout: Duration) -> Step {
    Step {
        paging: call.infer_paging(),
        action: Action::Aws(call),
        auth,
        captures: Vec::new(),
        until: Vec::new(),
        retry_if: Vec::new(),
        gone_if: None,
        timeout,
    }
}

pub fn build_request(line: u32, steps: Vec<Step>, as_operator: bool) -> Request {
    let templates = steps.iter().flat_map(|step| step.action.list_templates());
    let variables = (templates.flat_map(Template::iter_variables))
        .filter_map(|name| name.split('.').next())
        .map(|name| if name.starts_with("own_") { "me" } else { name }.to_owned())
        .collect();
    Request {
        line,
        steps,
        as_operator,
        uses_model: false,
        writes: false,
        forged_fields: Vec::new(),
        variables,
    }
}
