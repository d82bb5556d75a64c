//! A collection that the API can add to.

use super::route::{Address, Noun};
use super::words::SESSION_NOUNS;

/// The names of a collection.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Collection {
    /// The nouns of its path.
    pub nouns: Vec<Noun>,
    /// Its last noun, and those of the parameters that identify its items.
    pub names: Vec<Noun>,
}

impl Collection {
    pub fn is_named(&self, name: &Noun) -> bool {
        let is_attachment =
            name.last_word() == "attachment" && self.is_listed("file document upload");
        is_attachment || self.names.iter().any(|own| own.is_named(name))
    }

    /// True if `address` names this collection, or a path that ends like it.
    pub fn is_named_by(&self, address: &Address) -> bool {
        match address.collection.as_ref().and_then(|nouns| nouns.last()) {
            Some(noun) => self.is_named(noun) || self.is_named(&address.noun),
            None => self.is_named(&address.noun),
        }
    }

    pub fn is_listed(&self, list: &str) -> bool {
        self.nouns.last().is_some_and(|noun| noun.is_listed(list))
    }

    pub fn holds_sessions(&self) -> bool {
        self.is_listed(SESSION_NOUNS)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Resource {
    /// Unique, and safe as the name of a store.
    pub name: String,
    pub collection: Collection,
    /// The operations that create an object, best first.
    pub create_operations: Vec<usize>,
    /// The operations that remove an object, best first.
    pub remove_operations: Vec<usize>,
    /// The client chooses the name under which an object is addressed.
    pub is_keyed: bool,
    /// A language model may respond to a write.
    pub is_chat: bool,
    pub parent: Option<ParentLink>,
    pub session: Option<SessionLink>,
}

#[derive(Clone, Copy, Debug)]
pub struct ParentLink {
    pub resource: usize,
    pub is_required: bool,
    /// Set if an object cannot be created in its parent, but only moved there.
    pub move_operation: Option<usize>,
}

/// The conversation that an object is written in.
#[derive(Clone, Debug)]
pub struct SessionLink {
    pub collection: Collection,
    /// The resource that creates sessions. Without one, the client chooses their ids.
    pub container: Option<usize>,
    pub close_operations: Vec<usize>,
}

impl Resource {
    /// The variable that identifies one object.
    pub fn get_id_variable(&self) -> &'static str {
        if self.is_keyed { "key" } else { "id" }
    }

    /// True if an object can be removed, by itself or with what contains it.
    pub fn is_removable(&self) -> bool {
        !self.remove_operations.is_empty()
            || self.parent.is_some_and(|parent| parent.is_required)
            || (self.session.as_ref()).is_some_and(|session| !session.close_operations.is_empty())
    }
}
