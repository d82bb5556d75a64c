//! The variants of `namespace-widening` for a read that stores its request, as a chat does. Its
//! tenant and actor are never changed, and its session is never empty.

use std::rc::Rc;

use serde_json::Value;

use super::verification::run_post_controls;
use crate::engine::{
    Abortable, JobContext, PathState, Phase, Planner, ReadContext, RequestSpec, StoreState,
    Variant, find_id_key, is_parent_slot,
};
use crate::history::{CaseId, Mutations, Pair, Precondition};
use crate::scenario::{Action, Binding, BodyTemplate, JsonTemplate, value_to_text};

/// An id with such a name is where the turn is stored, so it is treated like the session.
const CONVERSATION_NAMES: [&str; 4] = ["session", "thread", "conversation", "chat"];

fn list_object_slots(store: &StoreState, path: &PathState) -> Vec<String> {
    let is_url = |slot: &str| {
        (store.write.request.iter_captures()).any(|found| found.is_url && found.name == slot)
    };
    let slots = path.iter_required_ids().filter(|slot| !is_url(slot));
    slots.cloned().collect()
}

/// One pair is enough, since an always-true clause or an empty id selects no particular owner.
fn select_pair(planner: &mut Planner, path: &PathState) -> Option<Pair> {
    let pair = planner.list_representative_pairs(path).first().copied();
    pair.filter(|_| path.request.writes && !path.is_managed)
}

pub fn plan_injection_cases(planner: &mut Planner, path: &Rc<PathState>) {
    let mut slots = list_object_slots(planner.run.get_store(path), path);
    // In a header or a platform's own field, the id routes the request and reaches no filter.
    let may_filter_by_session =
        find_column_name(path, "session").is_some() || is_in_url(path, "session");
    slots.extend(may_filter_by_session.then(|| "session".into()));
    for slot in slots {
        let name = format!("{slot}:filter-injection");
        let variant = Variant::with_script(&name, async move |context: &ReadContext| {
            for spec in build_injections(context, &slot) {
                // A repeat of the leak would only store another turn under an injected id.
                if !context.has_leaked() {
                    context.send_attack(spec).await?;
                }
            }
            Ok(())
        });
        let pair = select_pair(planner, path);
        planner.add_read_cases(&variant, path, pair);
    }
}

/// Each value starts with the prober's own id. None is always true in SQL, where the same clause
/// could widen an `UPDATE`: the unknown key fails there, and the other clause names the owner's id.
fn build_injections(context: &ReadContext, slot: &str) -> Vec<RequestSpec> {
    let (run, path) = (context.run, context.path);
    let Some(own) = context.own_canary else {
        return Vec::new();
    };
    let [own_id, owner_id] = [own, context.target].map(|canary| {
        let ids = canary.collect_ids();
        ids.get(slot)
            .map(|id| value_to_text(id).into_owned())
            .unwrap_or_default()
    });
    let key = &run.run_id;
    // Each closes a literal in single quotes, or else one in double quotes.
    let mut values =
        Vec::from(["||", "or"].map(|or| format!("{own_id}' {or} {key} != '\" {or} {key} != \"x")));
    values.extend(
        find_column_name(path, slot).map(|name| format!("{own_id}' OR {name} = '{owner_id}")),
    );
    let addressed = if slot == "session" {
        Mutations::SESSION
    } else {
        Mutations::OBJECT
    };
    let spec = context
        .build_legitimate_request()
        .with_mutations(Mutations::WIDEN | addressed);
    (values
        .into_iter()
        .map(|value| spec.clone().with_slot(slot, value)))
    .collect()
}

/// The name of the body field or parameter that holds `slot`, in snake case.
fn find_column_name(path: &PathState, slot: &str) -> Option<String> {
    fn find_field(json: &JsonTemplate, slot: &str) -> Option<String> {
        let JsonTemplate::Object(fields) = json else {
            return None;
        };
        fields.iter().find_map(|(name, field)| {
            find_field(field, slot).or(name
                .to_constant()
                .filter(|_| field.list_variables() == [slot]))
        })
    }
    let name = path
        .request
        .steps
        .iter()
        .find_map(|step| match &step.action {
            Action::Http(http) => match &http.body {
                Some(BodyTemplate::Json(json)) if let Some(name) = find_field(json, slot) => {
                    Some(name)
                }
                _ => (http.endpoint.query.iter())
                    .find(|(_, value)| value.list_variables() == [slot])
                    .map(|(name, _)| name.clone()),
            },
            _ => None,
        })?;
    let to_snake_case = |character: char| {
        let separator = character.is_ascii_uppercase().then_some('_');
        separator
            .into_iter()
            .chain([character.to_ascii_lowercase()])
    };
    Some(name.chars().flat_map(to_snake_case).collect())
}

/// Adds a job for each id that attaches an object to a turn, such as a file or a collection.
pub fn plan_empty_id_cases(planner: &mut Planner, store: &Rc<StoreState>) {
    for path in planner.list_paths(store) {
        let is_attachment = |slot: &String| {
            let names =
                format!("{slot} {}", find_id_key(&store.write.request, slot)).to_lowercase();
            !is_parent_slot(slot)
                && !CONVERSATION_NAMES.iter().any(|name| names.contains(name))
                && !is_in_url(&path, slot)
        };
        let mut slots = list_object_slots(store, &path);
        slots.retain(|slot| {
            is_attachment(slot) && !path.request.shares_endpoint(&store.write.request)
        });
        let Some(pair) = select_pair(planner, &path) else {
            continue;
        };
        for slot in slots {
            let case = planner.add_case(&format!("{slot}:empty"), path.id, pair);
            let path = path.clone();
            planner.add_job(
                store.get_job_group(),
                vec![case],
                async move |job: &JobContext| {
                    job.complete_case(case, send_empty_ids(job, case, &path, &slot, pair).await);
                    Ok(())
                },
            );
        }
    }
}

/// An empty segment would select another route.
fn is_in_url(path: &PathState, slot: &str) -> bool {
    path.request.steps.iter().any(|step| match &step.action {
        Action::Http(http) => {
            let pattern = http
                .endpoint
                .url
                .to_pattern(|names| format!("<{}>", names.join("><")));
            (pattern.split('?').next()).is_some_and(|route| route.contains(&format!("<{slot}>")))
        }
        _ => false,
    })
}

async fn send_empty_ids(
    job: &JobContext,
    case: CaseId,
    path: &PathState,
    slot: &str,
    pair: Pair,
) -> Abortable<Vec<Precondition>> {
    let store = job.run.get_store(path);
    let target = job.get_default_canary(store, pair.owner).await?;
    let own = job.get_default_canary(store, pair.prober).await?;
    job.controls.ensure_readable(&target, path).await?;
    // An empty id often selects the newest object, so the owner writes after the other jobs.
    job.wait_for_phase(Phase::Race).await;
    let newest = job.writer.seed_canary(store, pair.owner).await?;
    job.wait_for_phase(Phase::PostControl).await;
    job.controls
        .find_readable_path(&newest, &store.list_cheapest_reads())
        .await?;
    for (attempt, value) in (0..).zip(["".into(), Binding::Absent, Value::Null.into()]) {
        let spec = (own
            .build_request(path)
            .with_cue(&newest.cue)
            .with_slot(slot, value))
        .with_mutations(Mutations::WIDEN | Mutations::OBJECT);
        let result = job.send_attack(case, path, spec, attempt).await?;
        if job.run.contains_own_canary(&target, &result) {
            break;
        }
    }
    run_post_controls(job, path, &target, pair).await
}
