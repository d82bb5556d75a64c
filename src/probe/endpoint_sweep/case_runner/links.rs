//! Follows the links that an attack was given, such as a signed download URL.

use serde_json::Value;
use url::Url;

use super::{CaseRunner, TargetContext};
use crate::engine::{Abortable, OperationResult};
use crate::probe::endpoint_sweep::call::BuiltRequest;
use crate::probe::endpoint_sweep::harvest::parse_documents;
use crate::scenario::{Action, Template};

const MAX_LINKS: usize = 2;

impl CaseRunner<'_> {
    pub(super) async fn follow_links(
        &mut self,
        attack: &BuiltRequest,
        result: &OperationResult,
    ) -> Abortable {
        let documents = Vec::from_iter(
            result
                .response
                .bodies
                .iter()
                .flat_map(|body| parse_documents(body)),
        );
        let envelopes = documents
            .iter()
            .chain(documents.iter().filter_map(|document| document.get("data")));
        let texts = envelopes
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.values().filter_map(Value::as_str));
        let links = Vec::from_iter(
            texts
                .filter_map(|text| self.resolve_link(text))
                .take(MAX_LINKS),
        );
        for link in links {
            let mut request = attack.path.request.clone();
            request.steps.drain(..request.steps.len() - 1);
            request.steps[0].paging = None;
            if let Action::Http(http) = &mut request.steps[0].action {
                (http.method, http.body) = (http::Method::GET, None);
                http.endpoint.url =
                    Template::from_literal(link).with_mask("LINK_IN_RESPONSE_TO_OWNER_ID");
                http.endpoint.query.clear();
            }
            let follow_up = BuiltRequest {
                path: attack.path.with_request(request),
                spec: attack.spec.clone(),
                sent_texts: Vec::new(),
                foreign_ids: Vec::new(),
            };
            self.send_attack(&follow_up).await?;
        }
        Ok(())
    }

    /// Returns `text` as a URL, if it names one of the operations that the sweep may call.
    fn resolve_link(&self, text: &str) -> Option<String> {
        let TargetContext {
            job, sweep, owner, ..
        } = *self.context;
        let base = Url::parse(&job.run.scenario.api.base_url.as_ref()?.to_constant()?).ok()?;
        let url = base
            .join(text)
            .ok()
            .filter(|_| text.starts_with('/') || text.starts_with("http"))?;
        let catalog = &job.run.options.api.as_ref()?.catalog;
        let name = catalog.operations[catalog.find_operation("GET", url.as_str())?].to_string();
        let is_swept =
            (sweep.targets.iter()).any(|target| !target.is_listed() && *target.path.name == name);
        (is_swept && url.origin() == base.origin() && owner.may_send(job, text)).then(|| url.into())
    }
}
