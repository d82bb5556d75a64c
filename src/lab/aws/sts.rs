//! STS: role sessions with tags, session policies and web identity.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::iam::Policy;
use super::identity::{ACCOUNT_ID, IamPrincipal, IamRole};
use super::invocation::verify_token;
use super::shapes::{ROLE_ARN, ROLE_SESSION_NAME, TAG_KEY, TAG_VALUE, validate_range};
use super::state::AwsState;
use super::wire::{
    AwsError, AwsResult, MockRequest, build_xml_response, format_xml_elements, generate_hex_id,
};

/// A tenant role whose trust policy demands `EXTERNAL_ID`.
const PARTNER_ROLE: &str = "scopeleak-partner";
const EXTERNAL_ID: &str = "lab-external-id";

pub fn assume_role(state: &mut AwsState, request: &MockRequest) -> AwsResult {
    let get_parameter = |name| request.get_parameter(name).unwrap_or_default();
    let role_arn = ROLE_ARN.validate("roleArn", get_parameter("RoleArn"))?;
    let name = ROLE_SESSION_NAME.validate("roleSessionName", get_parameter("RoleSessionName"))?;
    let seconds = request
        .get_parameter("DurationSeconds")
        .map_or(3600, |text| text.parse().unwrap_or(0));
    validate_range("durationSeconds", "value", seconds, &(900..=43_200))?;
    let role = role_arn.rsplit('/').next().unwrap_or_default();
    if role == PARTNER_ROLE && request.get_parameter("ExternalId") != Some(EXTERNAL_ID) {
        return Err(AwsError::denied("The trust policy demands an ExternalId"));
    }
    let parse_policy = |text| {
        let document = serde_json::from_str(text).unwrap_or_default();
        Policy::parse(&document)
            .map_err(|cause| AwsError::new(400, "MalformedPolicyDocument", cause))
    };
    let session = IamPrincipal {
        session_policy: request
            .get_parameter("Policy")
            .map(parse_policy)
            .transpose()?,
        role: IamRole::from_name(role),
        session: Some(format!("{role}/{name}")),
        tags: parse_tags(request)?,
    };
    state
        .roles
        .authorise_assume_role(&request.caller, &session, role_arn)?;

    let key = format!("ASIA{}", &generate_hex_id()[16..]).to_uppercase();
    let expiry = Timestamp::now() + SignedDuration::from_secs(seconds as i64);
    let credentials = format_xml_elements(&[
        ("AccessKeyId", &key),
        (
            "SecretAccessKey",
            &format!("lab-secret-{}", generate_hex_id()),
        ),
        (
            "SessionToken",
            &format!("lab-session-{}", generate_hex_id()),
        ),
        ("Expiration", &format!("{expiry:.0}")),
    ]);
    let user = format_xml_elements(&[
        ("AssumedRoleId", &format!("AROALAB:{name}")),
        ("Arn", &session.arn()),
    ]);
    state.callers.insert(key, session);
    wrap_result(
        request,
        &format!(
            "<Credentials>{credentials}</Credentials><AssumedRoleUser>{user}</AssumedRoleUser>"
        ),
    )
}

pub fn get_caller_identity(_: &mut AwsState, request: &MockRequest) -> AwsResult {
    wrap_result(
        request,
        &format_xml_elements(&[
            ("UserId", "AIDALAB"),
            ("Account", ACCOUNT_ID),
            ("Arn", &request.caller.arn()),
        ]),
    )
}

fn parse_tags(request: &MockRequest) -> Result<BTreeMap<String, String>, AwsError> {
    if request.operation == "AssumeRoleWithWebIdentity" {
        let user = request
            .get_parameter("WebIdentityToken")
            .and_then(verify_token);
        let (tenant, user) = (user.as_deref().and_then(|user| user.split_once(':')))
            .ok_or_else(|| AwsError::new(400, "InvalidIdentityToken", "The token is not valid"))?;
        let tags = [("tenantId", tenant), ("userId", user)];
        return Ok(tags.map(|(key, value)| (key.into(), value.into())).into());
    }
    let get_member =
        |number: usize, part| request.get_parameter(&format!("Tags.member.{number}.{part}"));
    let mut tags = BTreeMap::new();
    for (key, value) in
        (1..).map_while(|number| Some((get_member(number, "Key")?, get_member(number, "Value"))))
    {
        let value = TAG_VALUE.validate("tags.value", value.unwrap_or_default())?;
        tags.insert(TAG_KEY.validate("tags.key", key)?.into(), value.into());
    }
    validate_range("tags", "length", tags.len(), &(0..=50))?;
    Ok(tags)
}

fn wrap_result(MockRequest { operation, .. }: &MockRequest, result: &str) -> AwsResult {
    let schema = "https://sts.amazonaws.com/doc/2011-06-15/";
    Ok(build_xml_response(format!(
        r#"<{operation}Response xmlns="{schema}"><{operation}Result>{result}</{operation}Result></{operation}Response>"#
    )))
}
