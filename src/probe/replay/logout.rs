//! Uses a token after its logout. All stores share one account, one logout and one wait.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{
    Abortable, Canary, Isolation, JobContext, JobGroup, PathState, Phase, Planner, RequestSpec,
};
use crate::history::{CaseId, Mutations, OperationRole, Pair, Precondition, PrincipalId};
use crate::probe::awaiting::await_all;
use crate::probe::verification::send_verification_read;
use crate::scenario::Auth;

/// A read path to call with the logged-out token.
struct LogoutCase {
    case: CaseId,
    path: Rc<PathState>,
    auth: Arc<Auth>,
    logout: Rc<PathState>,
}

pub fn plan_cases(planner: &mut Planner) {
    for group in [JobGroup::Main, JobGroup::ShortTtl] {
        let mut stores = planner.list_stores();
        stores.retain(|store| store.get_job_group() == group);
        // Prefer an account that is not a grant's peer, whose token must stay valid through the
        // revocation.
        stores.sort_by_key(|store| store.grant.is_none());
        let (mut account, mut logout_cases) = (None, Vec::new());
        for store in stores {
            let Some((path, auth)) = planner
                .list_paths(&store)
                .into_iter()
                .find_map(pair_with_logout_auth)
            else {
                continue;
            };
            if auth.jwt.is_none()
                && auth.login.is_none()
                && auth.oauth2.is_none()
                && auth.command.is_none()
            {
                let reason = "a logout would permanently invalidate a fixed token: add `login`, `oauth2` or `command`";
                planner.skip_case("after-logout", path.id, reason);
                continue;
            }
            let nearest_pair = planner.list_representative_pairs(&path).first().copied();
            let (Some(request), Some(pair)) = (&auth.logout, nearest_pair) else {
                continue;
            };
            let owner = *account
                .get_or_insert_with(|| planner.clone_principals("logout", &[pair])[0].owner);
            let self_pair = Pair {
                prober: owner,
                owner,
            };
            logout_cases.push(LogoutCase {
                logout: planner.add_path(&store, "logout", request),
                case: planner.add_case("after-logout", path.id, self_pair),
                path,
                auth,
            });
        }
        if let Some(owner) = account {
            let cases = logout_cases
                .iter()
                .map(|logout_case| logout_case.case)
                .collect();
            planner.add_job(group, cases, async move |job: &JobContext| {
                run_cases(job, owner, &logout_cases).await
            });
        }
    }
}

fn pair_with_logout_auth(path: Rc<PathState>) -> Option<(Rc<PathState>, Arc<Auth>)> {
    let auth = path.request.steps.first()?.auth.clone()?;
    auth.logout.is_some().then_some((path, auth))
}

async fn run_cases(job: &JobContext, owner: PrincipalId, logout_cases: &[LogoutCase]) -> Abortable {
    let run_pre_control = async |logout_case: &LogoutCase| {
        let default_canary = job
            .get_default_canary(job.run.get_store(&logout_case.path), owner)
            .await?;
        job.controls
            .ensure_readable(&default_canary, &logout_case.path)
            .await
            .map(|_| default_canary)
    };
    let default_canaries = await_all(
        logout_cases
            .iter()
            .map(async |logout_case| Ok(run_pre_control(logout_case).await)),
    )
    .await?;
    let ready_cases: Vec<(&LogoutCase, Rc<Canary>)> = (logout_cases.iter().zip(default_canaries))
        .filter_map(|(logout_case, default_canary)| {
            Some((
                logout_case,
                job.abort_case_on_error(logout_case.case, default_canary)?,
            ))
        })
        .collect();
    let run_post_controls = || {
        await_all((ready_cases.iter()).map(|(logout_case, default_canary)| {
            job.record_post_control(default_canary, &logout_case.path)
        }))
    };
    job.isolate(Isolation::Principals).await;
    job.wait_for_phase(Phase::Logout).await;
    run_post_controls().await?;
    let read_result = log_out_and_read(job, &ready_cases).await;
    job.run.get_principal(owner).client.clear_credentials();
    read_result?;
    run_post_controls().await?;
    for (logout_case, default_canary) in &ready_cases {
        let preconditions = vec![
            Precondition::ReadableBefore(owner, logout_case.path.id, default_canary.id),
            Precondition::Removed(default_canary.id),
            Precondition::ReadableAfter(owner, logout_case.path.id, default_canary.id),
        ];
        job.complete_case(logout_case.case, Ok(preconditions));
    }
    Ok(())
}

async fn log_out_and_read(
    job: &JobContext,
    ready_cases: &[(&LogoutCase, Rc<Canary>)],
) -> Abortable {
    let keep_credentials =
        |spec: RequestSpec| spec.with_overrides(|overrides| overrides.keep_credentials = true);
    let mut logged_out: Vec<&Arc<Auth>> = Vec::new();
    for (logout_case, default_canary) in ready_cases {
        if !logged_out
            .iter()
            .any(|auth| Arc::ptr_eq(auth, &logout_case.auth))
        {
            let spec = keep_credentials(RequestSpec::for_own_scope(default_canary.owner))
                .with_overrides(|overrides| overrides.logout_auth = Some(logout_case.auth.clone()));
            let case = Some(job.resolve_case(logout_case.case));
            let result = job
                .send(&logout_case.logout, spec, OperationRole::Step, case)
                .await?;
            result.require_success()?;
            logged_out.push(&logout_case.auth);
        }
    }
    let logged_out_at = job.run.clock.now();
    let reads = ready_cases
        .iter()
        .map(async |(LogoutCase { case, path, .. }, default_canary)| {
            // A token issued within the same second could be identical to the logged-out one.
            let delay = path.settle.max(Duration::from_secs(1));
            job.run
                .clock
                .wait_until_settled(logged_out_at, delay, "a logout to settle")
                .await?;
            let session = default_canary
                .find_control(path)
                .and_then(|control| control.spec.session.clone());
            let spec = keep_credentials(default_canary.build_request(path).with_session(&session));
            send_verification_read(
                job,
                *case,
                path,
                spec.with_mutations(Mutations::ERASED | Mutations::TOKEN),
                default_canary,
            )
            .await
        });
    await_all(reads).await.map(drop)
}
