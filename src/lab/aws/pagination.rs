//! Pagination, and the binding of each `nextToken` to its caller and query.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::faults::AwsFaultSet;
use super::shapes::get_count;
use super::wire::{AwsError, AwsResult, MockRequest, generate_hex_id, respond_json};

pub struct AwsPaginator {
    faults: AwsFaultSet,
    /// Unfinished listings, by `nextToken`.
    listings: HashMap<String, Listing>,
}

/// The position of an unfinished listing.
struct Listing {
    /// The caller and query that the token is bound to.
    binding: Value,
    items: Arc<[Value]>,
    offset: usize,
}

impl AwsPaginator {
    pub fn new(faults: AwsFaultSet) -> Self {
        Self {
            faults,
            listings: HashMap::new(),
        }
    }

    /// Returns one page of `items` under `field`, using the body's `maxResults` and `nextToken`.
    pub fn paginate(&mut self, request: &MockRequest, field: &str, items: Vec<Value>) -> AwsResult {
        let max_page_size = if field == "jobs" { 50 } else { 100 };
        let page_size = get_count(&request.body, "maxResults", max_page_size, 20)?;
        self.paginate_from(
            request,
            request.body["nextToken"].as_str(),
            page_size,
            field,
            items,
        )
    }

    pub fn paginate_from(
        &mut self,
        request: &MockRequest,
        token: Option<&str>,
        page_size: usize,
        field: &str,
        items: Vec<Value>,
    ) -> AwsResult {
        let is_unbound = self.faults.is_enabled("aws-next-token-unbound");
        let page_size = match () {
            // Forces a second page, so that there is a token to replay.
            () if is_unbound && token.is_none() => 1,
            () if self.faults.is_enabled("aws-short-pages") => page_size.min(2),
            () => page_size,
        };
        let scope = [&request.body["namespace"], &request.body["namespacePath"]];
        let binding = json!([
            request.caller.identity_key(),
            request.operation,
            request.labels,
            request.get_parameter("memoryId"),
            scope
        ]);
        let (items, offset) = match token.map(|token| self.listings.get(token)) {
            None => (items.into(), 0),
            Some(Some(listing)) if is_unbound || listing.binding == binding => {
                (Arc::clone(&listing.items), listing.offset)
            }
            Some(Some(listing)) if self.faults.is_enabled("aws-next-token-offset") => {
                (items.into(), listing.offset)
            }
            Some(_) => return Err(AwsError::invalid("Invalid nextToken")),
        };
        let mut page =
            json!({ field: items.iter().skip(offset).take(page_size).collect::<Vec<_>>() });
        if offset + page_size < items.len() {
            let token = generate_hex_id();
            page["nextToken"] = json!(token);
            self.listings.insert(
                token,
                Listing {
                    binding,
                    items,
                    offset: offset + page_size,
                },
            );
        }
        respond_json(200, page)
    }
}
