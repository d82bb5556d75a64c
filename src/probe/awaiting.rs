//! Awaits groups of fallible requests.

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::engine::Abortable;

/// Awaits all `futures` concurrently, even after one has failed, so that no write is cancelled.
pub async fn await_all<T>(
    futures: impl IntoIterator<Item: Future<Output = Abortable<T>>>,
) -> Abortable<Vec<T>> {
    join_all(futures).await.into_iter().collect()
}

/// Awaits `futures` concurrently, or one by one if `is_sequential`. Requests that share a session
/// must be sequential, because a session may accept only one at a time.
pub async fn await_each<T>(
    is_sequential: bool,
    futures: impl IntoIterator<Item: Future<Output = Abortable<T>>>,
) -> Abortable<Vec<T>> {
    if !is_sequential {
        return await_all(futures).await;
    }
    stream::iter(futures)
        .then(|future| future)
        .try_collect()
        .await
}
