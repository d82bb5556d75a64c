//! Lists the requests that copy an object, or that attach it to another.

use super::candidates::Candidate;
use super::context::{DraftContext, TargetRole};
use super::fields::Purpose;
use super::request::RequestDraft;
use crate::discovery::model::resource::Resource;
use crate::discovery::model::words::{ACTION_VERBS, COPY_VERBS, CREATE_VERBS, has_listed_word};

/// What a reference leaves in the sender's scope.
#[derive(Clone, Copy, PartialEq)]
pub enum ReferenceEffect {
    NewObject,
    NewSession,
    ChangedObject,
}

pub struct ReferenceCandidate {
    pub candidate: Candidate,
    pub effect: ReferenceEffect,
}

impl<'a> DraftContext<'a> {
    /// Lists the copies of this resource's objects or sessions.
    pub fn list_copies(&self) -> Vec<ReferenceCandidate> {
        let operations = self.iter_operations().filter(|(_, operation)| {
            self.acts_on_object(operation) && has_listed_word(&operation.route.verbs, COPY_VERBS)
        });
        let id = self.resource.get_id_variable();
        let draft_copy = |(index, _)| {
            let mut candidate = self.draft_candidate(index, Purpose::Open, &[], |draft| {
                self.uses_own_id(draft) || draft.uses_variable("session")
            })?;
            let copies_object = self.uses_own_id(&candidate.forms[0]);
            for form in &mut candidate.forms {
                // The path names the source, and the body the destination.
                for variable in self.targets.iter().map(|target| &target.variable) {
                    form.path = form.path.replace(
                        &format!("{{ {variable} }}"),
                        &format!("{{ owner.{variable} }}"),
                    );
                }
                if !form.path.contains("owner.") {
                    let variable = if copies_object { id } else { "session" };
                    form.rename_variable(variable, &format!("owner.{variable}"));
                }
            }
            let effect = if copies_object {
                ReferenceEffect::NewObject
            } else {
                ReferenceEffect::NewSession
            };
            (!self.resource.is_keyed).then_some(ReferenceCandidate { candidate, effect })
        };
        operations.filter_map(draft_copy).collect()
    }

    /// Lists the requests that name an object of `source` in a new or an existing object of this
    /// resource. `prefix` is `owner`, or `owner.parent` to reach a child through its parent. `write`
    /// is the store's verified write.
    pub fn list_attachments(
        &self,
        source: &'a Resource,
        prefix: &str,
        write: &RequestDraft,
    ) -> Vec<ReferenceCandidate> {
        let variable = format!("{prefix}.{}", source.get_id_variable());
        let mut context = self.clone();
        let is_source = |nouns: &Vec<_>| *nouns == source.collection.nouns;
        if self
            .targets
            .iter()
            .any(|target| target.role != TargetRole::Own && is_source(&target.collection.nouns))
        {
            return Vec::new();
        }
        context.add_target(TargetRole::Referenced, &source.collection, variable.clone());
        let mut candidates = Vec::new();
        let mut add_candidate = |candidate: Option<Candidate>, prefix: &str, effect| {
            candidates.extend(candidate.map(|candidate| ReferenceCandidate {
                candidate: Candidate {
                    name: format!("{prefix}-{}", source.name),
                    ..candidate
                },
                effect,
            }));
        };
        let names_source = |draft: &RequestDraft| draft.uses_variable(&variable);
        let roles = [
            TargetRole::Referenced,
            TargetRole::Session,
            TargetRole::Ancestor,
        ];
        let mut creation = context
            .draft_candidate(write.operation, Purpose::Ask, &roles, names_source)
            .filter(|_| !self.resource.is_keyed);
        for form in creation
            .iter_mut()
            .flat_map(|candidate| &mut candidate.forms)
        {
            match self.resource.is_chat {
                true => drop(form.options.insert("model".into(), true.into())),
                false => form.rename_variable("question", "cue"),
            }
        }
        match self.resource.is_chat {
            true => add_candidate(creation, "ask-with", ReferenceEffect::ChangedObject),
            false => add_candidate(creation, "create-with", ReferenceEffect::NewObject),
        }
        add_candidate(
            context.draft_open(),
            "open-with",
            ReferenceEffect::NewSession,
        );
        for (index, operation) in self.iter_operations().filter(|(index, operation)| {
            *index != write.operation
                && !operation.is_read()
                && !operation.is_removal()
                && !operation.shares_object()
                && !operation.is_stream()
        }) {
            let route = &operation.route;
            let names_collection = route.nouns.last().is_some_and(|noun| {
                source.collection.is_named(noun)
                    || noun.is_listed("attachment source context knowledge item member reference")
            });
            let is_known = names_collection
                || operation.description.method != "POST"
                || self.is_update(operation)
                || has_listed_word(&route.verbs, ACTION_VERBS)
                || has_listed_word(&route.verbs, CREATE_VERBS);
            let is_nearby = route.nouns.iter().any(|noun| {
                context
                    .targets
                    .iter()
                    .any(|target| target.collection.is_named(noun))
            });
            // What a resource's own create makes would not be removed with this store's object.
            let is_other_create = self.model.resources.iter().any(|other| {
                other.create_operations.contains(&index)
                    && other.parent.is_none()
                    && other.session.is_none()
            });
            if !is_known
                || !is_nearby
                || is_other_create
                || has_listed_word(&route.verbs, COPY_VERBS)
            {
                continue;
            }
            let is_valid = |draft: &RequestDraft| {
                names_source(draft) && (self.uses_own_id(draft) || draft.uses_variable("session"))
            };
            let prefix = if has_listed_word(&route.verbs, ACTION_VERBS) {
                route.verbs[0].as_str()
            } else {
                "attach"
            };
            add_candidate(
                context.draft_candidate(
                    index,
                    Purpose::Attach,
                    &[TargetRole::Referenced, TargetRole::Own],
                    is_valid,
                ),
                prefix,
                ReferenceEffect::ChangedObject,
            );
        }
        candidates
    }
}
