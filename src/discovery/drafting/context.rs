//! The objects that a store's requests can address, and the variable for each.

use super::request::format_variable;
use crate::catalog::names::{infer_identity, normalize_name};
use crate::discovery::model::api::ApiModel;
use crate::discovery::model::resource::{Collection, Resource};
use crate::discovery::model::route::{Address, Noun};
use crate::discovery::model::words::{SESSION_NOUNS, SOURCE_FIELDS};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetRole {
    Own,
    Session,
    Ancestor,
    /// The object that a reference names.
    Referenced,
}

#[derive(Clone)]
pub struct Target<'a> {
    pub role: TargetRole,
    pub collection: &'a Collection,
    pub variable: String,
}

#[derive(Clone)]
pub struct DraftContext<'a> {
    pub model: &'a ApiModel,
    pub resource: &'a Resource,
    /// In order of precedence.
    pub targets: Vec<Target<'a>>,
}

impl<'a> DraftContext<'a> {
    /// `ancestors` are resources, nearest first.
    pub fn new(model: &'a ApiModel, resource: usize, ancestors: &[usize]) -> Self {
        let resource = &model.resources[resource];
        let mut context = Self {
            model,
            resource,
            targets: Vec::new(),
        };
        if let Some(session) = &resource.session {
            context.add_target(TargetRole::Session, &session.collection, "session".into());
        }
        context.add_target(
            TargetRole::Own,
            &resource.collection,
            resource.get_id_variable().into(),
        );
        for (depth, ancestor) in (1..).zip(ancestors) {
            let ancestor = &model.resources[*ancestor];
            let variable = "parent.".repeat(depth) + ancestor.get_id_variable();
            context.add_target(TargetRole::Ancestor, &ancestor.collection, variable);
            if let Some(session) = &ancestor.session {
                context.add_target(
                    TargetRole::Ancestor,
                    &session.collection,
                    "parent.".repeat(depth) + "session",
                );
            }
        }
        context
    }

    pub fn add_target(&mut self, role: TargetRole, collection: &'a Collection, variable: String) {
        self.targets.push(Target {
            role,
            collection,
            variable,
        });
    }

    pub fn find_by_role(&self, role: TargetRole) -> Option<&Target<'a>> {
        self.targets.iter().find(|target| target.role == role)
    }

    /// Returns the object that `address` identifies. A bare `id` identifies an item of `subject`.
    pub fn find_target(&self, address: &Address, subject: &[Noun]) -> Option<&Target<'a>> {
        let nouns =
            (address.collection.as_deref()).or(address.noun.0.is_empty().then_some(subject));
        let mut targets = self.targets.iter();
        let Some(nouns) = nouns else {
            return self.find_by_name(&address.noun);
        };
        (targets
            .clone()
            .find(|target| target.collection.nouns == nouns))
        .or_else(|| {
            targets.find(
                |Target {
                     collection, role, ..
                 }| {
                    let is_named = nouns.last().is_some_and(|noun| collection.is_named(noun))
                        || collection.is_named(&address.noun);
                    is_named
                        && (*role == TargetRole::Referenced
                            || self.model.may_serve(nouns, collection))
                },
            )
        })
    }

    fn find_by_name(&self, name: &Noun) -> Option<&Target<'a>> {
        let own = &self.resource.collection;
        let is_exact = |target: &&Target| {
            target
                .collection
                .names
                .iter()
                .any(|own| own.0.ends_with(&name.0))
        };
        let names_reference = |target: &&Target| {
            target.role == TargetRole::Referenced
                && (target.collection.is_named(name)
                    || target.collection.nouns == own.nouns && name.is_listed(SOURCE_FIELDS))
        };
        let is_session = name.0.len() == 1 && name.is_listed(SESSION_NOUNS);
        (self.targets.iter().find(is_exact))
            .or_else(|| self.targets.iter().find(names_reference))
            .or_else(|| {
                self.targets.iter().find(|target| {
                    target.collection.is_named(name)
                        && (target.role != TargetRole::Own || name.0.len() == 1)
                })
            })
            .or_else(|| {
                self.find_by_role(TargetRole::Session)
                    .filter(|_| is_session)
            })
    }

    /// Returns the variable for the principal's slot that `name` addresses.
    pub fn find_slot(&self, name: &str) -> Option<String> {
        let noun = Noun::from_id_name(name).0.concat();
        (self.model.slots.iter())
            .find(|slot| {
                infer_identity(name) == Some(slot)
                    || [noun.clone(), normalize_name(name)].contains(&normalize_name(slot))
            })
            .map(|slot| format_variable(slot))
    }
}
