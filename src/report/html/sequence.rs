//! A finding as a sequence diagram of the owner, the target and the prober.

use serde::Serialize;

use crate::judge::{Finding, Harm};
use crate::probe::get_descriptor;
use crate::report::finding_details::format_store_path;
use crate::report::text::escape_unprintable;

#[derive(Serialize)]
pub(super) struct SequenceDiagram {
    owner: String,
    target: String,
    prober: String,
    /// The last step is the violation.
    steps: Vec<(Arrow, &'static str)>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Arrow {
    FromOwner,
    ToOwner,
    FromProber,
    ToProber,
}

impl SequenceDiagram {
    pub fn from_finding(finding: &Finding) -> Self {
        use Arrow::{FromOwner, FromProber, ToOwner, ToProber};
        let evidence = &finding.evidence;
        let diagram = &get_descriptor(finding.probe).diagram;
        let seed = (FromOwner, "stores a canary");
        let is_deduplicated = finding
            .variants
            .first()
            .is_some_and(|variant| variant == "same-text");
        let mut steps = match evidence.harm {
            Harm::Planted => vec![(FromProber, "writes its canary into the owner's scope")],
            Harm::Destroyed if is_deduplicated => vec![seed, (FromProber, "stores the same text")],
            Harm::Destroyed => vec![seed, (FromProber, diagram.data_loss_step)],
            Harm::CacheHit => vec![
                (FromOwner, "sends a random prompt"),
                (FromProber, diagram.attack_step),
            ],
            Harm::Disclosed | Harm::ForeignRecord | Harm::Outlived | Harm::Sunk => {
                let owner_step = diagram.owner_step.map(|text| (FromOwner, text));
                let attack_step = (FromProber, diagram.attack_step);
                [seed]
                    .into_iter()
                    .chain(owner_step)
                    .chain([attack_step])
                    .collect()
            }
        };
        let own_read = (FromOwner, "reads its own data");
        steps.extend_from_slice(&match evidence.harm {
            Harm::Planted => vec![own_read, (ToOwner, "the prober's marker")],
            Harm::Destroyed if is_deduplicated => vec![
                (FromProber, "reads its own data"),
                (ToProber, "its copy is missing"),
            ],
            Harm::Destroyed => vec![own_read, (ToOwner, "its canary is missing")],
            Harm::ForeignRecord => vec![(ToProber, "a record or id of the owner's")],
            Harm::CacheHit => vec![(ToProber, "a cache hit")],
            Harm::Outlived => vec![(ToProber, "the marker is still readable")],
            Harm::Disclosed | Harm::Sunk => vec![(ToProber, "the owner's marker")],
        });
        Self {
            owner: escape_unprintable(&evidence.owner.label).into_owned(),
            target: escape_unprintable(&format_store_path(&finding.store, &finding.path))
                .into_owned(),
            prober: escape_unprintable(&evidence.prober.label).into_owned(),
            steps,
        }
    }
}
