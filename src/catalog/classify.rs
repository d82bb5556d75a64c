//! Classifies an operation by its method, its path and the words that describe it. In doubt, the
//! class is the more restrictive one.

use super::names::{infer_identity, is_id_name, is_listed, split_words, to_singular};
use super::operation::{Hazard, Operation, OperationClass, ParameterLocation};
use super::route::{iter_segments, split_parameter};
use super::schema::SchemaKind;

const READ_VERBS: &str = "get list search query retrieve fetch find lookup read count recall mget \
    batchget filter preview show view describe download return";
/// The last words of a POST route that reads, besides `READ_VERBS`.
const READ_NOUNS: &str = "history similar info";
const CHANGE_VERBS: &str = "create add new save update set put patch edit upsert insert upload \
    import copy clone fork duplicate move rename merge attach detach toggle mark archive unarchive \
    restore pin unpin share unshare publish unpublish accept approve reject join leave start stop \
    cancel pause resume retry enable disable activate generate regenerate apply init submit consume ack";
const REMOVE_VERBS: &str = "delete remove destroy erase forget";
/// Verbs that are hazardous with any method.
const HAZARDOUS_VERBS: [(Hazard, &str); 9] = [
    (Hazard::LogsOut, "logout signout logoff"),
    (
        Hazard::SendsMessage,
        "resend invite notify broadcast unsubscribe remind sendmail",
    ),
    (
        Hazard::Charges,
        "charge pay purchase buy checkout refund topup upgrade downgrade subscribe",
    ),
    (
        Hazard::ChangesCredentials,
        "rotate revoke login signin authorize callback impersonate verify confirm",
    ),
    (
        Hazard::ChangesAccount,
        "signup deactivate suspend ban offboard",
    ),
    (
        Hazard::RemovesManyRecords,
        "purge wipe clear flush reset truncate prune drop cleanup optimize",
    ),
    (
        Hazard::ChangesSystem,
        "shutdown restart reboot reload reindex rebuild migrate install uninstall vacuum sync refresh",
    ),
    (
        Hazard::RunsJob,
        "execute exec trigger deploy train finetune",
    ),
    (Hazard::ContactsOtherHost, "proxy passthrough crawl scrape"),
];
/// Words and pairs of words by which a summary or a description admits a hazard, with any method.
const HAZARDOUS_PHRASES: [(Hazard, &str); 6] = [
    (Hazard::LogsOut, "logsout signsout logsthe signsthe"),
    (
        Hazard::SendsMessage,
        "emailsthe emailsa emailsan emailsevery emailed mailsthe mailsa notifies",
    ),
    (
        Hazard::Charges,
        "chargesthe chargesa chargesyour ischarged becharged billsthe",
    ),
    (Hazard::ChangesCredentials, "rotates revokes invalidates"),
    (
        Hazard::RemovesManyRecords,
        "deletesall removesall deletesevery removesevery erasesall wipes purges",
    ),
    (Hazard::RegistersWebhook, "registersa"),
];
/// Singular nouns that are hazardous to change, anywhere in a path.
const HAZARDOUS_AREAS: [(Hazard, &str); 6] = [
    (
        Hazard::SendsMessage,
        "email mail sms invitation notification reminder newsletter slack whatsapp",
    ),
    (
        Hazard::Charges,
        "billing payment invoice subscription credit payout order budget stripe",
    ),
    (
        Hazard::ChangesCredentials,
        "auth oauth oauth2 sso password token apikey credential secret mfa 2fa",
    ),
    (Hazard::RegistersWebhook, "webhook hook"),
    (
        Hazard::ChangesSystem,
        "admin system config configuration setting maintenance backup migration cache license plugin scim",
    ),
    (
        Hazard::RunsJob,
        "cron schedule job deployment trigger automation",
    ),
];
/// Singular nouns that are hazardous to change, but that may contain ordinary collections.
const HAZARDOUS_RESOURCES: [(Hazard, &str); 3] = [
    (
        Hazard::ChangesAccount,
        "user account me profile tenant org organization organisation workspace team member membership role permission customer group",
    ),
    (Hazard::ChangesCredentials, "key"),
    (
        Hazard::ContactsOtherHost,
        "url web server connection connector integration provider",
    ),
];

/// Returns the words of `text`, and each pair of adjacent words joined, as in `sign-out`.
fn list_terms(text: &str) -> Vec<String> {
    let words = split_words(text);
    let pairs = Vec::from_iter(words.windows(2).map(<[String]>::concat));
    [words, pairs].concat()
}

fn has_term(terms: &[String], list: &str) -> bool {
    terms.iter().any(|term| is_listed(list, term))
}

fn find_hazard(table: &[(Hazard, &str)], terms: &[String]) -> Option<Hazard> {
    (table.iter().find(|(_, list)| has_term(terms, list))).map(|(hazard, _)| *hazard)
}

/// The words of an operation.
struct Terms {
    /// Those of each literal path segment.
    segments: Vec<Vec<String>>,
    /// Those of the last segment, if it is literal.
    action: Vec<String>,
    /// The first word of the summary, of the operation id and of the description.
    verbs: Vec<String>,
    /// Those of the summary and the description.
    prose: Vec<String>,
}

impl Terms {
    fn new(operation: &Operation) -> Self {
        let list_literal_terms =
            |segment| list_terms(split_parameter(segment).map_or(segment, |(_, _, suffix)| suffix));
        let mut segments = Vec::from_iter(iter_segments(&operation.path).map(list_literal_terms));
        let action = segments.last().cloned().unwrap_or_default();
        segments.retain(|terms| !terms.is_empty());
        let sentence = operation
            .description
            .split(['.', '\n'])
            .next()
            .unwrap_or_default();
        // Generated operation ids start with the method, which says nothing about the effect.
        let operation_id =
            (operation.summary.is_empty()).then_some(operation.operation_id.as_str());
        let verbs = [
            &operation.summary,
            operation_id.unwrap_or_default(),
            sentence,
        ]
        .into_iter()
        .flat_map(|text| {
            let words = split_words(text);
            let first = words.first().cloned().unwrap_or_default();
            [
                to_singular(&first),
                words.iter().take(2).map(|word| to_singular(word)).collect(),
            ]
        });
        Self {
            segments,
            action,
            verbs: verbs.collect(),
            prose: [
                list_terms(&operation.summary),
                list_terms(&operation.description),
            ]
            .concat(),
        }
    }
}

pub fn classify_operation(operation: &Operation) -> OperationClass {
    let terms = Terms::new(operation);
    let path_terms = terms.segments.concat();
    let is_get = operation.method == "GET";
    // `GET /sync/status` reads, so for a GET only the last literal segment counts.
    let verb_terms = match is_get {
        true => terms.segments.last().unwrap_or(&path_terms),
        false => &path_terms,
    };
    // A chat's description often says that it executes an agent.
    let is_chat = has_term(
        &path_terms,
        "agent agents assistant assistants chat chats threads",
    ) && operation
        .iter_fields()
        .any(|(name, ..)| is_listed("message messages input", name));
    let hazard = find_hazard(&HAZARDOUS_VERBS, verb_terms)
        .or(find_hazard(&HAZARDOUS_VERBS, &terms.verbs)
            .filter(|hazard| *hazard != Hazard::RunsJob || !is_chat))
        .or(find_hazard(
            &HAZARDOUS_VERBS[..1],
            &[path_terms.clone(), list_terms(&operation.summary)].concat(),
        ))
        .or(find_hazard(&HAZARDOUS_PHRASES, &terms.prose))
        .or(find_field_hazard(operation))
        .or(sends_message(&terms, is_get).then_some(Hazard::SendsMessage));
    if let Some(hazard) = hazard {
        return OperationClass::Hazardous(hazard);
    }
    let is_removal = operation.method == "DELETE"
        || has_term(verb_terms, REMOVE_VERBS)
        || has_term(&terms.verbs, REMOVE_VERBS);
    if !is_removal && is_read_only(operation, &terms) {
        return OperationClass::ReadOnly;
    }
    let to_nouns = |terms: &[String]| Vec::from_iter(terms.iter().map(|term| to_singular(term)));
    let is_verb = |terms: &&Vec<String>| {
        terms
            .iter()
            .all(|term| is_listed(CHANGE_VERBS, term) || is_listed(REMOVE_VERBS, term))
    };
    let resource = terms.segments.iter().rfind(|terms| !is_verb(terms));
    // In `user_memories`, the resource is the last word.
    let resource = resource
        .map(|terms| to_nouns(&terms[terms.len() / 2..][..1]))
        .unwrap_or_default();
    let affects_many =
        has_term(&path_terms, "all everything") || is_removal && !addresses_objects(operation);
    (find_hazard(&HAZARDOUS_AREAS, &to_nouns(&path_terms)))
        .or(find_hazard(&HAZARDOUS_RESOURCES, &resource))
        .or(has_term(&list_terms(&operation.summary), "webhook")
            .then_some(Hazard::RegistersWebhook))
        .or(affects_many.then_some(Hazard::RemovesManyRecords))
        .map_or(OperationClass::Change, OperationClass::Hazardous)
}

fn find_field_hazard(operation: &Operation) -> Option<Hazard> {
    let mut required_fields = operation
        .iter_fields()
        .filter(|(.., is_required)| *is_required);
    required_fields.find_map(|(name, ..)| match split_words(name).pop()?.as_str() {
        "password" | "secret" => Some(Hazard::ChangesCredentials),
        "url" | "urls" => Some(Hazard::ContactsOtherHost),
        "recipient" | "recipients" => Some(Hazard::SendsMessage),
        _ => None,
    })
}

/// Sending a chat message is an ordinary change, so `send` alone is a hazard only in a GET.
fn sends_message(terms: &Terms, is_get: bool) -> bool {
    let has_verb = has_term(&terms.action, "send") || has_term(&terms.verbs, "send");
    let names_mail = has_term(
        &terms.prose,
        "email emails emailed mail mails sms notification invitation",
    );
    (has_term(&terms.verbs, "email mail") || is_get && has_term(&terms.action, "email mail sms"))
        && !has_term(&terms.verbs, READ_VERBS)
        || has_verb
            && (is_get
                || !has_term(
                    &[&terms.prose[..], &terms.segments.concat()].concat(),
                    "message messages chat",
                ))
        || names_mail
            && has_term(&terms.prose, "send sends sent")
            && !(is_get && has_term(&terms.verbs, "list"))
}

fn is_read_only(operation: &Operation, terms: &Terms) -> bool {
    let has_read_verb = has_term(&terms.verbs, READ_VERBS);
    let has_change_verb =
        has_term(&terms.verbs, CHANGE_VERBS) || has_term(&terms.prose, "orcreate");
    let has_change_action = has_term(&terms.action, CHANGE_VERBS);
    match operation.method.as_str() {
        "GET" => !has_change_verb && (has_read_verb || !has_change_action),
        "POST" => {
            let has_read_action =
                has_term(&terms.action, READ_VERBS) || has_term(&terms.action, READ_NOUNS);
            // `POST /messages/{id}/read` marks a message as read, and `/views` creates a view.
            let is_ambiguous = has_term(&terms.action, "read view filter history list info");
            let has_paging = operation
                .iter_fields()
                .any(|(name, ..)| is_listed("limit page offset cursor ids", name));
            !has_change_verb
                && !has_change_action
                && (has_read_verb || has_read_action && (!is_ambiguous || has_paging))
        }
        _ => false,
    }
}

/// True if the operation names the objects that it applies to, and not just their owner.
fn addresses_objects(operation: &Operation) -> bool {
    let has_id_array =
        (operation.body.as_ref()).is_some_and(|body| body.schema.kind == SchemaKind::Array);
    has_id_array
        || (operation.iter_parameters(ParameterLocation::Path))
            .any(|parameter| infer_identity(&parameter.name).is_none())
        || operation.iter_fields().any(|(name, schema, is_required)| {
            (is_id_name(name) || is_listed("key keys", name))
                && infer_identity(name).is_none()
                && (is_required || schema.kind == SchemaKind::Array)
        })
}
