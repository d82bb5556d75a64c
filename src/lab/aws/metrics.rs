//! CloudWatch metrics and alarms, which are validated and stored for inspection.

use serde_json::{Map, Value, json};

use super::shapes::{
    DIMENSION_VALUE, LABEL, create_constraint_error, get_list, get_number, get_optional_list,
};
use super::state::AwsState;
use super::wire::{AwsError, AwsResult, MockRequest, build_cbor_response, respond_json};

pub fn put_metric_data(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let namespace = LABEL.get_required(&request.body, "Namespace")?;
    if namespace.starts_with("AWS/") {
        return Err(create_constraint_error("Namespace", "not begin with AWS/"));
    }
    let context = vec![("cloudwatch:namespace".into(), namespace.into())];
    state
        .roles
        .authorize_action(&request.caller, "cloudwatch:PutMetricData", "*", context)?;
    let parse_datum = |datum| {
        Ok(json!({
            "namespace": namespace,
            "name": LABEL.get_required(datum, "MetricName")?,
            "value": get_number(datum, "Value")?,
            "unit": datum["Unit"],
            "dimensions": parse_dimensions(datum)?,
        }))
    };
    let data = get_list(&request.body, "MetricData", 1..=1000)?
        .iter()
        .map(parse_datum);
    state
        .metrics
        .extend(data.collect::<Result<Vec<_>, AwsError>>()?);
    build_empty_response(request)
}

pub fn put_metric_alarm(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let name = LABEL.get_required(&request.body, "AlarmName")?;
    state.roles.authorize_action(
        &request.caller,
        "cloudwatch:PutMetricAlarm",
        "*",
        Vec::new(),
    )?;
    parse_dimensions(&request.body)?;
    let period = get_number(&request.body, "Period")? as u64;
    if ![10, 20, 30].contains(&period) && (period == 0 || !period.is_multiple_of(60)) {
        return Err(create_constraint_error(
            "Period",
            "be 10, 20, 30 or a multiple of 60",
        ));
    }
    let max_days = if period < 3600 { 1 } else { 7 };
    if period.saturating_mul(get_number(&request.body, "EvaluationPeriods")? as u64)
        > max_days * 86_400
    {
        return Err(create_constraint_error(
            "EvaluationPeriods",
            &format!("span at most {max_days} days"),
        ));
    }
    state.alarms.insert(name.into(), request.body.clone());
    build_empty_response(request)
}

fn parse_dimensions(parent: &Value) -> Result<Map<String, Value>, AwsError> {
    let parse_dimension = |dimension| {
        Ok((
            LABEL.get_required(dimension, "Name")?.into(),
            DIMENSION_VALUE.get_required(dimension, "Value")?.into(),
        ))
    };
    get_optional_list(parent, "Dimensions", 0..=30)?
        .iter()
        .map(parse_dimension)
        .collect()
}

fn build_empty_response(request: &MockRequest) -> AwsResult {
    match request.get_header("smithy-protocol") {
        Some(_) => Ok(build_cbor_response(&json!({}))),
        None => respond_json(200, json!({})),
    }
}
