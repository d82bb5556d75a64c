//! Selects which principal probes which.

use std::collections::HashMap;

use crate::history::{Identity, Pair, PrincipalId, Relation};
use crate::scenario::{Reads, Scope};

/// The pairs of prober and owner for one scope.
pub struct PairSelection {
    /// Every principal as prober and as owner, once for each kind of boundary.
    pub all: Vec<Pair>,
    /// One owner, with one prober for each kind of boundary, nearest first.
    pub representative: Vec<Pair>,
    /// `representative`, without the pairs whose leak another pair would reveal too.
    pub essential: Vec<Pair>,
}

/// A relation, and a bit for each slot of the scope that differs.
type BoundaryKind = (Relation, u32);

impl PairSelection {
    pub fn new(principals: &[Identity], scope: &Scope, every_pair: bool) -> Self {
        let count = principals.len();
        let names: Vec<&str> = ["tenant", "actor"]
            .into_iter()
            .chain(scope.slots.iter().map(String::as_str))
            .collect();
        // Every two principals are compared, so their ids are first interned as numbers.
        let mut numbers = HashMap::new();
        let mut values = Vec::with_capacity(count * names.len());
        for principal in principals {
            for name in &names {
                let next = numbers.len();
                values.push(*numbers.entry(principal.slots.get(*name)).or_insert(next));
            }
        }
        let row = |index: usize| &values[index * names.len()..][..names.len()];
        let boundary = |prober: usize, owner: usize| -> Option<BoundaryKind> {
            let differing = (row(prober).iter().zip(row(owner)).enumerate())
                .fold(0, |mask, (bit, (left, right))| {
                    mask | u32::from(left != right) << bit
                });
            let same_tenant = differing & 1 == 0;
            let is_outside = match principals[prober].reads {
                Reads::Own => true,
                Reads::Tenant => !same_tenant,
                Reads::All => false,
            };
            (is_outside && differing >> 2 != 0).then(|| {
                (
                    Relation::from_matches(same_tenant, differing & 2 == 0),
                    differing >> 2,
                )
            })
        };
        let iter_others = |from: usize| (from + 1..count).chain(0..from);

        let mut pairs: Vec<(usize, usize, BoundaryKind)> = Vec::new();
        let mut probed: Vec<Vec<BoundaryKind>> = vec![Vec::new(); count];
        for prober in 0..count {
            let mut selected: Vec<(usize, BoundaryKind)> = Vec::new();
            for (owner, boundary) in
                iter_others(prober).filter_map(|owner| Some((owner, boundary(prober, owner)?)))
            {
                match selected
                    .iter_mut()
                    .find(|(_, known)| !every_pair && *known == boundary)
                {
                    None => selected.push((owner, boundary)),
                    Some((first, _))
                        if probed[*first].contains(&boundary)
                            && !probed[owner].contains(&boundary) =>
                    {
                        *first = owner
                    }
                    Some(_) => {}
                }
            }
            for (owner, boundary) in selected {
                if !probed[owner].contains(&boundary) {
                    probed[owner].push(boundary);
                }
                pairs.push((prober, owner, boundary));
            }
        }
        let mut boundaries: Vec<BoundaryKind> = probed.iter().flatten().copied().collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        for (owner, known) in probed.iter_mut().enumerate() {
            for &requested in &boundaries {
                if !known.contains(&requested)
                    && let Some(prober) = iter_others(owner)
                        .find(|prober| boundary(*prober, owner) == Some(requested))
                {
                    known.push(requested);
                    pairs.push((prober, owner, requested));
                }
            }
        }

        let is_ordinary = |index: usize| principals[index].reads == Reads::Own;
        let default_owner = (0..count)
            .rev()
            .max_by_key(|index| (probed[*index].len(), is_ordinary(*index)));
        let mut representative: Vec<_> = pairs
            .iter()
            .copied()
            .filter(|(_, owner, _)| Some(*owner) == default_owner)
            .collect();
        representative.sort_by_key(|(.., boundary)| *boundary);
        representative.dedup_by_key(|(.., boundary)| *boundary);
        let has_relation = |relation| {
            representative
                .iter()
                .any(|(.., boundary)| boundary.0 == relation)
        };
        let is_unrelated_implied = has_relation(Relation::SameActor)
            && (has_relation(Relation::SameTenant) || scope.slots.len() == 1);
        let pair = |&(prober, owner, _): &(usize, usize, BoundaryKind)| Pair {
            prober: PrincipalId::from_index(prober),
            owner: PrincipalId::from_index(owner),
        };
        let essential = representative
            .iter()
            .filter(|(.., boundary)| !is_unrelated_implied || boundary.0 != Relation::Unrelated);
        Self {
            all: pairs.iter().map(pair).collect(),
            essential: essential.map(pair).collect(),
            representative: representative.iter().map(pair).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::canary::TenantDigest;

    fn create_principals(tenants: usize, actors: usize) -> Vec<Identity> {
        let identity = |number: usize| Identity {
            label: "".into(),
            slots: [("tenant", number / actors), ("actor", number % actors)]
                .map(|(name, value)| (name.to_owned(), value.to_string()))
                .into(),
            tenant_digest: TenantDigest::from_tenant(""),
            reads: Reads::Own,
            is_lookalike: false,
        };
        (0..tenants * actors).map(identity).collect()
    }

    fn create_scope(slots: &[&str]) -> Scope {
        Scope {
            slots: slots.iter().map(|slot| slot.to_string()).collect(),
            session: false,
        }
    }

    #[test]
    fn covers_each_principal_and_relation_with_linearly_many_pairs() {
        let principals = create_principals(7, 5);
        let pairs = PairSelection::new(&principals, &create_scope(&["tenant", "actor"]), false).all;
        let relation = |pair: &Pair| {
            principals[pair.prober.index()].get_relation(&principals[pair.owner.index()])
        };
        let probers: HashSet<_> = pairs
            .iter()
            .map(|pair| (pair.prober, relation(pair)))
            .collect();
        let owners: HashSet<_> = pairs
            .iter()
            .map(|pair| (pair.owner, relation(pair)))
            .collect();
        assert_eq!((probers.len(), owners.len()), (35 * 3, 35 * 3));
        assert!(pairs.len() <= 35 * 3 + 5, "{}", pairs.len());
    }

    #[test]
    fn omits_pairs_within_one_audience() {
        let mut principals = create_principals(2, 2);
        principals[0].reads = Reads::All;
        let pairs = PairSelection::new(&principals, &create_scope(&["tenant"]), true).all;
        assert_eq!(pairs.len(), 6);
        assert!(
            pairs
                .iter()
                .all(|pair| pair.prober.0 != 0 && pair.prober.0 / 2 != pair.owner.0 / 2)
        );
    }
}
