//! Loads `agentic_retrieval` and `bedrock_agent`.

use serde_json::json;

use super::input::{InputValues, parse_text_or};
use crate::scenario::error::LoadResult;
use crate::scenario::load::endpoint::StepInput;
use crate::scenario::load::template_parser::TemplateParser;
use crate::scenario::load::values::{check_content_keys, check_exclusive};
use crate::scenario::raw::{self, Located, MemoryCall, get_span};
use crate::scenario::template::Template;
use crate::scenario::transports::AwsCall;

pub fn load_agentic_retrieval(
    parser: &mut TemplateParser<'_>,
    raw: &Located<raw::AgenticRetrieval>,
    step: &StepInput<'_>,
) -> LoadResult<AwsCall> {
    check_content_keys(step.raw, "agentic_retrieval", &[])?;
    let (namespace, path) = (get_span(&raw.namespace), get_span(&raw.namespace_path));
    check_exclusive(&[("namespace", namespace), ("namespace_path", path)])?;
    let addresses_memory = namespace.or(path).is_some() || raw.actor_id.is_some();
    if addresses_memory != raw.memory_id.is_some() {
        return Err(raw
            .to_error("the AgentCore Memory address is incomplete")
            .with_help(
                "set `memory_id` together with `namespace`, `namespace_path` or `actor_id`",
            ));
    }
    let session = match (&raw.actor_id, &raw.session_id) {
        (Some(_), session) => Some(parse_text_or(parser, session, raw, "{{ session }}")?),
        (None, Some(session)) => return Err(session.to_error("`session_id` requires `actor_id`")),
        (None, None) => None,
    };
    let values = InputValues::default()
        .with_value("base", Some(parser.parse_text(&raw.knowledge_base_id)?))
        .with_value(
            "query",
            Some(parse_text_or(parser, &raw.query, raw, "{{ question }}")?),
        )
        .with_value("user", parser.parse_optional_text(&raw.user_id)?)
        .with_value("memory", parser.parse_optional_text(&raw.memory_id)?)
        .with_value(
            "mode",
            addresses_memory.then(|| Template::from_literal("NONE")),
        )
        .with_value("actor", parser.parse_optional_text(&raw.actor_id)?)
        .with_value("session", session)
        .with_value("namespace", parser.parse_optional_text(&raw.namespace)?)
        .with_value("path", parser.parse_optional_text(&raw.namespace_path)?)
        .with_value("strategy", parser.parse_optional_text(&raw.strategy_id)?);
    parser.mark_cursor_used();
    let pattern = json!({
        "messages": [{ "role": "user", "content": { "text": "$query" } }],
        "retrievers": [{ "configuration": { "knowledgeBase": { "knowledgeBaseId": "$base" } } }],
        "agenticRetrieveConfiguration": {},
        "userContext": { "userId": "$user" },
        "memoryConfiguration": {
            "memoryId": "$memory",
            "persistenceMode": "$mode",
            "sessionBinding": { "actorId": "$actor", "sessionId": "$session" },
            "retrievalConfigs": [{ "namespace": "$namespace", "namespacePath": "$path", "strategyId": "$strategy" }],
        },
        "nextToken": "{{ cursor }}",
    });
    Ok(values.build_call("AgenticRetrieveStream", &pattern))
}

pub fn load_bedrock_agent(
    parser: &mut TemplateParser<'_>,
    raw: &Located<raw::BedrockAgent>,
    step: &StepInput<'_>,
) -> LoadResult<AwsCall> {
    check_content_keys(step.raw, "bedrock_agent", &[])?;
    let (operation, mut pattern) = match (&raw.send, raw.memory, &raw.memory_id) {
        (Some(_), None, _) => (
            "InvokeAgent",
            json!({ "inputText": "$text", "endSession": raw.end_session.unwrap_or(false) }),
        ),
        (None, Some(MemoryCall::Get), Some(_)) => {
            parser.mark_cursor_used();
            let pattern = json!({
                "memoryType": "SESSION_SUMMARY",
                "maxItems": 100,
                "nextToken": "{{ cursor }}",
            });
            ("GetAgentMemory", pattern)
        }
        (None, Some(MemoryCall::Delete), Some(_)) => ("DeleteAgentMemory", json!({})),
        _ => {
            return Err(raw.to_error(
                "`bedrock_agent` requires either `send`, or `memory` with a `memory_id`",
            ));
        }
    };
    let session = (operation != "GetAgentMemory")
        .then(|| parse_text_or(parser, &raw.session_id, raw, "{{ session }}"));
    let values = InputValues::default()
        .with_value("agentId", Some(parser.parse_text(&raw.agent_id)?))
        .with_value("agentAliasId", Some(parser.parse_text(&raw.alias_id)?))
        .with_value("memoryId", parser.parse_optional_text(&raw.memory_id)?)
        .with_value("sessionId", session.transpose()?)
        .with_value("text", parser.parse_optional_text(&raw.send)?);
    for field in ["agentId", "agentAliasId", "memoryId", "sessionId"] {
        pattern[field] = format!("${field}").into();
    }
    Ok(values.build_call(operation, &pattern))
}
