//! Connects the engine's components. Each gets only the ones that it calls.

use std::rc::Rc;

use super::accounts::{AccountManager, AccountPaths};
use super::attack_sender::AttackSender;
use super::canary_writer::CanaryWriter;
use super::control_reader::ControlReader;
use super::default_canaries::DefaultCanaries;
use super::dispatcher::Dispatcher;
use super::existing_data::guard::ExistingDataGuard;
use super::existing_data::inventory::AccountInventory;
use super::explanation::explainer::Explainer;
use super::explanation::investigator::Investigator;
use super::ledger::writer::LedgerWriter;
use super::run_context::RunContext;
use super::sender::GuardedSender;
use super::target::interface::Target;

#[derive(Clone)]
pub struct Services {
    pub run: Rc<RunContext>,
    pub explainer: Rc<Explainer>,
    pub inventory: Rc<AccountInventory>,
    pub ledger: Rc<LedgerWriter>,
    pub dispatcher: Rc<Dispatcher>,
    pub sender: Rc<GuardedSender>,
    pub writer: Rc<CanaryWriter>,
    pub default_canaries: Rc<DefaultCanaries>,
    pub controls: ControlReader,
    pub attacks: AttackSender,
    pub has_network: bool,
}

impl Services {
    pub fn new(run: RunContext, account_paths: AccountPaths, target: Rc<dyn Target>) -> Self {
        let (run, has_network) = (Rc::new(run), target.has_network());
        let explainer = Rc::new(Explainer::new(run.clone()));
        let inventory = Rc::new(AccountInventory::new(run.clone(), explainer.clone()));
        let ledger = Rc::new(LedgerWriter::new(run.clone(), inventory.clone()));
        let dispatcher = Rc::new(Dispatcher::new(
            run.clone(),
            target,
            ledger.clone(),
            explainer.clone(),
        ));
        let accounts = AccountManager::new(
            run.clone(),
            account_paths,
            dispatcher.clone(),
            ledger.clone(),
        );
        let guard = ExistingDataGuard::new(
            run.clone(),
            ledger.clone(),
            inventory.clone(),
            explainer.clone(),
        );
        let sender = Rc::new(GuardedSender::new(
            run.clone(),
            accounts,
            dispatcher.clone(),
            ledger.clone(),
            guard,
        ));
        let writer = Rc::new(CanaryWriter::new(
            run.clone(),
            sender.clone(),
            ledger.clone(),
            inventory.clone(),
        ));
        let controls = ControlReader {
            run: run.clone(),
            sender: sender.clone(),
            dispatcher: dispatcher.clone(),
            ledger: ledger.clone(),
            last_controls: Rc::default(),
            is_background: false,
        };
        Self {
            has_network,
            default_canaries: DefaultCanaries::new(writer.clone()),
            attacks: AttackSender::new(controls.clone()),
            run,
            explainer,
            inventory,
            ledger,
            dispatcher,
            sender,
            writer,
            controls,
        }
    }

    /// Sends the requests that may explain the responses that are still unexplained.
    pub async fn explain_responses(&self) {
        let investigator = Investigator {
            run: &self.run,
            sender: &self.sender,
            explainer: &self.explainer,
            default_canaries: &self.default_canaries,
        };
        investigator.explain_responses().await;
    }

    /// A copy whose controls and attacks are sent at background priority.
    pub fn with_background_priority(&self) -> Self {
        let controls = ControlReader {
            is_background: true,
            ..self.controls.clone()
        };
        Self {
            attacks: AttackSender::new(controls.clone()),
            controls,
            ..self.clone()
        }
    }

    /// A copy whose cases share no canary with any other case.
    pub fn with_private_canaries(&self) -> Self {
        Self {
            default_canaries: DefaultCanaries::new(self.writer.clone()),
            ..self.clone()
        }
    }
}
