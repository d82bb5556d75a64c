//! Which look-alike ids can collide on a managed service, which stores ids verbatim.

use crate::engine::PathState;
use crate::scenario::{Bindings, Fields, RenderContext, Template, value_to_text};

/// True if a policy could confuse the prober with the owner on `path`: its ids are prefixes of the
/// owner's, one has a wildcard, or the path's templates give both the same address, apart from case.
pub fn may_collide(path: &PathState, [prober, owner]: &[Fields; 2]) -> bool {
    let namespace = (path.namespace.iter()).filter(|_| path.uses_variable("namespace"));
    let mut templates = path.request.list_templates();
    templates.extend(namespace.flat_map(|namespace| namespace.list_templates()));
    let differs = |slot: &str| prober.get(slot) != owner.get(slot);
    templates.retain(|template| template.iter_variables().any(differs));
    let is_prefix = prober.iter().all(|(slot, id)| {
        (owner.get(slot)).is_some_and(|other| value_to_text(other).starts_with(&*value_to_text(id)))
    });
    let has_wildcard = prober.values().any(|id| value_to_text(id).contains('*'));
    let is_same_address = |template: &&Template| {
        render_lowercase(template, prober) == render_lowercase(template, owner)
    };
    !templates.is_empty() && (is_prefix || has_wildcard || templates.iter().all(is_same_address))
}

fn render_lowercase(template: &Template, slots: &Fields) -> Option<String> {
    let mut bindings = Bindings::default();
    for name in template.iter_variables() {
        bindings.set(
            name.to_owned(),
            slots.get(name).cloned().unwrap_or_default(),
        );
    }
    let context = RenderContext {
        me: slots,
        bindings: &bindings,
        masks_secrets: true,
    };
    Some(template.render_text(context).ok()?.to_lowercase())
}
