//! Runs the rows of a table-driven test concurrently.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

/// A run spends most of its time waiting for `settle`, so this can exceed the number of cores.
const THREAD_COUNT: usize = 4;

/// Calls `check` on every row, and then panics with the rows for which it panicked.
#[track_caller]
pub fn for_each_parallel<T: Debug + Send>(
    rows: impl IntoIterator<Item = T>,
    check: impl Fn(T) + Sync,
) {
    let rows = Vec::from_iter(rows);
    assert!(!rows.is_empty(), "`rows` is empty");
    let queue = Mutex::new(rows.into_iter());
    let take_row = || queue.lock().unwrap().next();
    let failed_rows = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..THREAD_COUNT {
            scope.spawn(|| {
                while let Some(row) = take_row() {
                    let label = format!("{row:?}");
                    if catch_unwind(AssertUnwindSafe(|| check(row))).is_err() {
                        eprintln!("^ in row {label}\n");
                        failed_rows.lock().unwrap().push(label);
                    }
                }
            });
        }
    });
    let failed_rows = failed_rows.into_inner().unwrap().join(", ");
    assert!(failed_rows.is_empty(), "failed rows: {failed_rows}");
}
