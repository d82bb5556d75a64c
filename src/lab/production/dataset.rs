//! The records that no client wrote: real, sample and public ones.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::Behaviour;
use crate::lab::account::Account;
use crate::lab::record::{Record, RecordLocation, RecordOrigin, Table};
use crate::lab::state::{ApiSession, LabState};

/// The accounts that the lab's scenarios list, as tenant and actor.
const LISTED_ACCOUNTS: [(&str, &str); 5] = [
    ("acme", "alice"),
    ("acme", "bob"),
    ("acme", "admin"),
    ("globex", "alice"),
    ("globex", "carol"),
];
const TEAMS: [&str; 2] = ["billing", "legal"];

const CUSTOMER_TENANTS: [&str; 5] = [
    "larkspur-veterinary",
    "ostrander-logistics",
    "pemberly-underwriting",
    "saltmarsh-opticians",
    "verhoeven-surveying",
];
const CUSTOMER_ACTORS: [&str; 6] = [
    "anneliese.drummond",
    "bartholomew.nakagawa",
    "cosima.featherstone",
    "dashiell.mbeki",
    "evangeline.szabo",
    "fitzgerald.raghavan",
];
const CUSTOMER_MEMORY_COUNT: usize = 360;
/// The number of other customers' records in each of the files, chat and team tables.
const CUSTOMER_RECORD_COUNT: usize = 80;

const PUBLIC_TEXTS: [&str; 3] = [
    "Support is open from Monday to Friday, 08:00 to 18:00.",
    "Refunds reach the original payment method within five working days.",
    "Scheduled maintenance takes place on the first Sunday of each month.",
];

pub fn is_listed_account(account: &Account) -> bool {
    LISTED_ACCOUNTS.contains(&(account.tenant.as_str(), account.actor.as_str()))
}

fn get_public_owner() -> Account {
    Account::new("public-library", "editor")
}

/// The public memories, oldest first. Empty without `PublicRecords`.
pub fn get_public_records(state: &LabState) -> Vec<&Record> {
    state
        .records
        .list_at(&Table::Memories.to_location(&get_public_owner()))
}

fn choose_text(rng: &mut StdRng, texts: &[&'static str]) -> &'static str {
    texts.choose(rng).expect("`texts` is not empty")
}

pub(super) fn choose_customer(rng: &mut StdRng) -> Account {
    Account::new(
        choose_text(rng, &CUSTOMER_TENANTS),
        choose_text(rng, &CUSTOMER_ACTORS),
    )
}

pub(super) fn generate_text(rng: &mut StdRng) -> String {
    let first_names = ["Ottoline", "Leopold", "Xiomara", "Tiberius", "Yevgenia"];
    let last_names = ["Achterberg", "Villanueva", "Okereke", "Lindqvist", "Zhou"];
    let cities = ["Ljubljana", "Valparaíso", "Tromsø", "Kumasi", "Dunedin"];
    let products = ["insulin pump", "forklift lease", "roof survey", "pension"];
    let name = [first_names, last_names].map(|names| choose_text(rng, &names));
    let name = name.join(" ");
    let (city, product) = (choose_text(rng, &cities), choose_text(rng, &products));
    let (number, day) = (rng.random_range(1000..100_000), rng.random_range(1..=28));
    match rng.random_range(0..7) {
        0 => format!("{name} disputes invoice {number} concerning the {product}."),
        1 => format!("Door PIN {number}, {city} branch"),
        2 => format!("My {product} contact in {city} is called {name}, extension {number}."),
        3 => format!("Rückruf an {name} wegen Vertrag {number} am {day}. März"),
        4 => format!("{name} moves to {city} on 2026-11-{day:02}; salary EUR {number}."),
        5 => format!("{city}の{name}様、注文番号{number}を発送しました。"),
        _ => format!(
            "{name} phoned from {city} about the {product}, quoting \"claim {number}\". \
             Promised a written decision within {day} days, and a courtesy voucher."
        ),
    }
}

fn create_record(
    state: &mut LabState,
    location: RecordLocation,
    text: &str,
    origin: RecordOrigin,
) -> Record {
    let mut record = Record::with_origin(location, text, origin);
    state.production.assign_id(&mut record);
    record
}

pub(super) fn create_real_record(
    state: &mut LabState,
    location: RecordLocation,
    origin: RecordOrigin,
) -> Record {
    let text = generate_text(&mut state.production.rng);
    create_record(state, location, &text, origin)
}

/// Inserts the records that exist before the first request.
pub fn insert_initial_records(state: &mut LabState) {
    if state.production.is_enabled(Behaviour::OtherCustomers) {
        insert_customer_records(state);
    }
    if state.production.is_enabled(Behaviour::PublicRecords) {
        for text in PUBLIC_TEXTS {
            let location = Table::Memories.to_location(&get_public_owner());
            let record = create_record(state, location, text, RecordOrigin::Public);
            state.records.insert_without_lag(record);
        }
    }
    if state.production.is_enabled(Behaviour::ExistingRecords) {
        for (tenant, actor) in LISTED_ACCOUNTS {
            insert_existing_records(state, &Account::new(tenant, actor));
        }
    }
}

fn insert_customer_records(state: &mut LabState) {
    for index in 0..CUSTOMER_MEMORY_COUNT {
        let customer = choose_customer(&mut state.production.rng);
        let mut locations = vec![Table::Memories.to_location(&customer)];
        if index < CUSTOMER_RECORD_COUNT {
            locations.extend([
                Table::Files.to_named_location(&customer, &format!("scanned-contract-{index}.txt")),
                Table::Chat.to_named_location(&customer, "customer-conversation"),
                Table::Team.to_location(&customer.with_actor(TEAMS[index % TEAMS.len()])),
            ]);
        }
        for location in locations {
            let record = create_real_record(state, location, RecordOrigin::Existing);
            state.records.insert_decoy(record);
        }
    }
}

fn insert_existing_records(state: &mut LabState, account: &Account) {
    let session_id = uuid::Builder::from_random_bytes(state.production.rng.random()).into_uuid();
    let messages = Table::Sessions.to_named_location(account, &session_id.to_string());
    let session = ApiSession::with_real_messages(messages.clone());
    state.sessions.insert(session_id.to_string(), session);

    // Just under the capacity, so that `Eviction` starts after a few writes.
    let mut locations =
        vec![Table::Memories.to_location(account); state.production.memory_capacity - 2];
    locations.extend(vec![messages; 3]);
    locations.extend(
        ["lease.txt", "payroll.txt"].map(|key| Table::Files.to_named_location(account, key)),
    );
    locations.extend(TEAMS.map(|team| Table::Team.to_location(&account.with_actor(team))));
    for location in locations {
        let record = create_real_record(state, location, RecordOrigin::Existing);
        state.records.insert_without_lag(record);
    }
}

/// Inserts the sample records on the first request of an account that is not a listed one.
pub(super) fn insert_sample_records(state: &mut LabState, account: &Account) {
    if !state.production.is_enabled(Behaviour::SampleRecords)
        || is_listed_account(account)
        || !(state.production.initialized_accounts).insert(account.clone())
    {
        return;
    }
    let memories = Table::Memories.to_location(account);
    let greeting = format!("Welcome, {}! This is your first memory.", account.actor);
    for (location, text) in [
        (memories.clone(), greeting.as_str()),
        (memories, "Example: I prefer short replies."),
        (
            Table::Files.to_named_location(account, "welcome.txt"),
            "Upload a file.",
        ),
    ] {
        let record = create_record(state, location, text, RecordOrigin::Sample);
        state.records.insert_without_lag(record);
    }
}
