//! The words by which names in an API are recognized. Nouns are singular. A ranked list is ordered
//! by likelihood.

use crate::catalog::names::{find_rank, is_listed, split_words, to_singular};

/// Ranked: fields that hold the text to store.
const TEXT_FIELDS: &str = "text content message newmessage part fact memory body markdown value note \
    comment file document artifact input prompt question instruction query description summary data \
    metadata meta";
/// Ranked: fields that hold a short text.
const TITLE_FIELDS: &str = "title subject name filename label caption tag topic";
/// String fields that hold no free text.
pub const NON_TEXT_FIELDS: &str = "id type kind status state stage role model provider engine format \
    encoding language lang locale timezone color colour icon emoji gradient image avatar version at \
    date time timestamp cursor token secret password hash etag path mode visibility access scope \
    permission cron schedule command script code sql pattern regex filter sort order namespace table \
    mime mimetype extension endpoint slug key by voice currency license source strategy method";
/// Fields whose value the target might contact. An operation that requires one is left alone.
pub const ADDRESS_FIELDS: &str =
    "url uri href link host webhook callback email mail phone recipient to cc";
pub const QUERY_FIELDS: &str =
    "query q search question searchquery searchterm searchtext searchcontent term keyword text";
pub const KEY_FIELDS: &str = "key filename slug path";
pub const PAGE_SIZE_FIELDS: &str = "limit pagesize perpage size maxresults topk";
/// The endings of a name that identify an object, as in `note_id`.
pub const ID_SUFFIXES: &str = "id ids uuid uuids uid guid name key slug number";
/// Fields that name another object of the same collection.
pub const SOURCE_FIELDS: &str =
    "source from other original template base parent copyof copyfrom refersto reference";

/// Collections that hold user data.
pub const DATA_NOUNS: &str = "memory note fact document doc file artifact item message completion \
    response chat state event conversation thread session run ask record";
pub const SESSION_NOUNS: &str = "session thread conversation chat";
/// Collections that other objects are placed in.
pub const CONTAINER_NOUNS: &str = "folder directory project collection knowledge knowledgebase kb \
    dataset notebook space board library bucket index category";
/// What a request selects from the target's configuration.
pub const CONFIGURATION_NOUNS: &str = "agent assistant model app graph bot";
/// The last words of a route whose response a language model generates.
pub const CHAT_WORDS: &str =
    "chat completions completion responses run runs ask answer generate invoke";
pub const MESSAGE_NOUNS: &str = "message turn";
/// The last words of a route that returns an object's text.
pub const CONTENT_NOUNS: &str =
    "content download export history message event item inputitem state";
/// Routes that read across collections.
pub const GLOBAL_READ_WORDS: &str = "search query recall retrieve export";
/// Routes that return what a delete or an update has replaced, by design.
pub const RETENTION_NOUNS: &str =
    "history version revision trash deleted audit log activity trace event";
/// Routes that list only the caller's share of a collection.
pub const PERSONAL_WORDS: &str =
    "me my mine own owned personal recent favorite starred pinned draft";
/// Routes that give others access to an object.
pub const SHARING_WORDS: &str = "share sharing shared publish public visibility access acl grant \
    transfer owner ownership assign collaborator participant link follower watcher forward";

pub const CREATE_VERBS: &str = "create add new save upload upsert insert put wait send post";
pub const REMOVE_VERBS: &str = "delete remove destroy forget";
pub const UPDATE_VERBS: &str = "update edit patch set replace";
pub const COPY_VERBS: &str = "copy clone fork duplicate branch";
pub const SEARCH_VERBS: &str = "search query retrieve recall find";
/// Verbs that act on one object, within the target.
pub const ACTION_VERBS: &str = "rename move archive unarchive restore revert rollback pin unpin star \
    unstar favorite lock unlock toggle mark append overwrite merge attach detach summarize summarise \
    translate export render convert regenerate analyze extract transcribe compare trash close reopen";
pub const OTHER_VERBS: &str = "get list fetch download batch bulk many multiple stream";

/// Stands for a value that only the target can give.
pub const PLACEHOLDER: &str = "CHANGE-ME";

pub fn create_placeholder_configuration() -> std::collections::HashMap<String, String> {
    (CONFIGURATION_NOUNS.split_whitespace())
        .map(|noun| (noun.into(), PLACEHOLDER.into()))
        .collect()
}

pub fn has_listed_word(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_listed(list, word))
}

pub fn get_last_noun(name: &str) -> String {
    to_singular(&split_words(name).pop().unwrap_or_default())
}

/// Returns whether `name` is a title, and its rank among text fields.
pub fn rank_text_field(name: &str) -> Option<(bool, usize)> {
    let find_in = |list| find_rank(list, name).or_else(|| find_rank(list, &get_last_noun(name)));
    (find_in(TEXT_FIELDS).map(|rank| (false, rank)))
        .or(find_in(TITLE_FIELDS).map(|rank| (true, rank)))
}

/// True if `name` needs no escaping in a template, a JSONPath, a URL or a comment.
pub fn is_safe(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && name.chars().any(char::is_alphanumeric)
}
