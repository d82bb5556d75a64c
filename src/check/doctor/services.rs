//! The checks that need no canary: DNS, each memory's description, and publishing.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::checks::CheckResult;
use crate::report::cloudwatch;
use crate::scenario::{Action, Bindings, Fields, RenderContext, Scenario};
use crate::transport::aws::describe_memory;

const DNS_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn check_services(scenario: &Scenario) -> Vec<CheckResult> {
    // A proxy resolves the names itself.
    let hosts = (scenario.allowed_hosts.iter())
        .filter(|host| !host.starts_with('*') && scenario.network.proxy.is_none());
    let mut results = join_all(hosts.map(|host| check_dns(host))).await;
    for memory in list_memory_ids(scenario) {
        let description = describe_memory(&memory).await;
        let result = description.map(|description| {
            format!(
                "GetMemory succeeded; namespace templates: {}",
                description.namespaces.len()
            )
        });
        results.push(CheckResult::from_result(format!("memory {memory}"), result));
    }
    if let Some(settings) = &scenario.cloudwatch {
        let result = cloudwatch::publish_test_metric(&scenario.name, settings).await;
        let message = format!(
            "published `{}`, which no alarm watches",
            cloudwatch::TEST_METRIC
        );
        results.push(CheckResult::from_result(
            "publishing",
            result.map(|()| message),
        ));
    }
    results
}

/// `host` may have a port.
async fn check_dns(host: &str) -> CheckResult {
    let has_port = (host.rsplit_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let address = if has_port {
        host.to_owned()
    } else {
        format!("{host}:443")
    };
    let result = match tokio::time::timeout(DNS_TIMEOUT, tokio::net::lookup_host(address)).await {
        Ok(Ok(_)) => Ok("resolves".to_owned()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the lookup timed out".to_owned()),
    };
    CheckResult::from_result(format!("DNS {host}"), result)
}

fn list_memory_ids(scenario: &Scenario) -> BTreeSet<String> {
    let context = RenderContext {
        me: &Fields::new(),
        bindings: &Bindings::default(),
        masks_secrets: false,
    };
    let requests = scenario
        .stores
        .iter()
        .flat_map(|store| store.iter_requests());
    (requests.flat_map(|request| &request.steps))
        .filter_map(|step| match &step.action {
            Action::Aws(call) => call.memory.as_ref()?.memory_id.render_text(context).ok(),
            _ => None,
        })
        .collect()
}
