//! Finds each next page, and detects paging that will not end.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;
use serde_json::Value;
use serde_json_path::JsonPath;
use url::Url;

use super::call::TransportCall;
use super::classify::is_truthy;
use super::http::{find_next_link, is_sibling_object};
use super::protocol::DefaultPaging;
use super::registry::select_transport;
use super::response::{AttemptResponse, MAX_VALUE_LENGTH};
use crate::history::TransportError;
use crate::scenario::{Binding, CursorSource, HttpAction, Paging, Step, value_to_text};

const MAX_PAGES: usize = 200;
/// How often a page by offset may repeat: each new item at the head of a list shifts the rest.
const MAX_SHIFTED_PAGES: usize = 8;
/// Consecutive empty pages that end paging when the scenario has no working end condition.
const MAX_EMPTY_PAGES: usize = 3;

pub(super) enum NextPage {
    /// The next value of the `cursor` variable.
    Cursor(Value),
    /// Replaces the request's URL. A relative one is resolved against the first page's URL.
    Url(String),
}

/// The paging state of one step.
pub(super) struct Paginator<'a> {
    call: TransportCall<'a>,
    step: &'a Step,
    offset: u64,
    /// A digest of each cursor followed or, when paging by offset, of each page.
    digests: Vec<u64>,
    empty_page_count: usize,
}

impl<'a> Paginator<'a> {
    pub fn new(call: TransportCall<'a>, step: &'a Step) -> Self {
        let offset = match call.bindings.get("cursor") {
            Some(Binding::Value(value)) => value_to_text(value).parse().unwrap_or(0),
            _ => 0,
        };
        Self {
            call,
            step,
            offset,
            digests: Vec::new(),
            empty_page_count: 0,
        }
    }

    /// The URL to start at, if the step pages by URL and the call replays a cursor.
    pub fn get_start_url(&self) -> Option<String> {
        match (&self.step.paging, self.call.bindings.get("cursor")) {
            (Some(Paging::Cursor { is_url: true, .. }), Some(Binding::Value(url))) => {
                Some(value_to_text(url).into_owned())
            }
            _ => None,
        }
    }

    pub fn is_past_first_page(&self) -> bool {
        !self.digests.is_empty()
    }

    /// Reads the page in `response`. Returns `None` if it is the last.
    pub fn find_next_page(
        &mut self,
        response: &AttemptResponse,
    ) -> Result<Option<NextPage>, TransportError> {
        self.empty_page_count = match is_empty_page(response) {
            true => self.empty_page_count + 1,
            false => 0,
        };
        let paging = match (
            &self.step.paging,
            select_transport(&self.step.action).get_default_paging(),
        ) {
            (Some(paging), _) | (None, Some(DefaultPaging::Protocol(paging))) => paging,
            (None, Some(DefaultPaging::LinkHeader(request))) => {
                return self.find_link(request, response);
            }
            (None, None) => return Ok(None),
        };
        match paging {
            Paging::Cursor {
                source,
                has_more: more,
                is_url,
            } => match self.find_cursor(source, more.as_ref(), response)? {
                Some(url) if *is_url => {
                    Ok(Some(resolve_url(&value_to_text(&url), response)?.into()))
                }
                cursor => Ok(cursor.map(NextPage::Cursor)),
            },
            Paging::Offset { items } => self.find_offset(items, response),
        }
    }

    fn find_cursor(
        &mut self,
        source: &CursorSource,
        more: Option<&JsonPath>,
        response: &AttemptResponse,
    ) -> Result<Option<Value>, TransportError> {
        let flags = more
            .map(|path| response.select_values(path))
            .unwrap_or_default();
        let has_more = (!flags.is_empty()).then(|| flags.into_iter().any(is_truthy));
        let candidates: Vec<Value> = match source {
            CursorSource::Path(path) => response.select_values(path).into_iter().cloned().collect(),
            CursorSource::Header(name) if name.eq_ignore_ascii_case("link") => {
                Vec::from_iter(find_next_link(&response.headers).map(Value::from))
            }
            CursorSource::Header(name) => {
                Vec::from_iter(response.get_header(name).map(Value::from))
            }
        };
        // 0 may be a real position, so it is followed. See `record_cursor`.
        let is_cursor = |value: &Value| is_truthy(value) || value_to_text(value) == "0";
        match (candidates.into_iter().rfind(is_cursor), has_more) {
            (_, Some(false)) | (None, None) => Ok(None),
            (None, Some(true)) => Err(TransportError::UnreadPages),
            (Some(cursor), _) => {
                // A `while` that matches nothing may be misspelt, so the cursor is followed.
                let is_inferred = more.is_some() && has_more.is_none();
                let has_next = self.record_cursor(&value_to_text(&cursor), is_inferred)?;
                Ok(has_next.then_some(cursor))
            }
        }
    }

    fn find_offset(
        &mut self,
        items: &JsonPath,
        response: &AttemptResponse,
    ) -> Result<Option<NextPage>, TransportError> {
        let items = match &response.select_values(items)[..] {
            [Value::Array(items)] => items.iter().collect(),
            [Value::Null] => Vec::new(),
            items => items.to_vec(),
        };
        if items.is_empty() {
            return Ok(None);
        }
        self.record_digest(compute_digest(&items), MAX_SHIFTED_PAGES)?;
        self.offset = self.offset.saturating_add(items.len() as u64);
        Ok(Some(NextPage::Cursor(self.offset.into())))
    }

    /// Follows `Link: rel="next"` for a step that has no `next`.
    fn find_link(
        &mut self,
        http: &HttpAction,
        response: &AttemptResponse,
    ) -> Result<Option<NextPage>, TransportError> {
        let Some(link) = find_next_link(&response.headers) else {
            return Ok(None);
        };
        let request = self.call.request;
        if self.call.commits {
            // Repeating a `writes: true` read would store again, so its other pages stay unread.
            let is_storing_read = request.writes && !request.uses_variable("canary");
            return if is_storing_read {
                Err(TransportError::UnreadPages)
            } else {
                Ok(None)
            };
        }
        // An earlier step that is not a GET may create something, such as an export job.
        let is_last_step = (request.steps.last()).is_some_and(|last| std::ptr::eq(last, self.step));
        if http.method != Method::GET && !is_last_step {
            return Ok(None);
        }
        let url = resolve_url(&link, response)?;
        let is_other_object = (response.url.as_ref())
            .is_some_and(|current| is_sibling_object(&http.endpoint, current, &url));
        let has_next = !is_other_object && self.record_cursor(url.as_str(), true)?;
        Ok(has_next.then(|| url.into()))
    }

    /// Returns whether to follow `cursor`. `is_inferred` means that the scenario has no working end
    /// condition, so that a target which returns a cursor on every page ends at its empty pages.
    fn record_cursor(&mut self, cursor: &str, is_inferred: bool) -> Result<bool, TransportError> {
        let digest = compute_digest(cursor);
        let is_exhausted = self.empty_page_count >= MAX_EMPTY_PAGES
            || self.empty_page_count > 0 && self.digests.last() == Some(&digest);
        // Where cursor 0 marks the end, following it restarts the list, whose pages have been read.
        let has_restarted =
            self.digests.last() == Some(&compute_digest("0")) && self.digests.contains(&digest);
        if is_inferred && is_exhausted || has_restarted {
            return Ok(false);
        }
        if cursor.len() > MAX_VALUE_LENGTH {
            return Err(TransportError::UnreadPages);
        }
        self.record_digest(digest, 0).map(|()| true)
    }

    fn record_digest(&mut self, digest: u64, max_repeats: usize) -> Result<(), TransportError> {
        let repeat_count = self.digests.iter().filter(|&&old| old == digest).count();
        if repeat_count > max_repeats || self.digests.len() + 1 == MAX_PAGES {
            return Err(TransportError::UnreadPages);
        }
        self.digests.push(digest);
        Ok(())
    }
}

impl From<Url> for NextPage {
    fn from(url: Url) -> Self {
        Self::Url(url.into())
    }
}

fn compute_digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn resolve_url(reference: &str, response: &AttemptResponse) -> Result<Url, TransportError> {
    let options = Url::options().base_url(response.url.as_ref());
    options
        .parse(reference)
        .map_err(|_| TransportError::UnreadPages)
}

/// True for a page with no body, or whose JSON has only empty lists.
fn is_empty_page(response: &AttemptResponse) -> bool {
    fn has_list(value: &Value) -> bool {
        value.is_array() || (value.as_object()).is_some_and(|fields| fields.values().any(has_list))
    }
    response.byte_count == 0
        || response.record_count == 0
            && !response.is_stream
            && response.documents.iter().any(has_list)
}
