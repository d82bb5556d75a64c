//! Converts an operation's JSON input to an SDK call.

use std::time::SystemTime;

use aws_sdk_bedrockagentcore::types as memory;
use aws_sdk_bedrockagentruntime::types as agents;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::DateTime;
use serde_json::Value;

use super::interceptor::ResponseInterceptor;
use super::json_input::{JsonInput, convert_build_error, fill};
use super::memory_inputs::{
    build_branch, build_content_source, build_create_entry, build_delete_entry, build_event_filter,
    build_event_metadata, build_extraction_config, build_message, build_record_filters,
    build_search_criteria, build_update_entry,
};
use crate::auth::aws::AwsSigner;
use crate::history::TransportError;

/// Sends one request. Any response is left in `interceptor`; the error explains a missing one.
pub(super) async fn send_operation(
    operation: &str,
    input: &Value,
    payload: bytes::Bytes,
    signer: &AwsSigner,
    interceptor: &ResponseInterceptor,
) -> Result<(), TransportError> {
    macro_rules! send {
        ($sdk:ident, $call:expr) => {{
            let settings = $sdk::Config::builder()
                .credentials_provider(signer.credentials.clone())
                .region(signer.region.clone());
            let call = $call.customize().config_override(settings);
            let sent = Box::pin(call.interceptor(interceptor.clone()).send());
            sent.await
                .map(drop)
                .map_err(|error| classify_sdk_error(&error))
        }};
    }
    let input = JsonInput(input);
    let (agentcore_client, agents_client) = (&signer.profile.agentcore, &signer.profile.agents);
    // Every Memory operation takes the memory's id.
    macro_rules! memory {
        ($call:expr $(, $setter:ident = $pointer:literal)* $(,)?) => {
            send!(
                aws_sdk_bedrockagentcore,
                fill!($call, input, set_memory_id = "/memoryId" $(, $setter = $pointer)*)
            )
        };
    }
    macro_rules! paged {
        ($call:expr) => {
            fill!($call, input, set_next_token = "/nextToken")
                .set_max_results(input.get_number("/maxResults"))
        };
    }
    macro_rules! agent {
        ($call:expr $(, $setter:ident = $pointer:literal)* $(,)?) => {
            send!(
                aws_sdk_bedrockagentruntime,
                fill!($call, input, set_agent_id = "/agentId", set_agent_alias_id = "/agentAliasId",
                    set_memory_id = "/memoryId" $(, $setter = $pointer)*)
            )
        };
    }
    let now = DateTime::from(SystemTime::now());
    match operation {
        "CreateEvent" => memory!(
            (agentcore_client.create_event().event_timestamp(now))
                .payload(memory::PayloadType::Conversational(build_message(
                    input, "/payload"
                )?))
                .set_extraction_mode(
                    input
                        .get_text("/extractionMode")?
                        .as_deref()
                        .map(Into::into)
                )
                .set_branch(build_branch(input)?)
                .set_metadata(build_event_metadata(input)?)
                .set_extraction_config(build_extraction_config(input)?),
            set_actor_id = "/actorId",
            set_session_id = "/sessionId",
            set_client_token = "/clientToken",
        ),
        "IngestData" => memory!(
            (agentcore_client.ingest_data().content_timestamp(now))
                .source(build_content_source(input)?)
                .set_metadata(build_event_metadata(input)?)
                .set_extraction_config(build_extraction_config(input)?),
            set_actor_id = "/actorId",
            set_session_id = "/sessionId",
            set_client_token = "/clientToken",
        ),
        "GetEvent" => memory!(
            agentcore_client.get_event(),
            set_actor_id = "/actorId",
            set_session_id = "/sessionId",
            set_event_id = "/eventId",
        ),
        "DeleteEvent" => memory!(
            agentcore_client.delete_event(),
            set_actor_id = "/actorId",
            set_session_id = "/sessionId",
            set_event_id = "/eventId",
        ),
        "ListEvents" => memory!(
            paged!(agentcore_client.list_events())
                .set_include_payloads(input.get_bool("/includePayloads"))
                .set_filter(build_event_filter(input)?),
            set_actor_id = "/actorId",
            set_session_id = "/sessionId",
        ),
        "ListSessions" => memory!(
            paged!(agentcore_client.list_sessions()),
            set_actor_id = "/actorId"
        ),
        "ListActors" => memory!(paged!(agentcore_client.list_actors())),
        "ListMemoryExtractionJobs" => {
            memory!(paged!(agentcore_client.list_memory_extraction_jobs()))
        }
        "BatchCreateMemoryRecords" => memory!(
            (agentcore_client.batch_create_memory_records()).set_records(
                input.map_items("/records", |record| build_create_entry(record, now))?
            ),
            set_client_token = "/clientToken",
        ),
        "BatchUpdateMemoryRecords" => memory!(
            (agentcore_client.batch_update_memory_records()).set_records(
                input.map_items("/records", |record| build_update_entry(record, now))?
            )
        ),
        "BatchDeleteMemoryRecords" => memory!(
            (agentcore_client.batch_delete_memory_records())
                .set_records(input.map_items("/records", build_delete_entry)?)
        ),
        "GetMemoryRecord" => memory!(
            agentcore_client.get_memory_record(),
            set_memory_record_id = "/memoryRecordId",
            set_namespace = "/namespace",
        ),
        "DeleteMemoryRecord" => memory!(
            agentcore_client.delete_memory_record(),
            set_memory_record_id = "/memoryRecordId",
            set_namespace = "/namespace",
        ),
        "ListMemoryRecords" => memory!(
            paged!(agentcore_client.list_memory_records())
                .set_metadata_filters(build_record_filters(input, "/metadataFilters")?),
            set_namespace = "/namespace",
            set_namespace_path = "/namespacePath",
            set_memory_strategy_id = "/memoryStrategyId",
        ),
        "RetrieveMemoryRecords" => memory!(
            paged!(agentcore_client.retrieve_memory_records())
                .search_criteria(build_search_criteria(input)?),
            set_namespace = "/namespace",
            set_namespace_path = "/namespacePath",
        ),
        "InvokeAgentRuntime" => send!(
            aws_sdk_bedrockagentcore,
            fill!(
                (agentcore_client.invoke_agent_runtime()).payload(payload.to_vec().into()),
                input,
                set_agent_runtime_arn = "/agentRuntimeArn",
                set_qualifier = "/qualifier",
                set_runtime_session_id = "/runtimeSessionId",
            )
        ),
        "StopRuntimeSession" => send!(
            aws_sdk_bedrockagentcore,
            fill!(
                agentcore_client.stop_runtime_session(),
                input,
                set_agent_runtime_arn = "/agentRuntimeArn",
                set_qualifier = "/qualifier",
                set_runtime_session_id = "/runtimeSessionId",
            )
        ),
        "AgenticRetrieveStream" => send!(
            aws_sdk_bedrockagentruntime,
            build_retrieval(agents_client, input)?
        ),
        "InvokeAgent" => agent!(
            (agents_client.invoke_agent()).set_end_session(input.get_bool("/endSession")),
            set_session_id = "/sessionId",
            set_input_text = "/inputText",
        ),
        "GetAgentMemory" => agent!(
            (agents_client.get_agent_memory())
                .memory_type(agents::MemoryType::SessionSummary)
                .set_max_items(input.get_number("/maxItems")),
            set_next_token = "/nextToken",
        ),
        "DeleteAgentMemory" => agent!(
            agents_client.delete_agent_memory(),
            set_session_id = "/sessionId"
        ),
        other => Err(TransportError::Unsendable(
            format!("`{other}` is not a known operation").into(),
        )),
    }
}

pub(super) fn classify_sdk_error<E, R>(error: &SdkError<E, R>) -> TransportError {
    match error {
        SdkError::TimeoutError(_) => TransportError::Timeout,
        SdkError::DispatchFailure(failure) if failure.is_timeout() => TransportError::Timeout,
        SdkError::DispatchFailure(failure) if !failure.is_user() => TransportError::Connect,
        SdkError::ConstructionFailure(_) | SdkError::DispatchFailure(_) => {
            TransportError::Unsendable("the AWS SDK rejects an empty or missing id".into())
        }
        _ => TransportError::Unreadable,
    }
}

type RetrievalBuilder = aws_sdk_bedrockagentruntime::operation::agentic_retrieve_stream::builders::AgenticRetrieveStreamFluentBuilder;

fn build_retrieval(
    client: &aws_sdk_bedrockagentruntime::Client,
    input: JsonInput<'_>,
) -> Result<RetrievalBuilder, TransportError> {
    let content = fill!(
        agents::AgenticRetrieveMessageContent::builder(),
        input,
        set_text = "/messages/0/content/text",
    );
    let message = agents::AgenticRetrieveMessage::builder()
        .role(agents::ConversationRole::User)
        .content(content.build());
    let base = fill!(
        agents::KnowledgeBaseRetrieverConfiguration::builder(),
        input,
        set_knowledge_base_id = "/retrievers/0/configuration/knowledgeBase/knowledgeBaseId",
    );
    let base =
        agents::RetrieverConfiguration::KnowledgeBase(base.build().map_err(convert_build_error)?);
    let user = (input.get_text("/userContext/userId")?)
        .map(|id| agents::UserContext::builder().user_id(id).build())
        .transpose();
    let memory = input
        .0
        .get("memoryConfiguration")
        .map(JsonInput)
        .map(build_retrieval_memory);
    Ok(fill!(
        client.agentic_retrieve_stream(),
        input,
        set_next_token = "/nextToken"
    )
    .messages(message.build().map_err(convert_build_error)?)
    .retrievers(
        agents::AgenticRetriever::builder()
            .configuration(base)
            .build(),
    )
    .agentic_retrieve_configuration(agents::AgenticRetrieveConfiguration::builder().build())
    .set_user_context(user.map_err(convert_build_error)?)
    .set_memory_configuration(memory.transpose()?))
}

fn build_retrieval_memory(
    input: JsonInput<'_>,
) -> Result<agents::AgenticRetrieveMemoryConfiguration, TransportError> {
    // The default mode would store the probe's question and its response in the addressed session.
    let mut memory = agents::AgenticRetrieveMemoryConfiguration::builder()
        .persistence_mode(agents::AgenticRetrieveMemoryPersistenceMode::None)
        .set_memory_id(input.get_text("/memoryId")?);
    if input.0.get("sessionBinding").is_some() {
        let binding = fill!(
            agents::AgenticRetrieveMemorySessionBinding::builder(),
            input,
            set_actor_id = "/sessionBinding/actorId",
            set_session_id = "/sessionBinding/sessionId",
        );
        memory = memory.session_binding(binding.build().map_err(convert_build_error)?);
    }
    if input.0.get("retrievalConfigs").is_some() {
        let records = fill!(
            agents::AgenticRetrieveMemoryRetrievalConfig::builder(),
            input,
            set_namespace = "/retrievalConfigs/0/namespace",
            set_namespace_path = "/retrievalConfigs/0/namespacePath",
            set_strategy_id = "/retrievalConfigs/0/strategyId",
        );
        memory = memory.retrieval_configs(records.build());
    }
    memory.build().map_err(convert_build_error)
}
