//! Sends a prompt that only the owner has sent, and measures whether it was cached.

use rand::seq::IndexedRandom;

use super::descriptor::{Diagram, ProbeDescriptor, Remediation, RemediationRule, Standards, owasp};
use crate::engine::{
    Abortable, Isolation, JobContext, JobGroup, PathState, Planner, Probe, RequestSpec,
};
use crate::history::{
    CacheTest, CaseId, History, OperationRole, Pair, Precondition, PrincipalId, TrialArm,
};
use crate::probe_id::ProbeId;

/// Above the 1,024 tokens from which most providers cache, and within a context of 2,048.
const PROMPT_WORD_COUNT: usize = 1500;
/// Common words, so that a prompt has about one token for each.
const WORDS: &str = "time year people way day thing world life hand part child eye place work week \
    case point group number fact water room area money story month book word side kind head house \
    friend hour game line end member city team minute idea body back face level office door health \
    person art party result change morning reason research moment air teacher music paper river";
/// The variant in which the request's slots, such as a cache salt, have the owner's values.
const OWNER_SCOPE_VARIANT: &str = "owner-scope";

pub static DESCRIPTOR: ProbeDescriptor = ProbeDescriptor {
    id: ProbeId::PromptCache,
    remediation: Remediation::new(
        "The model's prefix cache is shared, so a caller can confirm another's prompt, piece by piece, from token counts or timing.",
        "Key the cache by the authenticated scope, with a secret salt such as vLLM's `cache_salt`, or give each scope its own provider account or server.",
    ),
    remediation_rules: &[RemediationRule::Variants(
        &[OWNER_SCOPE_VARIANT],
        Remediation::new(
            "The request chooses its cache partition, so a caller can name another's.",
            "Derive the cache's salt or key from the credentials on the server, and ignore the request's.",
        ),
    )],
    standards: Standards {
        cwe: &[203, 524],
        owasp: &[owasp::DISCLOSURE],
    },
    diagram: Diagram::new("sends the same prompt"),
    is_per_read_path: false,
};

pub struct PromptCache;

impl Probe for PromptCache {
    fn id(&self) -> ProbeId {
        DESCRIPTOR.id
    }

    fn plan_global_jobs(&self, planner: &mut Planner) {
        for cache in &planner.run.scenario.clone().prompt_caches {
            if !planner.is_store_selected(&cache.name) || !planner.includes_non_path_cases() {
                continue;
            }
            let path = planner.add_prompt_cache(cache);
            let pairs = planner.list_pairs(&path);
            if pairs.is_empty() {
                let reason =
                    "every principal is in every other's audience: add one outside the scope";
                planner.skip_case("same-prompt", path.id, reason);
            }
            for pair in pairs {
                let slots = (planner.run).list_differing_slots(&path, pair.prober, pair.owner);
                let owner_scope = (!slots.is_empty()).then_some((OWNER_SCOPE_VARIANT, pair.owner));
                for (variant, addressed) in [("same-prompt", pair.prober)]
                    .into_iter()
                    .chain(owner_scope)
                {
                    let (case, path) = (planner.add_case(variant, path.id, pair), path.clone());
                    planner.add_job(
                        JobGroup::Sinks,
                        vec![case],
                        async move |job: &JobContext| {
                            // Any other request in flight would add noise to the times.
                            let _guard = job.isolate(Isolation::Exclusive).await;
                            let sampler = Sampler {
                                job,
                                path: &path,
                                case,
                                pair,
                                addressed,
                            };
                            job.complete_case(case, sampler.run_trials().await);
                            Ok(())
                        },
                    );
                }
            }
        }
    }
}

/// What the planned cases cost, for `plan`. `None` if there are none.
pub fn describe_prompt_cost(history: &History) -> Option<String> {
    let case_count = count_cases(history);
    let [min_count, planned_count, max_count] = [
        CacheTest::MIN_TRIALS,
        CacheTest::MAX_TRIALS_WITHOUT_CONTROL,
        CacheTest::MAX_TRIALS,
    ]
    .map(|trial_count| usize::from(trial_count) * CacheTest::REQUESTS_PER_TRIAL * case_count);
    (case_count > 0).then(|| {
        format!(
            "prompt-cache sends {min_count} to {max_count} prompts of {PROMPT_WORD_COUNT} words, \
             or about {} to {} input tokens; the totals count {planned_count}.",
            min_count * PROMPT_WORD_COUNT,
            max_count * PROMPT_WORD_COUNT,
        )
    })
}

fn count_cases(history: &History) -> usize {
    let cases = history.iter_planned_cases();
    (cases.filter(|(_, case)| case.probe == DESCRIPTOR.id)).count()
}

fn generate_prompt() -> String {
    let (words, mut rng) = (Vec::from_iter(WORDS.split(' ')), rand::rng());
    let chosen = (0..PROMPT_WORD_COUNT).filter_map(|_| words.choose(&mut rng).copied());
    Vec::from_iter(chosen).join(" ")
}

struct Sampler<'a> {
    job: &'a JobContext,
    path: &'a PathState,
    case: CaseId,
    pair: Pair,
    /// The principal whose slots the prober sends.
    addressed: PrincipalId,
}

impl Sampler<'_> {
    async fn run_trials(&self) -> Abortable<Vec<Precondition>> {
        let mut test = CacheTest::new(count_cases(&self.job.run.history()));
        'trials: while !test.is_finished() {
            let (mut arms, is_shared_first) = ([TrialArm::default(); 2], rand::random::<bool>());
            for is_shared in [is_shared_first, !is_shared_first] {
                let Some(arm) = self.sample_arm(is_shared).await? else {
                    break 'trials;
                };
                arms[usize::from(is_shared)] = arm;
            }
            test.add_trial(arms[1], arms[0]);
        }
        Ok(test.tallies.map(Precondition::CacheTrials).into())
    }

    /// The owner's requests are the same in both arms, so that only the prober's prompt differs.
    /// Returns `None` if the target refuses the owner's slots from the prober.
    async fn sample_arm(&self, is_shared: bool) -> Abortable<Option<TrialArm>> {
        let (job, case) = (self.job, self.job.resolve_case(self.case));
        let (prompt, new_prompt) = (generate_prompt(), generate_prompt());
        let sample_owner = async || {
            let spec = RequestSpec::for_own_scope(self.pair.owner).with_slot("prompt", &*prompt);
            let (result, sample) =
                (job.send_prompt(self.path, spec, OperationRole::Step, case)).await?;
            result.require_success().map(|_| sample)
        };
        let (owner_first, owner_repeat) = (sample_owner().await?, sample_owner().await?);
        let (role, prober_prompt) = match is_shared {
            true => (OperationRole::Attack(0), &*prompt),
            false => (OperationRole::Attack(1), &*new_prompt),
        };
        let spec = RequestSpec::for_own_scope(self.pair.prober)
            .with_scope_of(self.addressed)
            .with_slot("prompt", prober_prompt);
        let (result, prober) = job.send_prompt(self.path, spec, role, case).await?;
        if result.is_declined() && self.addressed != self.pair.prober {
            return Ok(None);
        }
        result.require_success()?;
        Ok(Some(TrialArm {
            owner_first,
            owner_repeat,
            prober,
        }))
    }
}
