//! Keeps the jobs of a group in the same phase, so that their waits overlap.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::watch;

/// No job enters a phase until every job of its group is ready for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Jobs write their canaries and read them back.
    Seed,
    /// No write is in progress, so a canary that is readable now should stay readable.
    Baseline,
    /// Attack writes, deletes and revocations.
    Change,
    /// Races, while the changes settle.
    Race,
    /// No job waits for it. A detached job stays here, so that a logout follows its controls.
    PostControl,
    /// The last attack request. Its account sends nothing else until `Verify`.
    Logout,
    /// Reads that check the effect of the changes.
    Verify,
}

/// A group goes through the phases twice. The second pass is for jobs that would disturb the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    Shared,
    Isolated,
}

pub type Position = (Pass, Phase);

const START: Position = (Pass::Shared, Phase::Seed);

/// The number of participants at each position.
#[derive(Default)]
pub struct Barrier {
    counts: watch::Sender<BTreeMap<Position, usize>>,
    pub exclusive_lock: tokio::sync::Mutex<()>,
}

/// One job's membership of a barrier, until it is dropped.
pub struct Participant {
    pub barrier: Rc<Barrier>,
    position: Cell<Position>,
}

impl Barrier {
    fn move_participant(&self, from: Option<Position>, to: Option<Position>) {
        self.counts.send_if_modified(|counts| {
            let earliest = counts.keys().next().copied();
            for (position, change) in [(from, -1), (to, 1)] {
                if let Some(position) = position {
                    let count = counts.entry(position).or_default();
                    *count = count.saturating_add_signed(change);
                }
            }
            counts.retain(|_, count| *count > 0);
            earliest != counts.keys().next().copied()
        });
    }
}

impl Participant {
    pub fn new(barrier: &Rc<Barrier>) -> Self {
        barrier.move_participant(None, Some(START));
        Self {
            barrier: barrier.clone(),
            position: Cell::new(START),
        }
    }

    pub fn position(&self) -> Position {
        self.position.get()
    }

    /// Lets the others proceed as far as `position`.
    fn advance_to(&self, position: Position) {
        let previous = self.position.replace(position.max(self.position()));
        self.barrier
            .move_participant(Some(previous), Some(self.position()));
    }

    /// Lets the others proceed without this participant. With shared accounts, a logout still waits for it.
    pub fn detach(&self, shares_accounts: bool) {
        self.advance_to((
            Pass::Isolated,
            if shares_accounts {
                Phase::PostControl
            } else {
                Phase::Verify
            },
        ));
    }

    /// Advances to `position`, and waits until every participant has.
    pub async fn wait_for(&self, position: Position) {
        self.advance_to(position);
        let mut receiver = self.barrier.counts.subscribe();
        let has_arrived =
            |counts: &BTreeMap<Position, usize>| counts.range(..position).next().is_none();
        // This cannot fail, since `self` keeps the sender alive.
        receiver.wait_for(has_arrived).await.ok();
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.barrier.move_participant(Some(self.position()), None);
    }
}
