//! The attacks on the pages after the first.

use super::{CaseRunner, TargetContext};
use crate::catalog::names::{is_listed, split_words};
use crate::engine::{Abortable, OperationResult};
use crate::history::OperationRole;
use crate::probe::endpoint_sweep::call::{Argument, Call};
use crate::probe::endpoint_sweep::gap::Gap;
use crate::probe::endpoint_sweep::inputs::Role;
use crate::probe::endpoint_sweep::knowledge::Fit;
use crate::probe::endpoint_sweep::paging::{Page, enlarge_page, list_reordered_calls};

const MAX_FOLLOW_UP_PAGES: usize = 6;
/// An option with one of these words selects records that are meant for everyone.
const PUBLIC_WORDS: &str = "public published shared template templates builtin system featured \
    community default global example examples";

impl CaseRunner<'_> {
    /// A page after a cursor often comes from another query, with a filter of its own.
    pub(super) async fn follow_own_cursor(&mut self, fit: &Fit) -> Abortable {
        let target = self.context.target;
        let Some((cursor_index, _)) = target.find_input(Role::Cursor) else {
            return Ok(());
        };
        let own = fit.call.with_own_ids();
        let first = target
            .find_input(Role::PageSize)
            .map_or(own.clone(), |(index, _)| own.with_option(index, 1.into()));
        if let Some(request) = self
            .build_attack(&first)
            .filter(|request| !request.path.changes_state())
            && let Some(cursor) = Page::from_result(&self.send_attack(&request).await?).cursor
        {
            let next = enlarge_page(
                target,
                &first.with_argument(cursor_index, Argument::Cursor(cursor)),
            );
            self.read_page(&next).await?;
        }
        Ok(())
    }

    /// A dropped filter may have filled the page with other customers' records.
    pub(super) async fn search_later_pages(
        &mut self,
        call: &Call,
        fit: &Fit,
        first: &OperationResult,
    ) -> Abortable {
        let TargetContext {
            job,
            knowledge,
            target,
            ..
        } = *self.context;
        let changes_page = |(index, _): &(usize, Argument)| {
            !fit.call.has_input(*index) && target.inputs[*index].is_paging()
        };
        if !Page::from_result(first).has_next(0)
            || call.arguments.iter().any(changes_page)
            || target.path.changes_state()
        {
            return Ok(());
        }
        let enlarged = enlarge_page(target, call);
        let mut pending = list_reordered_calls(target, &enlarged);
        let (mut next_call, mut read_count) = (Some(enlarged), 0);
        for page_index in 0..MAX_FOLLOW_UP_PAGES {
            let Some(current) = next_call.take() else {
                break;
            };
            let Some(page) = self.read_page(&current).await? else {
                return Ok(());
            };
            if !page.has_next(read_count) {
                return Ok(());
            }
            read_count += page.record_count();
            pending.extend(
                page.find_later_call(target, &current, read_count, true)
                    .filter(|_| page_index == 0),
            );
            next_call = page.find_later_call(target, &current, read_count, false);
        }
        for follow_up in pending {
            if self.read_page(&follow_up).await?.is_none() {
                return Ok(());
            }
        }
        let selects_public = call.arguments.iter().any(|(index, argument)| {
            let text = format!("{} {argument:?}", target.inputs[*index].name);
            !fit.call.has_input(*index)
                && split_words(&text)
                    .iter()
                    .any(|word| is_listed(PUBLIC_WORDS, word))
        });
        let has_own_records = (fit.stores.iter()).any(|store| {
            job.writer
                .has_existing_data(&job.run.stores[store.index()], self.prober.principal)
        });
        if fit.stores.is_empty() || selects_public || has_own_records {
            self.add_gap(Gap::Unread);
        } else if let Some(mut own) =
            fit.call
                .build_request(target, &knowledge.table, self.prober, self.prober)
            && let Some(mut attack) = self.build_attack(call)
            && let Some(canary) = self.prober.canaries.values().next()
        {
            // The engine compares these two, and the case is inconclusive if data remains unexplained.
            (own.spec.is_swept, attack.spec.is_swept) = (false, false);
            job.send(
                &own.path,
                own.spec,
                OperationRole::OptionalControl(canary.id),
                None,
            )
            .await?;
            self.send_attack(&attack).await?;
        }
        Ok(())
    }

    /// Returns `None` once a marker has shown where the run's records are.
    async fn read_page(&mut self, call: &Call) -> Abortable<Option<Page>> {
        let Some(request) = self.build_attack(call) else {
            return Ok(Some(Page::default()));
        };
        let result = self.send_attack(&request).await?;
        let has_marker = self.has_leaked || !result.response.observation.marker_matches.is_empty();
        Ok((!has_marker).then(|| Page::from_result(&result)))
    }
}
