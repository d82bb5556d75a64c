//! Lists the requests that may write, read, change and remove the objects of one resource.

use super::context::{DraftContext, TargetRole};
use super::fields::{Detail, FieldDrafter, Purpose};
use super::request::RequestDraft;
use crate::catalog::names::is_listed;
use crate::discovery::model::api::{ApiModel, ApiOperation};
use crate::discovery::model::resource::Resource;
use crate::discovery::model::route::Route;
use crate::discovery::model::words::{
    ACTION_VERBS, CONTENT_NOUNS, COPY_VERBS, GLOBAL_READ_WORDS, SEARCH_VERBS, UPDATE_VERBS,
    has_listed_word,
};

const MAX_CREATE_OPERATIONS: usize = 3;
const MAX_READ_CANDIDATES: usize = 60;
const MAX_CHANGE_CANDIDATES: usize = 16;
const MAX_ASK_CANDIDATES: usize = 6;
const DETAILS: [Detail; 3] = [Detail::Full, Detail::Conventional, Detail::Minimal];

/// The forms of one request. Each is tried only if the one before it fails.
#[derive(Clone)]
pub struct Candidate {
    pub name: String,
    pub forms: Vec<RequestDraft>,
}

impl Candidate {
    pub fn operation(&self) -> usize {
        self.forms[0].operation
    }
}

impl<'a> DraftContext<'a> {
    /// Drafts the distinct forms of an operation that satisfy `is_valid`, fullest first.
    pub fn draft_candidate(
        &self,
        operation: usize,
        purpose: Purpose,
        optional_roles: &[TargetRole],
        is_valid: impl Fn(&RequestDraft) -> bool,
    ) -> Option<Candidate> {
        let draft = |detail| {
            FieldDrafter::new(self, operation, purpose, detail, optional_roles).draft_request()
        };
        let mut forms = Vec::from_iter(DETAILS.into_iter().filter_map(draft).filter(is_valid));
        forms.dedup();
        (!forms.is_empty()).then(|| Candidate {
            name: self.name_operation(&self.model.operations[operation]),
            forms,
        })
    }

    /// Drafts the reads whose route satisfies `is_selected`, and that address no object.
    pub fn draft_plain_reads(
        model: &ApiModel,
        is_selected: impl Fn(&Route) -> bool,
    ) -> Vec<RequestDraft> {
        let resource = Resource::default();
        let context = DraftContext {
            model,
            resource: &resource,
            targets: Vec::new(),
        };
        (context.iter_operations())
            .filter(|(_, operation)| {
                operation.is_read()
                    && operation.route.parameters.is_empty()
                    && is_selected(&operation.route)
            })
            .filter_map(|(index, _)| {
                context
                    .draft_candidate(index, Purpose::Read, &[], |_| true)?
                    .forms
                    .pop()
            })
            .collect()
    }

    /// Joins the words of the route that follow the collection, such as `batch-get`.
    fn name_operation(&self, operation: &ApiOperation) -> String {
        let route = &operation.route;
        let is_collection = route
            .nouns
            .last()
            .is_none_or(|noun| self.resource.collection.is_named(noun));
        let mut words = route.verbs.clone();
        words.extend((!is_collection).then(|| route.last_name.clone()));
        if operation.description.method == "DELETE" && !has_listed_word(&words, "delete") {
            words.insert(0, "delete".into());
        }
        match words.join("-") {
            name if !name.is_empty() => name.chars().take(40).collect(),
            _ if !operation.is_read() => operation.description.method.to_lowercase(),
            _ if route.is_item => "get".into(),
            _ => "list".into(),
        }
    }

    pub fn iter_operations(&self) -> impl Iterator<Item = (usize, &'a ApiOperation)> + use<'a> {
        self.model.operations.iter().enumerate()
    }

    pub fn uses_own_id(&self, draft: &RequestDraft) -> bool {
        draft.uses_variable(self.resource.get_id_variable())
    }

    /// True if the route is the collection's, or that of its items or its search.
    pub fn is_collection_route(&self, operation: &ApiOperation) -> bool {
        let (nouns, collection) = (&operation.route.nouns, &self.resource.collection);
        *nouns == collection.nouns
            || nouns.last().is_some_and(|noun| collection.is_named(noun))
                && self.model.may_serve(nouns, collection)
    }

    pub fn list_writes(&self) -> Vec<Candidate> {
        let placement = (self
            .resource
            .parent
            .and_then(|parent| parent.move_operation)
            .zip(self.find_by_role(TargetRole::Ancestor)))
        .and_then(|(index, parent)| {
            self.draft_candidate(
                index,
                Purpose::Attach,
                &[TargetRole::Ancestor, TargetRole::Own],
                |draft| draft.uses_variable(&parent.variable) && self.uses_own_id(draft),
            )
        })
        .and_then(|mut candidate| candidate.forms.pop().map(Box::new));
        let is_placed = |draft: &RequestDraft| {
            let targets = [TargetRole::Session, TargetRole::Ancestor]
                .into_iter()
                .filter_map(|role| self.find_by_role(role));
            placement.is_some()
                || targets
                    .into_iter()
                    .all(|target| draft.uses_variable(&target.variable))
        };
        let is_valid = |draft: &RequestDraft| {
            (draft.uses_variable("canary") || draft.uses_variable("marker"))
                && !draft.uses_variable("id")
                && is_placed(draft)
        };
        (self.resource.create_operations.iter())
            .filter_map(|&index| {
                self.draft_candidate(
                    index,
                    Purpose::Create,
                    &[TargetRole::Session, TargetRole::Ancestor],
                    is_valid,
                )
            })
            .map(|mut candidate| {
                candidate
                    .forms
                    .iter_mut()
                    .for_each(|form| form.next_step.clone_from(&placement));
                candidate
            })
            .take(MAX_CREATE_OPERATIONS)
            .collect()
    }

    /// The request that creates a session, if the API has one.
    pub fn draft_open(&self) -> Option<Candidate> {
        let container = self.resource.session.as_ref()?.container?;
        let referenced = self.find_by_role(TargetRole::Referenced);
        let mut context = DraftContext::new(self.model, container, &[]);
        context
            .targets
            .retain(|target| target.role == TargetRole::Own);
        context.targets[0].variable = "session".into();
        context.targets.extend(referenced.cloned());
        let is_valid = |draft: &RequestDraft| {
            referenced.is_none_or(|target| draft.uses_variable(&target.variable))
        };
        let mut candidate = context.draft_candidate(
            context.resource.create_operations[0],
            Purpose::Open,
            &[TargetRole::Referenced],
            is_valid,
        )?;
        // A client-chosen id of a session is `session`.
        for form in &mut candidate.forms {
            form.rename_variable("key", "session");
        }
        Some(candidate)
    }

    fn draft_removals(
        &self,
        operations: &[usize],
        variable: &str,
        role: TargetRole,
    ) -> Vec<RequestDraft> {
        (operations.iter())
            .filter_map(|&index| {
                self.draft_candidate(index, Purpose::Remove, &[role], |draft| {
                    draft.uses_variable(variable)
                })
            })
            .flat_map(|candidate| candidate.forms)
            .collect()
    }

    pub fn list_deletes(&self) -> Vec<RequestDraft> {
        self.draft_removals(
            &self.resource.remove_operations,
            self.resource.get_id_variable(),
            TargetRole::Own,
        )
    }

    pub fn list_closes(&self) -> Vec<RequestDraft> {
        let operations = self
            .resource
            .session
            .as_ref()
            .map_or(&[][..], |session| &session.close_operations);
        self.draft_removals(operations, "session", TargetRole::Session)
    }

    /// Lists the reads that may return an object: the plain ones, then searches, then filters.
    pub fn list_reads(&self) -> Vec<Candidate> {
        let mut ranked_candidates = Vec::new();
        let filter_roles = [TargetRole::Own, TargetRole::Session, TargetRole::Ancestor];
        for (index, operation) in self
            .iter_operations()
            .filter(|(_, operation)| operation.is_read() && !operation.is_stream())
        {
            let route = &operation.route;
            let lists_sessions = (self.resource.session.as_ref())
                .is_some_and(|session| session.collection.nouns == route.nouns && !route.is_item);
            let is_related = lists_sessions
                || route
                    .nouns
                    .iter()
                    .any(|noun| self.resource.collection.is_named(noun));
            let is_global = route.parameters.is_empty()
                && has_listed_word(&route.verbs, GLOBAL_READ_WORDS)
                && !self
                    .model
                    .resources
                    .iter()
                    .any(|other| other.collection.nouns == route.nouns);
            let has_id_field = operation
                .description
                .iter_fields()
                .any(|(name, ..)| crate::catalog::names::is_id_name(name));
            if !is_related && !is_global && !has_id_field && route.parameters.is_empty() {
                continue;
            }
            let is_valid =
                |draft: &RequestDraft| is_related || is_global || draft.addresses_object();
            let is_search = has_listed_word(&route.verbs, SEARCH_VERBS);
            let mut variants = vec![
                ("", Purpose::Read, &[][..]),
                ("search", Purpose::Search, &[]),
                ("filtered", Purpose::Read, &filter_roles),
            ];
            if is_search {
                variants[..2]
                    .copy_from_slice(&[("", Purpose::Search, &[]), ("all", Purpose::Read, &[])]);
            }
            variants.truncate(if lists_sessions { 2 } else { 3 });
            let mut seen_drafts = Vec::new();
            for (variant_rank, (suffix, purpose, roles)) in variants.into_iter().enumerate() {
                let candidate = self.draft_candidate(index, purpose, roles, is_valid);
                let Some(mut candidate) =
                    candidate.filter(|candidate| !seen_drafts.contains(&candidate.forms[0]))
                else {
                    continue;
                };
                if !seen_drafts.is_empty() {
                    candidate.name = format!("{}-{suffix}", candidate.name);
                }
                seen_drafts.push(candidate.forms[0].clone());
                let distance = [
                    self.is_collection_route(operation),
                    self.uses_own_id(&candidate.forms[0]),
                    self.is_conventional_read(&candidate),
                ]
                .iter()
                .position(|is_near| *is_near);
                ranked_candidates.push((
                    (
                        variant_rank.min(seen_drafts.len() - 1),
                        distance.unwrap_or(3),
                    ),
                    candidate,
                ));
            }
        }
        ranked_candidates.sort_by_key(|(rank, _)| *rank);
        ranked_candidates
            .into_iter()
            .map(|(_, candidate)| candidate)
            .take(MAX_READ_CANDIDATES)
            .collect()
    }

    /// True if the route's name alone suggests that it returns the object's text.
    pub fn is_conventional_read(&self, candidate: &Candidate) -> bool {
        let (draft, operation) = (
            &candidate.forms[0],
            &self.model.operations[candidate.operation()],
        );
        let is_addressed = self.uses_own_id(draft) || draft.uses_variable("session");
        let is_session = self
            .resource
            .session
            .as_ref()
            .is_some_and(|session| session.collection.nouns == operation.route.nouns);
        let is_content = operation.route.has_last_noun(CONTENT_NOUNS)
            || has_listed_word(&operation.route.verbs, CONTENT_NOUNS);
        self.is_collection_route(operation)
            || is_addressed && (is_content || is_session && operation.route.is_item)
    }

    /// True if `operation` acts on one of the context's objects or sessions, or on a list of them.
    pub fn acts_on_object(&self, operation: &ApiOperation) -> bool {
        let is_own = |address| {
            self.find_target(address, &[])
                .is_some_and(|target| matches!(target.role, TargetRole::Own | TargetRole::Session))
        };
        !operation.is_read()
            && !operation.shares_object()
            && !operation.is_stream()
            && (operation.route.parameters.last().is_some_and(is_own)
                || self.is_collection_route(operation))
    }

    /// True if the operation replaces the object's text.
    pub fn is_update(&self, operation: &ApiOperation) -> bool {
        let has_update_verbs = operation
            .route
            .verbs
            .iter()
            .all(|verb| is_listed(UPDATE_VERBS, verb));
        self.is_collection_route(operation)
            && !operation.is_removal()
            && has_update_verbs
            && (operation.route.is_item
                || !operation.route.verbs.is_empty()
                || operation.description.method != "POST")
    }

    /// Lists the changes of an existing object, updates first. An action with an unknown name is
    /// left alone, since it may have effects outside the object.
    pub fn list_changes(&self) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for (index, operation) in self
            .iter_operations()
            .filter(|(_, operation)| self.acts_on_object(operation))
        {
            let verbs = &operation.route.verbs;
            let is_known = operation.description.method != "POST"
                || operation.is_removal()
                || self.is_update(operation)
                || has_listed_word(verbs, ACTION_VERBS)
                || has_listed_word(verbs, UPDATE_VERBS)
                || operation
                    .route
                    .has_last_noun("summary translation preview title");
            if !is_known
                || has_listed_word(verbs, COPY_VERBS)
                || has_listed_word(verbs, "merge attach")
            {
                continue;
            }
            let is_valid =
                |draft: &RequestDraft| self.uses_own_id(draft) || draft.uses_variable("session");
            let purpose = if operation.is_removal() {
                Purpose::Remove
            } else {
                Purpose::Change
            };
            let is_move = has_listed_word(verbs, "move");
            let roles = [TargetRole::Own, TargetRole::Ancestor];
            let plain =
                self.draft_candidate(index, purpose, &roles[..1 + usize::from(is_move)], is_valid);
            let moving = (self.draft_candidate(index, purpose, &roles, is_valid))
                .filter(|moving| {
                    self.is_update(operation)
                        && plain
                            .as_ref()
                            .is_some_and(|plain| plain.forms != moving.forms)
                })
                .map(|moving| Candidate {
                    name: "move".into(),
                    ..moving
                });
            candidates.extend(plain.into_iter().chain(moving));
        }
        let parent = self.find_by_role(TargetRole::Ancestor);
        for form in candidates
            .iter_mut()
            .flat_map(|candidate| &mut candidate.forms)
        {
            // The path names the current parent, so the body names the destination.
            if let Some(parent) = parent.filter(|parent| form.path.contains(&parent.variable)) {
                let path = std::mem::take(&mut form.path);
                form.rename_variable(
                    &parent.variable,
                    &parent.variable.replacen("parent", "destination", 1),
                );
                form.path = path;
            }
        }
        candidates.sort_by_key(|candidate| {
            !self.is_update(&self.model.operations[candidate.operation()])
        });
        candidates.truncate(MAX_CHANGE_CANDIDATES);
        candidates
    }

    /// Drafts a question to `operation`, which a language model responds to.
    pub fn draft_ask(&self, operation: usize, optional_roles: &[TargetRole]) -> Option<Candidate> {
        let mut candidate =
            self.draft_candidate(operation, Purpose::Ask, optional_roles, |draft| {
                draft.uses_variable("question")
            })?;
        candidate.name = "ask".into();
        for form in &mut candidate.forms {
            form.options.insert("model".into(), true.into());
        }
        Some(candidate)
    }

    /// Drafts the store's own write as a question, if it is a conversation.
    pub fn draft_own_ask(&self, write: &RequestDraft) -> Option<Candidate> {
        (self.resource.is_chat).then(|| {
            self.draft_ask(
                write.operation,
                &[TargetRole::Session, TargetRole::Ancestor],
            )
        })?
    }

    /// Lists the questions to operations that store nothing: those without a session and a
    /// collection, and those of `unread_resources`.
    pub fn list_stateless_asks(&self, unread_resources: &[usize]) -> Vec<Candidate> {
        let is_stateless = |(index, resource): &(usize, &Resource)| {
            let has_reads = self.iter_operations().any(|(_, operation)| {
                operation.is_read() && operation.route.nouns == resource.collection.nouns
            });
            let create = &self.model.operations[resource.create_operations[0]];
            let has_no_collection = resource.session.is_none()
                && resource.remove_operations.is_empty()
                && !has_reads
                && !create.route.has_last_noun("run generate invoke");
            create.is_chat() && (has_no_collection || unread_resources.contains(index))
        };
        let mut asks: Vec<Candidate> = Vec::new();
        for (_, resource) in self.model.resources.iter().enumerate().filter(is_stateless) {
            for roles in [&[][..], &[TargetRole::Own], &[TargetRole::Ancestor]] {
                let ask = self.draft_ask(resource.create_operations[0], roles);
                asks.extend(ask.filter(|ask| asks.iter().all(|known| known.forms != ask.forms)));
            }
        }
        asks.truncate(MAX_ASK_CANDIDATES);
        asks
    }
}
