//! Looks for a canary beyond the first page of a list that other records have filled.

use serde_json::Value;

use super::call::{Argument, Call};
use super::harvest::parse_documents;
use super::inputs::Role;
use super::samples::{MARKER_PREFIX, find_descending_order, get_max_page_size};
use super::target::Target;
use crate::catalog::names::is_listed;
use crate::engine::OperationResult;

/// No default page is shorter.
const MIN_PAGE_SIZE: u64 = 10;

/// What a response says about the rest of its list.
#[derive(Default)]
pub struct Page {
    record_count: u64,
    total_count: Option<u64>,
    has_more: Option<bool>,
    pub cursor: Option<Value>,
}

impl Page {
    pub fn from_result(result: &OperationResult) -> Self {
        let (mut page, bodies) = (Self::default(), &result.response.bodies);
        page.record_count = result.response.observation.record_count.into();
        match &Vec::from_iter(bodies.iter().flat_map(|body| parse_documents(body)))[..] {
            [document] => page.read_envelope(document, 0),
            _ if result.response.observation.is_html || page.record_count > 0 => {}
            _ => {
                let texts = bodies.iter().filter_map(|body| str::from_utf8(body).ok());
                // A table has a header line.
                let line_count = texts.flat_map(str::lines).count() as u64;
                page.record_count = line_count - u64::from(line_count % 5 == 1);
            }
        }
        page
    }

    fn read_envelope(&mut self, value: &Value, depth: usize) {
        for (name, field) in value.as_object().into_iter().flatten() {
            if is_listed("total totalcount totalitems totalresults", name) {
                self.total_count = field.as_u64();
            } else if is_listed("hasmore hasnext hasnextpage", name) {
                self.has_more = field.as_bool();
            } else if is_listed(
                "nextcursor cursor nextpagetoken nexttoken endcursor lastid next",
                name,
            ) {
                self.cursor =
                    Some(field.clone()).filter(|field| field.is_string() || field.is_number());
            } else if depth == 0 {
                self.read_envelope(field, 1);
            }
        }
    }

    /// True if the list may go on after the `read_count` records before this page.
    pub fn has_next(&self, read_count: u64) -> bool {
        let has_round_size =
            self.record_count >= MIN_PAGE_SIZE && self.record_count.is_multiple_of(5);
        let is_below_total = self
            .total_count
            .map(|total| read_count + self.record_count < total);
        self.record_count > 0 && (self.has_more.or(is_below_total)).unwrap_or(has_round_size)
    }

    pub fn record_count(&self) -> u64 {
        self.record_count
    }

    /// The call for a later page: the last one if `jumps` and the total is known, or else the next.
    pub fn find_later_call(
        &self,
        target: &Target,
        call: &Call,
        read_count: u64,
        jumps: bool,
    ) -> Option<Call> {
        let size = self.record_count.max(1);
        let last_index = self
            .total_count
            .filter(|_| jumps)
            .map(|total| total.saturating_sub(1));
        let offset = last_index.map_or(read_count, |index| (index + 1).saturating_sub(size));
        let page_number = last_index.unwrap_or(read_count) / size + 1;
        [
            (Role::Offset, Some(Argument::Constant(offset.into()))),
            (Role::Page, Some(Argument::Constant(page_number.into()))),
            (
                Role::Cursor,
                self.cursor.clone().filter(|_| !jumps).map(Argument::Cursor),
            ),
        ]
        .into_iter()
        .find_map(|(role, argument)| {
            Some(call.with_argument(target.find_input(role)?.0, argument?))
        })
    }
}

/// `call` with the largest page.
pub fn enlarge_page(target: &Target, call: &Call) -> Call {
    match target.find_input(Role::PageSize) {
        Some((index, input)) => {
            call.with_argument(index, Argument::Constant(get_max_page_size(input)))
        }
        None => call.clone(),
    }
}

/// Variations of `call` that move a new canary to the first page.
pub fn list_reordered_calls(target: &Target, call: &Call) -> Vec<Call> {
    (target.iter_inputs())
        .filter_map(|(index, input)| {
            let value = match input.role {
                Role::Order => find_descending_order(input)?,
                Role::Search => MARKER_PREFIX.into(),
                _ => return None,
            };
            Some(call.with_argument(index, Argument::Constant(value)))
        })
        .collect()
}
