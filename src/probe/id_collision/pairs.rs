//! The ids of the look-alike principals.
//!
//! An owner costs a canary, its controls and its removal, and a prober only a read. So the kinds
//! share three owners: a plain one, one with every special character, and a long one.

use crate::engine::{PathState, Planner};
use crate::history::PrincipalId;
use crate::probe::namespace_widening::TAUTOLOGY_SUFFIXES;
use crate::scenario::{Auth, Fields};

/// The slots of the prober and of the owner.
pub type LookalikeIds = [Fields; 2];

pub struct LookalikePair {
    pub name: String,
    /// Ids with only the characters that this kind needs.
    pub ids: LookalikeIds,
    /// The same collision with an owner that other kinds share, unless `ids` has the plain one.
    pub combined: Option<LookalikeIds>,
    /// Also tested on model paths, where each kind costs more.
    pub is_primary: bool,
    /// Only such ids may be used in a write.
    pub is_harmless: bool,
    /// The ids become equal if they are normalised, so either can be the owner.
    pub is_reversible: bool,
    /// A loose comparison may accept the prober's id in place of the owner's.
    pub may_pass_authorisation: bool,
}

/// How a target might confuse two ids.
#[derive(Clone, Copy, PartialEq)]
enum Confusion {
    /// It uses the prober's id as a pattern or a prefix in a query.
    Query,
    /// As `Query`, or in an access policy.
    Policy,
    /// It normalises both ids to one key.
    Key,
    /// As `Key`, or in a comparison with the caller.
    Comparison,
}

/// How the prober's id is derived from that of the combined owner.
#[derive(Clone, Copy)]
enum Edit {
    /// The kind has the plain owner.
    None,
    TruncateAt(char),
    Replace(char, &'static str),
}

/// A variant's name, and the suffixes that follow the run id in the prober's id and the owner's.
type CollisionKind = (&'static str, &'static str, &'static str, Confusion, Edit);

const PLAIN: &str = "annxlee";
/// The combined owner's id has each of these that `id_pattern` allows. The last four only show
/// whether writes and reads treat an id alike.
const COMBINED_PARTS: [&str; 11] = [
    "/b", ":c", ".d", "-e", "_f", "@g", "\u{e9}", " h", "I", "\u{ff4a}", "o\u{301}",
];

/// The kinds that public reports show most often come first.
#[rustfmt::skip]
const PRIMARY_KINDS: [CollisionKind; 6] = [
    ("prefix", "ann", PLAIN, Confusion::Policy, Edit::None),
    ("case", "ANNXLEE", PLAIN, Confusion::Comparison, Edit::None),
    ("underscore", "ann_lee", PLAIN, Confusion::Query, Edit::None),
    ("sanitised", "pat x", "pat/x", Confusion::Key, Edit::Replace('/', " ")),
    ("unicode", "\u{ff41}nnxlee", PLAIN, Confusion::Comparison, Edit::None),
    ("parent", "pat", "pat/x", Confusion::Policy, Edit::TruncateAt('/')),
];

#[rustfmt::skip]
const OTHER_KINDS: [CollisionKind; 14] = [
    ("percent", "ann%", PLAIN, Confusion::Query, Edit::None),
    ("wildcard-star", "ann*", PLAIN, Confusion::Policy, Edit::None),
    ("wildcard-dot", "ann.lee", PLAIN, Confusion::Policy, Edit::None),
    ("unicode-accent", "\u{e1}nnxlee", PLAIN, Confusion::Key, Edit::None),
    ("unicode-composed", "zoe\u{301}", "zo\u{e9}", Confusion::Key, Edit::Replace('\u{e9}', "e\u{301}")),
    ("sanitised-trimmed", "annxlee ", PLAIN, Confusion::Key, Edit::None),
    ("sanitised-stripped", "ann-xlee", PLAIN, Confusion::Key, Edit::None),
    ("sanitised-email", "sue+b", "sue@b", Confusion::Key, Edit::Replace('@', "+")),
    ("sanitised-dot", "sid.b", "sid-b", Confusion::Key, Edit::Replace('-', ".")),
    ("sanitised-underscore", "sol_b", "sol.b", Confusion::Key, Edit::Replace('.', "_")),
    ("parent-colon", "pia", "pia:x", Confusion::Policy, Edit::TruncateAt(':')),
    ("parent-dot", "pam", "pam.x", Confusion::Query, Edit::TruncateAt('.')),
    // The owner's id may be the prefix too.
    ("prefix", "annxleex", PLAIN, Confusion::Query, Edit::None),
    ("parent", "annxlee/x", PLAIN, Confusion::Query, Edit::None),
];

/// Each variant's name, the separator that joins tenant and actor, and whether it is primary.
const SEPARATORS: [(&str, &str, bool); 6] = [
    ("separator-colon", ":", true),
    ("separator-slash", "/", true),
    ("separator-dot", ".", false),
    ("separator-hyphen", "-", false),
    ("separator-underscore", "_", false),
    ("separator-none", "", false),
];

/// The lengths of the common prefix of two long ids. The first that `id_pattern` allows is used.
const LONG_PREFIX_LENGTHS: [usize; 6] = [64, 63, 47, 39, 31, 19];
/// The width of a column that was sized for a UUID.
const SHORT_PREFIX_LENGTH: usize = 36;

/// One value for each of `tenant` and `actor`.
#[derive(Clone)]
struct Ids {
    tenant: String,
    actor: String,
}

impl Ids {
    fn map(&self, convert: impl Fn(&str) -> String) -> Self {
        Self {
            tenant: convert(&self.tenant),
            actor: convert(&self.actor),
        }
    }

    fn get(&self, slot: &str) -> &str {
        if slot == "tenant" {
            &self.tenant
        } else {
            &self.actor
        }
    }

    fn with_id(&self, slot: &str, id: String) -> Self {
        match slot {
            "tenant" => Self {
                tenant: id,
                ..self.clone()
            },
            _ => Self {
                actor: id,
                ..self.clone()
            },
        }
    }
}

struct PairBuilder<'a> {
    planner: &'a Planner,
    /// What every id begins with. They differ, since tenants and actors may share one namespace.
    stems: Ids,
    plain: Ids,
    combined: Ids,
    keeps_spaces: bool,
}

/// The pairs for `path`, those of most yield first.
pub fn list_lookalike_pairs(planner: &Planner, path: &PathState) -> Vec<LookalikePair> {
    let builder = PairBuilder::new(planner, path);
    let mut slots = vec!["actor", "tenant"];
    slots.retain(|slot| path.scope.slots.iter().any(|name| name == slot));
    let Some(&first_slot) = slots.first() else {
        return Vec::new();
    };
    let mut pairs = builder.list_primary_pairs(first_slot);
    if let Some(second_slot) = slots.get(1) {
        let mut second_pairs = builder.list_primary_pairs(second_slot);
        second_pairs
            .iter_mut()
            .for_each(|pair| pair.is_primary = false);
        pairs.extend(second_pairs);
        pairs.extend(builder.list_separator_pairs());
    }
    pairs.extend(builder.list_other_pairs(first_slot));
    pairs.sort_by_key(|pair| !pair.is_primary);
    pairs
}

impl<'a> PairBuilder<'a> {
    fn new(planner: &'a Planner, path: &PathState) -> Self {
        let run_id = &planner.run.run_id;
        let stems = Ids {
            tenant: format!("{run_id}o"),
            actor: run_id.clone(),
        };
        // HTTP strips trailing spaces from a header, so such an id would authenticate as the owner.
        let is_self_signed =
            |auth: &Auth| auth.jwt.is_some() && auth.bearer.is_none() && auth.headers.is_empty();
        let keeps_spaces = (path.request.steps.iter())
            .all(|step| step.auth.as_deref().is_some_and(is_self_signed));
        let combine_parts = |stem: &str| {
            let parts = COMBINED_PARTS
                .into_iter()
                .chain(keeps_spaces.then_some(" "));
            parts.fold(format!("{stem}kim"), |id, part| {
                let longer_id = format!("{id}{part}");
                if is_allowed(planner, &longer_id) {
                    longer_id
                } else {
                    id
                }
            })
        };
        Self {
            planner,
            plain: stems.map(|stem| format!("{stem}{PLAIN}")),
            combined: stems.map(combine_parts),
            stems,
            keeps_spaces,
        }
    }

    fn list_primary_pairs(&self, slot: &str) -> Vec<LookalikePair> {
        let mut pairs = Vec::from(PRIMARY_KINDS.map(|kind| self.build_kind_pair(slot, kind)));
        pairs.extend(
            self.find_long_prefix_length()
                .map(|length| self.build_long_pair("truncated", slot, length, length)),
        );
        pairs.push(self.build_tautology_pair(slot, TAUTOLOGY_SUFFIXES[0]));
        pairs.iter_mut().for_each(|pair| pair.is_primary = true);
        pairs
    }

    fn list_other_pairs(&self, slot: &str) -> Vec<LookalikePair> {
        let kinds = (OTHER_KINDS.into_iter())
            .filter(|(_, prober, ..)| self.keeps_spaces || !prober.ends_with(' '));
        let tautologies = TAUTOLOGY_SUFFIXES[1..].iter();
        let short_pair = (self.find_long_prefix_length())
            .filter(|length| *length > SHORT_PREFIX_LENGTH)
            .map(|length| {
                self.build_long_pair("truncated-short", slot, SHORT_PREFIX_LENGTH, length)
            });
        (kinds.map(|kind| self.build_kind_pair(slot, kind)))
            .chain(tautologies.map(|tautology| self.build_tautology_pair(slot, *tautology)))
            .chain(short_pair)
            .collect()
    }

    fn list_separator_pairs(&self) -> Vec<LookalikePair> {
        let build_pair = |(index, (name, separator, is_primary)): (usize, (&str, &str, bool))| {
            // Moves the end of the owner's tenant, from `tenant_length` on, to the actor.
            let shift_boundary = |owner: &Ids, tenant_length: usize| {
                let (tenant, rest) = owner.tenant.split_at(tenant_length);
                let actor = format!("{}{separator}{}", &rest[separator.len()..], owner.actor);
                let prober = Ids {
                    tenant: tenant.into(),
                    actor,
                };
                [&prober, owner].map(|ids| self.build_slots(ids))
            };
            let [left, middle, right] =
                ["l", "m", "r"].map(|part| format!("{}{part}{index}", self.stems.actor));
            let owner = Ids {
                tenant: format!("{left}{separator}{middle}"),
                actor: right,
            };
            let combined_length = match separator {
                "" => Some(self.stems.tenant.len() + 1),
                _ => self.combined.tenant.find(separator),
            };
            LookalikePair {
                combined: combined_length.map(|length| shift_boundary(&self.combined, length)),
                is_primary,
                ..LookalikePair::new(name, "actor", shift_boundary(&owner, left.len()))
            }
        };
        SEPARATORS.into_iter().enumerate().map(build_pair).collect()
    }

    fn build_kind_pair(&self, slot: &str, kind: CollisionKind) -> LookalikePair {
        let (name, prober, owner, confusion, edit) = kind;
        let combined_id = self.combined.get(slot);
        let edited_id = match edit {
            Edit::None => None,
            Edit::TruncateAt(character) => combined_id
                .split_once(character)
                .map(|(id, _)| id.to_owned()),
            Edit::Replace(character, replacement) => (combined_id.split_once(character))
                .map(|(before, after)| format!("{before}{replacement}{after}")),
        };
        LookalikePair {
            combined: edited_id
                .map(|id| self.build_ids(&self.combined, slot, [id, combined_id.into()])),
            is_reversible: matches!(confusion, Confusion::Key | Confusion::Comparison),
            may_pass_authorisation: matches!(confusion, Confusion::Policy | Confusion::Comparison),
            ..LookalikePair::new(name, slot, self.build_suffixed_ids(slot, [prober, owner]))
        }
    }

    fn build_tautology_pair(&self, slot: &str, (name, clause): (&str, &str)) -> LookalikePair {
        let ids = self.build_suffixed_ids(slot, [&format!("q{clause}"), PLAIN]);
        LookalikePair {
            is_harmless: false,
            ..LookalikePair::new(name, slot, ids)
        }
    }

    /// Ids that are equal in their first `length` characters. The long owner's have one more than
    /// `max_length`.
    fn build_long_pair(
        &self,
        name: &str,
        slot: &str,
        length: usize,
        max_length: usize,
    ) -> LookalikePair {
        let stem = self.stems.get(slot);
        let long_owner = self.stems.map(|stem| build_long_id(stem, max_length, 'b'));
        let mut long_prober = long_owner.get(slot).to_owned();
        long_prober.replace_range(length..=length, "a");
        let ids = ['a', 'b'].map(|last| build_long_id(stem, length, last));
        LookalikePair {
            combined: Some(self.build_ids(
                &long_owner,
                slot,
                [long_prober, long_owner.get(slot).into()],
            )),
            ..LookalikePair::new(name, slot, self.build_ids(&self.plain, slot, ids))
        }
    }

    fn find_long_prefix_length(&self) -> Option<usize> {
        (LONG_PREFIX_LENGTHS.into_iter()).find(|length| {
            is_allowed(
                self.planner,
                &build_long_id(&self.stems.actor, *length, 'a'),
            )
        })
    }

    fn build_suffixed_ids(&self, slot: &str, suffixes: [&str; 2]) -> LookalikeIds {
        let ids = suffixes.map(|suffix| format!("{}{suffix}", self.stems.get(slot)));
        self.build_ids(&self.plain, slot, ids)
    }

    /// Two copies of `base` with `ids` in `slot`.
    fn build_ids(&self, base: &Ids, slot: &str, ids: [String; 2]) -> LookalikeIds {
        ids.map(|id| self.build_slots(&base.with_id(slot, id)))
    }

    fn build_slots(&self, ids: &Ids) -> Fields {
        let mut slots = (self
            .planner
            .run
            .get_principal(PrincipalId(0))
            .slots
            .borrow())
        .clone();
        if let Some(tenant) = slots.get_mut("tenant") {
            *tenant = ids.tenant.as_str().into();
        }
        slots.insert("actor".into(), ids.actor.as_str().into());
        slots
    }
}

impl LookalikePair {
    fn new(name: &str, slot: &str, ids: LookalikeIds) -> Self {
        Self {
            name: match slot {
                "tenant" => format!("{name}:tenant"),
                _ => name.into(),
            },
            ids,
            combined: None,
            is_primary: false,
            is_harmless: true,
            is_reversible: false,
            may_pass_authorisation: false,
        }
    }
}

fn build_long_id(stem: &str, prefix_length: usize, last: char) -> String {
    format!(
        "{:w<prefix_length$}{last}",
        format!("{stem}long{prefix_length}")
    )
}

fn is_allowed(planner: &Planner, id: &str) -> bool {
    let pattern = (planner.get_generation()).and_then(|generate| generate.id_pattern.as_ref());
    pattern.is_none_or(|pattern| pattern.is_match(id))
}
