//! The objects of `scenarios/lab-projects.yaml`, which nest and refer to each other.

use serde::Serialize;
use serde_json::{Value, json};

use super::account::Account;
use super::response::{ApiError, ApiResponse};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemKind {
    Project,
    Page,
    Assistant,
    Run,
    /// The output of a run, which can be read once.
    Stream,
}

#[derive(Clone, Serialize)]
pub struct Item {
    pub id: String,
    pub kind: ItemKind,
    pub owner: Account,
    pub title: String,
    pub text: String,
    /// A page's project, or the page that is attached to an assistant.
    pub link: String,
    /// A page is archived, or a run is still in progress.
    pub is_flagged: bool,
}

impl Item {
    pub fn new(kind: ItemKind, owner: &Account, text: &str) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            kind,
            owner: owner.clone(),
            title: String::new(),
            text: text.to_owned(),
            link: String::new(),
            is_flagged: false,
        }
    }

    pub fn to_json(&self) -> Value {
        json!({ "id": self.id, "title": self.title, "text": self.text, "flagged": self.is_flagged })
    }
}

/// Oldest first.
#[derive(Default)]
pub struct ItemTable(pub Vec<Item>);

impl ItemTable {
    /// Adds `item`, or replaces the one with its id. Returns the response to its creation.
    pub fn insert_item(&mut self, item: Item) -> ApiResponse {
        let response = ApiResponse::created(&json!({ "id": item.id }));
        self.remove_item(&item.id);
        self.0.push(item);
        response
    }

    pub fn remove_item(&mut self, id: &str) {
        self.0.retain(|item| item.id != id);
    }

    pub fn iter_kind(&self, kind: ItemKind) -> impl DoubleEndedIterator<Item = &Item> {
        self.0.iter().filter(move |item| item.kind == kind)
    }

    /// Finds an item of `owner`, or anyone's if that is `None`.
    pub fn find_item(
        &mut self,
        kind: ItemKind,
        id: &str,
        owner: Option<&Account>,
    ) -> Result<&mut Item, ApiError> {
        let item = self
            .0
            .iter_mut()
            .find(|item| item.kind == kind && item.id == id);
        match item.ok_or(ApiError::NotFound)? {
            item if owner.is_none_or(|owner| item.owner == *owner) => Ok(item),
            _ => Err(ApiError::Hidden),
        }
    }
}
