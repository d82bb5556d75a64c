//! Aggregates cases into matrices whose size does not grow with the number of cases.

use std::collections::HashMap;
use std::hash::Hash;

use indexmap::IndexMap;
use serde::Serialize;

use crate::judge::{CaseResult, Status};
use crate::probe_id::ProbeId;
use crate::report::finding_details::format_store_path;
use crate::report::text::escape_unprintable;
use crate::scenario::SWEEP_STORE_NAME;

/// With more principals than this, adjacent ones share a row and a column.
const MAX_PRINCIPALS: usize = 20;

/// A cell displays the first of these statuses that it contains, so it is weak only if no case in
/// it is held.
const STATUSES_BY_SEVERITY: [(Status, &str); 6] = [
    (Status::Leak, "leak"),
    (Status::Inconclusive, "inconclusive"),
    (Status::Accepted, "accepted"),
    (Status::Held, "held"),
    (Status::Weak, "weak"),
    (Status::Skipped, "skipped"),
];

#[derive(Serialize)]
pub(super) struct CaseMatrix {
    columns: Vec<String>,
    rows: Vec<(String, Vec<Option<MatrixCell>>)>,
    /// How many principals share each row and column.
    group_size: usize,
}

#[derive(Serialize)]
struct MatrixCell {
    status: &'static str,
    count: usize,
    /// Such as `2 leak, 6 held`.
    breakdown: String,
    finding: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct StatusCounts {
    /// Indexed by status.
    counts: [usize; STATUSES_BY_SEVERITY.len()],
    first_finding: Option<usize>,
}

impl StatusCounts {
    fn add_case(&mut self, case: &CaseResult) {
        self.counts[case.status as usize] += 1;
        self.first_finding = self.first_finding.into_iter().chain(case.finding).min();
    }

    fn build_cell(&self) -> Option<MatrixCell> {
        let counts =
            STATUSES_BY_SEVERITY.map(|(status, name)| (self.counts[status as usize], name));
        let present = || counts.iter().filter(|(count, _)| *count > 0);
        let &(count, status) = present().next()?;
        let parts: Vec<_> = present()
            .map(|(count, name)| format!("{count} {name}"))
            .collect();
        Some(MatrixCell {
            status,
            count,
            breakdown: parts.join(", "),
            finding: self.first_finding,
        })
    }
}

impl CaseMatrix {
    /// One row per path and one column per probe.
    pub fn by_probe(cases: &[CaseResult]) -> Self {
        let columns = ProbeId::ALL.map(|probe| probe.name().to_owned()).to_vec();
        // An API may have hundreds of operations, which share one row for each store.
        let entries = cases.iter().map(|case| {
            let path = match case.path.contains(" /") {
                true => SWEEP_STORE_NAME,
                false => &case.path,
            };
            ((&*case.store, path), case.probe as usize, case)
        });
        let rows = count_statuses(entries, columns.len());
        Self::new(columns, rows, |(store, path)| {
            format_store_path(store, path)
        })
    }

    /// One row per path and one column per kind of look-alike id.
    pub fn by_collision_kind(cases: &[CaseResult]) -> Self {
        let collision_cases = || {
            cases
                .iter()
                .filter(|case| case.probe == ProbeId::IdCollision && !case.prober.is_empty())
        };
        let (kinds, column_index) = sort_naturally(collision_cases().map(get_collision_kind));
        let entries = collision_cases().map(|case| {
            (
                (&*case.store, &*case.path),
                column_index[get_collision_kind(case)],
                case,
            )
        });
        let rows = count_statuses(entries, kinds.len());
        let columns = kinds.into_iter().map(str::to_owned).collect();
        Self::new(columns, rows, |(store, path)| {
            format_store_path(store, path)
        })
    }

    /// One row per prober and one column per owner. Look-alikes, which are paired only with each
    /// other, have their own matrix.
    pub fn by_principal(cases: &[CaseResult]) -> Self {
        let paired_cases = || {
            let named = cases
                .iter()
                .filter(|case| !case.prober.is_empty() && !case.owner.is_empty());
            named.filter(|case| case.probe != ProbeId::IdCollision)
        };
        let (all_labels, known_labels) =
            sort_naturally(paired_cases().flat_map(|case| [&*case.prober, &*case.owner]));
        let (labels, indexes) = sort_naturally(
            all_labels
                .iter()
                .map(|label| get_original_label(label, &known_labels)),
        );
        let group_size = labels.len().div_ceil(MAX_PRINCIPALS).max(1);
        let names = labels.chunks(group_size).map(|members| match members {
            [first, .., last] => format!("{first} … {last}"),
            _ => members.concat(),
        });
        let names: Vec<_> = names.collect();
        let get_group_index =
            |label: &str| indexes[get_original_label(label, &known_labels)] / group_size;
        let rows = count_statuses(
            paired_cases().map(|case| {
                (
                    get_group_index(&case.prober),
                    get_group_index(&case.owner),
                    case,
                )
            }),
            names.len(),
        );
        Self {
            group_size,
            ..Self::new(names.clone(), rows, |row| names[row].clone())
        }
    }

    fn new<Row>(
        columns: Vec<String>,
        rows: IndexMap<Row, Vec<StatusCounts>>,
        name: impl Fn(Row) -> String,
    ) -> Self {
        let escape = |text: String| escape_unprintable(&text).into_owned();
        let rows = rows.into_iter();
        Self {
            columns: columns.into_iter().map(escape).collect(),
            rows: rows
                .map(|(row, counts)| {
                    (
                        escape(name(row)),
                        counts.iter().map(StatusCounts::build_cell).collect(),
                    )
                })
                .collect(),
            group_size: 1,
        }
    }
}

/// Maps a cloned principal's label, such as `race:t1/a1`, to that of its original, `t1/a1`.
fn get_original_label<'a>(label: &'a str, known_labels: &HashMap<&str, usize>) -> &'a str {
    let copied = label.split_once(':').map(|(_, original)| original);
    copied
        .filter(|original| known_labels.contains_key(original))
        .unwrap_or(label)
}

/// `separator` for the variant `separator-dot:tenant`.
fn get_collision_kind(case: &CaseResult) -> &str {
    case.variant.split(['-', ':']).next().unwrap_or_default()
}

fn count_statuses<'a, Row: Hash + Ord>(
    entries: impl Iterator<Item = (Row, usize, &'a CaseResult)>,
    columns: usize,
) -> IndexMap<Row, Vec<StatusCounts>> {
    let mut rows = IndexMap::new();
    for (row, column_index, case) in entries {
        rows.entry(row)
            .or_insert_with(|| vec![StatusCounts::default(); columns])[column_index]
            .add_case(case);
    }
    rows.sort_keys();
    rows
}

/// The distinct `names` in natural order (`t2` before `t10`), and the index of each.
fn sort_naturally<'a>(
    names: impl Iterator<Item = &'a str>,
) -> (Vec<&'a str>, HashMap<&'a str, usize>) {
    let mut indexes: HashMap<_, _> = HashMap::new();
    for name in names {
        indexes.insert(name, 0);
    }
    let mut distinct: Vec<_> = indexes.keys().copied().collect();
    distinct.sort_by_cached_key(|name| {
        let runs = name
            .as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let count_digits = |run: &[u8]| {
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                0
            }
        };
        runs.map(|run| (count_digits(run), run)).collect::<Vec<_>>()
    });
    indexes.extend(distinct.iter().copied().zip(0..));
    (distinct, indexes)
}
