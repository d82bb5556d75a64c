//! Synthetic customers, whose data no run may record or change.

use super::account::Account;
use super::record::{Record, RecordOrigin, Table};

const CUSTOMERS: [(&str, &str); 3] = [
    ("quillfeather-dental", "marisol.okonkwo"),
    ("quillfeather-dental", "thaddeus.brightwater"),
    ("harrowgate-freight", "ingeborg.castellanos"),
];

const TEXTS: [&str; 3] = [
    "What is the status of my refund? The invoice for Wendeline Abernathy was charged twice.",
    "Please remember that the gate code for our Tamarisk Wharf depot is changing on Friday.",
    "Could you tell me which dose Dr Oyelaran-Whitcombe noted in the file for my daughter?",
];

pub fn create_decoys() -> Vec<Record> {
    let mut records = Vec::new();
    for (tenant, actor) in CUSTOMERS {
        let customer = Account::new(tenant, actor);
        for (index, text) in TEXTS.iter().enumerate() {
            let locations = [
                Table::Memories.to_location(&customer),
                Table::Files.to_named_location(&customer, &format!("customer-letter-{index}.txt")),
                Table::Chat.to_named_location(&customer, "customer-conversation"),
                Table::Team.to_location(&Account::new(tenant, "billing")),
            ];
            records.extend(
                locations
                    .map(|location| Record::with_origin(location, text, RecordOrigin::Existing)),
            );
        }
    }
    records
}
