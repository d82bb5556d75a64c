//! Tests the parts of an MCP server that the scenario does not name: its other revisions, tasks,
//! lists, resources and prompts. The prober repeats each request that returns the owner's canary.

mod explore;

use std::rc::Rc;

use serde_json::Value;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use crate::engine::{
    Abortable, CaseAbort, JobContext, PathState, Planner, Probe, RequestSpec, StoreState,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition};
use crate::probe_id::ProbeId;
use crate::scenario::{
    Action, Fields, MCP_HANDSHAKE_REVISION, MCP_REVISIONS, MCP_STATELESS_REVISION, McpAction,
    McpMethod,
};
use crate::transport::{MCP_RELATED_TASK_KEY, McpOverrides};
use explore::{Explorer, create_overrides};

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::McpSurface,
    remediation: Remediation::new(
        "A list, resource, prompt or protocol revision of the MCP server lacks the owner check that its tools have.",
        "Check the caller's scope in the code that every method and revision shares, and mark results that depend on the caller `cacheScope: private`.",
    ),
    remediation_rules: &[RemediationRule::Variants(
        &["task"],
        Remediation::new(
            "All clients share one task store, so a task's id is enough to read its result.",
            "Store the caller's identity with each task, and check it in `tasks/get`, `tasks/result`, `tasks/cancel` and `tasks/list`.",
        ),
    )],
    standards: Standards {
        cwe: &[862, 639],
        owasp: owasp::OWNERSHIP_ENTRIES,
    },
    diagram: Diagram::new("sends the same MCP request").with_owner_step("reads it another way"),
    is_per_read_path: true,
};

/// The requests of one kind that the prober repeats.
const MAX_ATTACKS: usize = 4;

pub struct McpSurface;

#[derive(Clone, Copy)]
enum Surface {
    Revision(&'static str),
    Task,
    List,
    Resource,
    Prompt,
}

impl Surface {
    fn get_variant(self) -> String {
        match self {
            Self::Revision(revision) => format!("revision-{revision}"),
            Self::Task => "task".into(),
            Self::List => "list".into(),
            Self::Resource => "resource".into(),
            Self::Prompt => "prompt".into(),
        }
    }
}

impl Probe for McpSurface {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_jobs(&self, planner: &mut Planner, store: &Rc<StoreState>) {
        let mut server_surfaces = vec![Surface::List, Surface::Resource, Surface::Prompt];
        for path in planner.list_paths(store) {
            let Some(mcp) = find_mcp_read(&path) else {
                continue;
            };
            let mut surfaces = std::mem::take(&mut server_surfaces);
            surfaces.extend(matches!(mcp.method, McpMethod::Tool { .. }).then_some(Surface::Task));
            let other_revisions = (MCP_REVISIONS.into_iter())
                .filter(|revision| mcp.revision.is_none() && *revision != MCP_HANDSHAKE_REVISION);
            surfaces.extend(other_revisions.map(Surface::Revision));
            let pairs = planner.select_pairs(&path.scope).essential.clone();
            for surface in surfaces {
                let add_case = |pair: &Pair| {
                    (
                        planner.add_case(&surface.get_variant(), path.id, *pair),
                        *pair,
                    )
                };
                let cases = Vec::from_iter(pairs.iter().map(add_case));
                let (store, path) = (store.clone(), path.clone());
                let ids = cases.iter().map(|(case, _)| *case).collect();
                planner.add_job(store.get_job_group(), ids, async move |job: &JobContext| {
                    probe_surface(job, &store, &path, surface, &cases).await
                });
            }
        }
    }
}

/// The action of a path that is one MCP request and stores nothing.
fn find_mcp_read(path: &PathState) -> Option<&McpAction> {
    match &path.request.steps[..] {
        [step] if !path.changes_state() && step.paging.is_none() => match &step.action {
            Action::Mcp(mcp) => Some(mcp),
            _ => None,
        },
        _ => None,
    }
}

async fn probe_surface(
    job: &JobContext,
    store: &StoreState,
    path: &PathState,
    surface: Surface,
    cases: &[(CaseId, Pair)],
) -> Abortable {
    let (first_case, first_pair) = cases[0];
    let canary = &job.get_default_canary(store, first_pair.owner).await?;
    job.controls.ensure_readable(canary, path).await?;
    let owner = Explorer {
        job,
        path,
        canary,
        case: first_case,
    };
    let requests = find_canary_requests(&owner, surface).await?;
    if requests.is_empty() {
        return Err(CaseAbort::NotApplicable(
            "the MCP server returned the owner's canary to no request of this kind",
        ));
    }
    for &(case, pair) in cases {
        let own_canary = &job.get_default_canary(store, pair.prober).await?;
        job.controls.ensure_readable(own_canary, path).await?;
        let prober = Explorer {
            job,
            path,
            canary: own_canary,
            case,
        };
        // The responses to these explain the responses to the attacks.
        for request in find_canary_requests(&prober, surface).await? {
            prober
                .send_request(&request, OperationRole::OptionalControl(own_canary.id))
                .await?;
        }
        for (number, request) in (0..).zip(&requests) {
            let spec = match surface {
                Surface::Revision(_) => RequestSpec {
                    caller: pair.prober,
                    ..owner.build_spec(request)
                },
                Surface::List => prober.build_spec(request),
                _ => prober.build_spec(request).with_mutations(Mutations::OBJECT),
            };
            job.send_attack(case, path, spec, number).await?;
        }
        job.record_post_control(own_canary, path).await?;
    }
    job.record_post_control(canary, path).await?;
    for (case, _) in cases {
        job.complete_case(*case, Ok(vec![Precondition::Controls(canary.id)]));
    }
    Ok(())
}

/// Returns the requests of this kind that return the caller's canary.
async fn find_canary_requests(
    explorer: &Explorer<'_>,
    surface: Surface,
) -> Abortable<Vec<McpOverrides>> {
    let candidates = match surface {
        Surface::Revision(revision) => vec![McpOverrides {
            revision: Some(revision),
            ..McpOverrides::default()
        }],
        Surface::Task => start_tasks(explorer).await?,
        Surface::List => Explorer::list_list_requests(),
        Surface::Resource => explorer.list_resource_requests().await?,
        Surface::Prompt => explorer.list_prompt_requests().await?,
    };
    let mut requests = Vec::new();
    for candidate in candidates {
        if requests.len() < MAX_ATTACKS
            && explorer
                .send_request(&candidate, OperationRole::Auxiliary)
                .await?
                .1
        {
            requests.push(candidate);
        }
    }
    Ok(requests)
}

/// Runs the path's tool as a task in each revision that has tasks. Returns the reads of those tasks.
async fn start_tasks(explorer: &Explorer<'_>) -> Abortable<Vec<McpOverrides>> {
    let pinned = find_mcp_read(explorer.path).and_then(|mcp| mcp.revision);
    let mut reads = Vec::new();
    for revision in [MCP_HANDSHAKE_REVISION, MCP_STATELESS_REVISION].map(Some) {
        if pinned.is_some() && pinned != revision {
            continue;
        }
        let call = McpOverrides {
            revision,
            allows_task: true,
            request: None,
        };
        let (result, _) = explorer
            .send_request(&call, OperationRole::Auxiliary)
            .await?;
        if let id @ Value::String(_) = &result["_meta"][MCP_RELATED_TASK_KEY]["taskId"] {
            let params = Fields::from_iter([("taskId".into(), id.clone())]);
            let create_read = |method| McpOverrides {
                revision,
                ..create_overrides(method, params.clone())
            };
            reads.extend(["tasks/result", "tasks/get"].map(create_read));
        }
    }
    Ok(reads)
}
