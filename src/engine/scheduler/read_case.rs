//! A case that only reads, with the default canaries.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::connections::Connections;
use super::read_context::ReadContext;
use crate::engine::abort::Abortable;
use crate::engine::path_state::PathState;
use crate::engine::request_spec::RequestSpec;
use crate::history::{CaseId, Pair, PrincipalId};

type VariantScript = dyn for<'a> Fn(&'a ReadContext<'a>) -> LocalBoxFuture<'a, Abortable>;

/// One way to request another principal's canary.
pub struct Variant {
    pub(in crate::engine) name: Arc<str>,
    pub(in crate::engine) script: Box<VariantScript>,
    has_ban_risk: Cell<bool>,
}

impl Variant {
    /// A variant that sends each request that `build` returns.
    pub fn new(
        name: &str,
        build: impl Fn(&ReadContext) -> Abortable<Vec<RequestSpec>> + 'static,
    ) -> Rc<Self> {
        Self::with_script(name, async move |context: &ReadContext| {
            for spec in build(context)? {
                context.send_attack(spec).await?;
            }
            Ok(())
        })
    }

    /// Marks a variant whose requests could get the run banned or an account locked.
    pub fn with_ban_risk(self: Rc<Self>, has_ban_risk: bool) -> Rc<Self> {
        self.has_ban_risk.set(has_ban_risk);
        self
    }

    /// A variant whose later requests depend on earlier responses.
    pub fn with_script(
        name: &str,
        script: impl AsyncFn(&ReadContext) -> Abortable + 'static,
    ) -> Rc<Self> {
        let script = Rc::new(script);
        Rc::new(Self {
            name: name.into(),
            has_ban_risk: Cell::new(false),
            script: Box::new(move |context| {
                let script = script.clone();
                Box::pin(async move { script(context).await })
            }),
        })
    }
}

#[derive(Clone)]
pub(in crate::engine) struct ReadCase {
    pub case: CaseId,
    pub path: Rc<PathState>,
    pub pair: Pair,
    /// A principal with an ordinary id, whose controls prove that the path works.
    pub reference: PrincipalId,
    pub variant: Rc<Variant>,
    pub connections: Connections,
}

impl ReadCase {
    /// True if the case runs after most canaries have been removed. A managed service bans no
    /// one, and a path that stores prompts may need its cases to run again.
    pub fn is_deferred(&self) -> bool {
        let path = &self.path;
        self.variant.has_ban_risk.get() && !(path.is_managed || path.request.writes)
    }
}
