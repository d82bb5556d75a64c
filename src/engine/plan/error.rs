//! Why a run cannot start.

use crate::engine::options::OptionsError;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Options(#[from] OptionsError),
    #[error("{0}")]
    Network(String),
    #[error("{file}:{line}: `{key}`: {cause}")]
    Description {
        file: String,
        line: u32,
        key: &'static str,
        cause: String,
    },
    #[error("the scenario has no {kind} named `{name}`; it has {known}")]
    Unknown {
        kind: &'static str,
        name: String,
        known: String,
    },
    #[error(
        "{file}:{line}: `id_pattern` does not allow ids like `{id}`, which this run needs. Give the \
         rule for the id alone (a suffix such as `@example.com` belongs in the requests), or use `ids: uuid`"
    )]
    IdPattern { file: String, line: u32, id: String },
}

impl PlanError {
    /// The error for a `name` that is not among the scenario's `known_names`.
    pub(in crate::engine) fn for_unknown_name<'a>(
        kind: &'static str,
        name: &str,
        known_names: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let quoted: Vec<_> = known_names
            .into_iter()
            .map(|name| format!("`{name}`"))
            .collect();
        Self::Unknown {
            kind,
            name: name.into(),
            known: quoted.join(", "),
        }
    }
}
