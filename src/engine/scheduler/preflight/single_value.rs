//! Detects a store in which each write replaces the owner's previous one, such as a profile.

use crate::engine::abort::Abortable;
use crate::engine::control_reader::ControlMatch;
use crate::engine::services::Services;
use crate::engine::store_state::{Capacity, StoreState};
use crate::history::{Event, PrincipalId};

/// Writes two canaries, of which the second is the default one, and reads the first.
pub async fn detect_single_value(
    services: &Services,
    store: &StoreState,
    owner: PrincipalId,
) -> Abortable {
    let Services {
        run,
        writer,
        controls,
        ..
    } = services;
    let paths = store.list_plain_reads();
    // A record with an id, a key or a session of its own replaces no other.
    let mut addressed_paths = store
        .reads
        .iter()
        .chain(&store.delete)
        .chain([&store.write]);
    if paths.is_empty()
        || store.scope.session
        || addressed_paths.any(|path| path.names_object())
        || writer.has_existing_data(store, owner)
    {
        return Ok(());
    }
    let first = writer.seed_canary(store, owner).await?;
    let second = services.default_canaries.get_or_write(store, owner).await?;
    for is_settled in [false, true] {
        if is_settled {
            let reason = "two writes to settle";
            (run.clock
                .wait_until_settled(second.write_time, store.settle, reason))
            .await?;
        }
        for path in &paths {
            (controls.wait_until_readable(&second, path, ControlMatch::Exact)).await?;
            let result = controls
                .send_control_since(&first, path, second.write_time)
                .await?;
            let observation = &result.response.observation;
            if observation.contains_marker(first.marker)
                || !observation.contains_marker(second.marker)
            {
                return Ok(());
            }
        }
    }
    store.capacity.set(Capacity::SingleValue);
    run.recorder
        .append_event(Event::StoreHasSingleValue(store.id));
    Ok(())
}
