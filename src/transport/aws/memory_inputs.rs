//! Converts the parts of a Memory operation's JSON input to the SDK's types.

use std::collections::HashMap;

use aws_sdk_bedrockagentcore::types as memory;
use aws_smithy_types::DateTime;
use serde_json::Value;

use super::json_input::{InputResult, JsonInput, convert_build_error, fill};

pub(super) fn build_message(
    input: JsonInput<'_>,
    pointer: &str,
) -> InputResult<memory::Conversational> {
    let text = input.get_text(&format!("{pointer}/0/conversational/content/text"))?;
    memory::Conversational::builder()
        .role(memory::Role::User)
        .set_content(text.map(memory::Content::Text))
        .build()
        .map_err(convert_build_error)
}

pub(super) fn build_content_source(input: JsonInput<'_>) -> InputResult<memory::ContentSource> {
    let message = build_message(input, "/source/inline/payload")?;
    let content = memory::InlineMemoryContent::builder()
        .payload(memory::IngestPayloadType::Conversational(message));
    Ok(memory::ContentSource::Inline(
        content.build().map_err(convert_build_error)?,
    ))
}

/// The text at `value_pointer` in each field of the object at `pointer`, converted by `wrap`.
fn build_map<T>(
    input: JsonInput<'_>,
    pointer: &str,
    value_pointer: &str,
    wrap: impl Fn(String) -> T,
) -> InputResult<Option<HashMap<String, T>>> {
    let Some(fields) = input.0.pointer(pointer).and_then(Value::as_object) else {
        return Ok(None);
    };
    let mut map = HashMap::new();
    for (name, field) in fields {
        let value = JsonInput(field).get_text(value_pointer)?;
        map.extend(value.map(|value| (name.clone(), wrap(value))));
    }
    Ok(Some(map))
}

pub(super) fn build_extraction_config(
    input: JsonInput<'_>,
) -> InputResult<Option<memory::ExtractionConfig>> {
    let variables = build_map(input, "/extractionConfig/namespaceVariables", "", |text| {
        text
    })?;
    Ok(variables.map(|variables| {
        let config = memory::ExtractionConfig::builder();
        config.set_namespace_variables(Some(variables)).build()
    }))
}

pub(super) fn build_event_metadata(
    input: JsonInput<'_>,
) -> InputResult<Option<HashMap<String, memory::MetadataValue>>> {
    build_map(
        input,
        "/metadata",
        "/stringValue",
        memory::MetadataValue::StringValue,
    )
}

pub(super) fn build_branch(input: JsonInput<'_>) -> InputResult<Option<memory::Branch>> {
    let Some(name) = input.get_text("/branch/name")? else {
        return Ok(None);
    };
    let branch = memory::Branch::builder().name(name);
    let branch = fill!(branch, input, set_root_event_id = "/branch/rootEventId");
    branch.build().map(Some).map_err(convert_build_error)
}

/// The key and value of each `EQUALS_TO` filter at `pointer`. A filter without a value is dropped.
fn list_equalities(input: JsonInput<'_>, pointer: &str) -> InputResult<Vec<(String, String)>> {
    let equalities = input.map_items(pointer, |filter| {
        let value = filter.get_text("/right/metadataValue/stringValue")?;
        Ok(filter.get_text("/left/metadataKey")?.zip(value))
    })?;
    Ok(equalities.into_iter().flatten().flatten().collect())
}

fn collect_filters<T, E>(filters: impl Iterator<Item = Result<T, E>>) -> Result<Option<Vec<T>>, E> {
    let filters = filters.collect::<Result<Vec<_>, _>>()?;
    Ok((!filters.is_empty()).then_some(filters))
}

pub(super) fn build_event_filter(input: JsonInput<'_>) -> InputResult<Option<memory::FilterInput>> {
    let branch = input.get_text("/filter/branch/name")?.map(|name| {
        memory::BranchFilter::builder()
            .name(name)
            .set_include_parent_branches(input.get_bool("/filter/branch/includeParentBranches"))
            .build()
    });
    let branch = branch.transpose().map_err(convert_build_error)?;
    let equalities = list_equalities(input, "/filter/eventMetadata")?.into_iter();
    let metadata = collect_filters(equalities.map(|(key, value)| {
        let value = memory::MetadataValue::StringValue(value);
        memory::EventMetadataFilterExpression::builder()
            .left(memory::LeftExpression::MetadataKey(key))
            .operator(memory::OperatorType::EqualsTo)
            .right(memory::RightExpression::MetadataValue(value))
            .build()
    }))
    .map_err(convert_build_error)?;
    Ok((branch.is_some() || metadata.is_some()).then(|| {
        let filter = memory::FilterInput::builder().set_branch(branch);
        filter.set_event_metadata(metadata).build()
    }))
}

pub(super) fn build_record_filters(
    input: JsonInput<'_>,
    pointer: &str,
) -> InputResult<Option<Vec<memory::MemoryMetadataFilterExpression>>> {
    collect_filters(
        list_equalities(input, pointer)?
            .into_iter()
            .map(|(key, value)| {
                let value = memory::MemoryRecordMetadataValue::StringValue(value);
                memory::MemoryMetadataFilterExpression::builder()
                    .left(memory::MemoryRecordLeftExpression::MetadataKey(key))
                    .operator(memory::MemoryRecordOperatorType::EqualsTo)
                    .right(memory::MemoryRecordRightExpression::MetadataValue(value))
                    .build()
            }),
    )
    .map_err(convert_build_error)
}

pub(super) fn build_search_criteria(input: JsonInput<'_>) -> InputResult<memory::SearchCriteria> {
    fill!(
        memory::SearchCriteria::builder().set_top_k(input.get_number("/searchCriteria/topK")),
        input,
        set_search_query = "/searchCriteria/searchQuery",
        set_memory_strategy_id = "/searchCriteria/memoryStrategyId",
    )
    .set_metadata_filters(build_record_filters(
        input,
        "/searchCriteria/metadataFilters",
    )?)
    .build()
    .map_err(convert_build_error)
}

fn build_record_content(record: JsonInput<'_>) -> InputResult<Option<memory::MemoryContent>> {
    Ok((record.get_text("/content/text")?).map(memory::MemoryContent::Text))
}

fn build_record_metadata(
    record: JsonInput<'_>,
) -> InputResult<Option<HashMap<String, memory::MemoryRecordMetadataValue>>> {
    let wrap = memory::MemoryRecordMetadataValue::StringValue;
    build_map(record, "/metadata", "/stringValue", wrap)
}

pub(super) fn build_create_entry(
    record: JsonInput<'_>,
    now: DateTime,
) -> InputResult<memory::MemoryRecordCreateInput> {
    fill!(
        memory::MemoryRecordCreateInput::builder().timestamp(now),
        record,
        set_request_identifier = "/requestIdentifier",
        set_memory_strategy_id = "/memoryStrategyId",
    )
    .set_namespaces(record.get_single_item_list("/namespaces")?)
    .set_content(build_record_content(record)?)
    .set_metadata(build_record_metadata(record)?)
    .build()
    .map_err(convert_build_error)
}

pub(super) fn build_update_entry(
    record: JsonInput<'_>,
    now: DateTime,
) -> InputResult<memory::MemoryRecordUpdateInput> {
    fill!(
        memory::MemoryRecordUpdateInput::builder().timestamp(now),
        record,
        set_memory_record_id = "/memoryRecordId",
        set_memory_strategy_id = "/memoryStrategyId",
    )
    .set_namespaces(record.get_single_item_list("/namespaces")?)
    .set_source_namespaces(record.get_single_item_list("/sourceNamespaces")?)
    .set_content(build_record_content(record)?)
    .build()
    .map_err(convert_build_error)
}

pub(super) fn build_delete_entry(
    record: JsonInput<'_>,
) -> InputResult<memory::MemoryRecordDeleteInput> {
    fill!(
        memory::MemoryRecordDeleteInput::builder(),
        record,
        set_memory_record_id = "/memoryRecordId",
        set_namespace = "/namespace",
    )
    .build()
    .map_err(convert_build_error)
}
