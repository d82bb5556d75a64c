//! Sends a prompt to a cache, and measures its response.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::job_context::JobContext;
use crate::engine::abort::Abortable;
use crate::engine::clock::to_micros;
use crate::engine::operation_result::OperationResult;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::history::{CacheSample, CaseId, OperationRole};

/// The names of the count of cached prompt tokens, in lower case and without underscores.
const CACHED_TOKEN_FIELDS: [&str; 10] = [
    // OpenAI, and the servers that follow it.
    "cachedtokens",
    // Anthropic, and Bedrock's Converse and InvokeModel.
    "cachereadinputtokens",
    "cachereadinputtokencount",
    // Gemini.
    "cachedcontenttokencount",
    "totalcachedtokens",
    // DeepSeek, llama.cpp, the Vercel AI SDK and LangChain.
    "promptcachehittokens",
    "cachen",
    "cachedinputtokens",
    "cachereadtokens",
    "cacheread",
];

impl JobContext {
    /// A prompt holds no marker and creates no record, so it needs no guard and no ledger entry.
    pub async fn send_prompt(
        &self,
        path: &PathState,
        mut spec: RequestSpec,
        role: OperationRole,
        case: CaseId,
    ) -> Abortable<(OperationResult, CacheSample)> {
        self.ensure_logged_in(spec.caller).await?;
        spec.keep_documents = true;
        let operation = (self.services.dispatcher).begin_operation(path, spec, role, Some(case));
        let mut operation = operation.await?;
        let mut response = operation.send().await;
        let end = self.run.clock.now();
        let last_byte_micros = end - operation.pacer.first_attempt_time().unwrap_or(end);
        let body_micros = (response.first_byte_time).map_or(0, |time| to_micros(time.elapsed()));
        let sample = CacheSample {
            cached_token_count: (response.documents.iter().map(find_cached_token_count).max())
                .unwrap_or(0),
            first_byte_micros: last_byte_micros.saturating_sub(body_micros),
            last_byte_micros,
        };
        // Random words and a model's reply to them must not enter a baseline or a report.
        response.bodies.clear();
        operation.spec.slot_overrides.set("prompt", "${PROMPT}");
        Ok((operation.record_result(Ok(response))?, sample))
    }
}

/// The largest count anywhere in `value`, which may be a list of events. Gemini omits a zero.
fn find_cached_token_count(value: &Value) -> u32 {
    let find_in_field = |(name, value): (&String, &Value)| match value {
        Value::Number(count) => {
            let name = name.replace('_', "").to_lowercase();
            let count = count
                .as_f64()
                .filter(|_| CACHED_TOKEN_FIELDS.contains(&&*name));
            count.map(|count| count as u32)
        }
        // InvokeModelWithResponseStream wraps each event in base64.
        Value::String(text) if name == "bytes" => {
            let event: Value = serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok()?;
            Some(find_cached_token_count(&event))
        }
        _ => Some(find_cached_token_count(value)),
    };
    let max_count = match value {
        Value::Array(items) => items.iter().map(find_cached_token_count).max(),
        Value::Object(fields) => fields.iter().filter_map(find_in_field).max(),
        _ => None,
    };
    max_count.unwrap_or(0)
}
