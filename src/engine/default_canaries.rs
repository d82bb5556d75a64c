//! One canary for each principal and store, which cases share along with its controls.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::abort::Abortable;
use super::canary::Canary;
use super::canary_writer::CanaryWriter;
use super::store_state::StoreState;
use crate::history::{PrincipalId, StoreId};

type LazyCanary = Rc<OnceCell<Abortable<Rc<Canary>>>>;

pub struct DefaultCanaries {
    writer: Rc<CanaryWriter>,
    canaries: RefCell<HashMap<(StoreId, PrincipalId), LazyCanary>>,
}

impl DefaultCanaries {
    pub fn new(writer: Rc<CanaryWriter>) -> Rc<Self> {
        Rc::new(Self {
            writer,
            canaries: RefCell::default(),
        })
    }

    /// Writes the canary on the first call.
    pub async fn get_or_write(
        &self,
        store: &StoreState,
        owner: PrincipalId,
    ) -> Abortable<Rc<Canary>> {
        let cell = (self
            .canaries
            .borrow_mut()
            .entry((store.id, owner))
            .or_default())
        .clone();
        (cell
            .get_or_init(|| Box::pin(self.writer.seed_canary(store, owner)))
            .await)
            .clone()
    }

    /// The canary, if it has been written.
    pub fn find_written(&self, store: StoreId, owner: PrincipalId) -> Option<Rc<Canary>> {
        self.canaries
            .borrow()
            .get(&(store, owner))?
            .get()?
            .clone()
            .ok()
    }

    /// Makes later cases of `owner` write new canaries.
    pub fn clear_owner(&self, owner: PrincipalId) {
        (self.canaries.borrow_mut()).retain(|(_, other), _| *other != owner);
    }

    /// Makes later cases write new canaries for each store and owner that `is_kept` rejects.
    pub fn retain(&self, is_kept: impl Fn(StoreId, PrincipalId) -> bool) {
        (self.canaries.borrow_mut()).retain(|(store, owner), _| is_kept(*store, *owner));
    }

    /// Makes later cases in `store` write new canaries.
    pub fn clear(&self, store: StoreId) {
        self.canaries
            .borrow_mut()
            .retain(|(other, _), _| *other != store);
    }
}
