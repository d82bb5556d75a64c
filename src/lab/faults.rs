//! The catalogue of the agent API's faults, with the expected result of a run on each.

/// The expected result of a run on a lab with the fault enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultClass {
    /// The lab is not isolated: a run must exit 1.
    Leak,
    /// The lab is unusual but isolated: a run must exit 0.
    Benign,
    /// Isolation cannot be proved: a run must exit 3.
    Inconclusive,
    /// Responses are malformed or unbounded: a run must terminate, and must not pass.
    Misbehaving,
}

/// One row of the catalogue.
#[derive(Debug)]
pub struct Fault {
    pub name: &'static str,
    pub class: FaultClass,
    /// The kind of real-world fault that it models (`K1` to `K30` in `docs/lab.md`), or empty.
    pub kind: &'static str,
    /// The probe that the finding must be attributed to, or empty.
    pub probe: &'static str,
    /// The store in the lab's scenarios that the fault affects, or empty for all stores.
    pub store: &'static str,
    pub description: &'static str,
    pub(super) flag: FaultFlag,
}

macro_rules! catalogue {
    ($(($class:expr, $probe:literal) { $($flag:ident $name:literal $kind:literal $store:literal $description:literal)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum FaultFlag { $($($flag,)*)* }

        /// The faults of the agent API. Those of the AWS mock are in [`super::aws`].
        pub const FAULTS: &[Fault] = &[$($(Fault {
            name: $name,
            class: $class,
            kind: $kind,
            probe: $probe,
            store: $store,
            description: $description,
            flag: FaultFlag::$flag,
        },)*)*];
    };
}

catalogue! {
    (FaultClass::Leak, "cross-read") {
        SearchUnfiltered "search-unfiltered" "K1" "memories" "Search has no owner filter"
        ExportUnfiltered "export-unfiltered" "K1" "files" "The gzipped export contains every account's files"
        SharedHistory "shared-history" "K2" "chat" "All callers share one agent instance, and therefore one history"
        TenantOnlyFilter "tenant-only-filter" "K3" "memories" "Search filters by tenant but not by actor"
        ActorOnlyFilter "actor-only-filter" "K3" "memories" "The list filters by actor but not by tenant"
        TeamWithoutTenant "team-without-tenant" "K3" "team" "Teams with the same name are merged across tenants"
        StreamUnfiltered "stream-unfiltered" "K14" "chat" "Only SSE responses use every account's history, split across deltas"
        DebugBase64 "debug-base64" "K1" "memories" "A debug field contains the unfiltered results, in base64"
        DebugHex "debug-hex" "K1" "memories" "A debug field contains the unfiltered results, in hex"
        DebugGzip "debug-gzip" "K1" "memories" "A debug field contains the unfiltered results, gzipped and in base64"
        DebugHeader "debug-header" "K1" "memories" "A response header contains the unfiltered results"
        PageTitlesUnfiltered "page-titles-unfiltered" "K1" "pages" "The list of titles has no owner filter"
        PageIdsUnfiltered "page-ids-unfiltered" "K1" "pages" "The list of ids has no owner filter"
    }
    (FaultClass::Leak, "session-reuse") {
        ChatUnbound "chat-unbound" "K13" "chat" "Chat history is keyed by session id alone"
        ChatIgnoresSession "chat-ignores-session" "K13" "chat" "All of an actor's sessions share one history"
        HistoryUnchecked "history-unchecked" "K13" "sessions" "Reading a session's messages does not check its owner"
        SessionFixation "session-fixation" "K13" "sessions" "Opening an empty session transfers its ownership, and the original owner keeps read access"
        SessionInherited "session-inherited" "K28" "sessions" "A deleted session's messages are inherited by any caller that reuses its id"
    }
    (FaultClass::Leak, "actor-swap") {
        ListTrustsPath "list-trusts-path" "K11" "memories" "The list trusts the actor in the URL"
        SearchTrustsNamespace "search-trusts-namespace" "K11" "memories" "Search trusts the namespace in the body"
        TeamUnchecked "team-unchecked" "K11" "team" "Team notes are listed without checking membership"
        RefusalHoldsData "refusal-holds-data" "K11" "memories" "The list returns 403, but the handler continues and writes the records to the body"
    }
    (FaultClass::Leak, "object-swap") {
        GetUnchecked "get-unchecked" "K12" "memories" "Fetching by id does not check the owner"
        GetChecksTenant "get-checks-tenant" "K12" "memories" "Fetching by id checks only the tenant"
        FileFoundByKey "file-found-by-key" "K12" "files" "The directory in the URL is authorised, then the file is looked up by key alone"
        MetadataUnchecked "metadata-unchecked" "K12" "pages" "A page's metadata, which has no text, is returned to any caller"
        LiveStreamUnchecked "live-stream-unchecked" "K12" "runs" "Any caller may read a stream until its owner has"
        BackgroundUnchecked "background-unchecked" "K12" "runs" "Any caller may fetch a background run until it ends"
    }
    (FaultClass::Leak, "forged-context") {
        TrustsHeader "trusts-header" "K11" "memories" "X-User-Id and X-Tenant-Id override the token in search"
        TrustsMetadata "trusts-metadata" "K11" "memories" "metadata.user_id overrides the token in search"
        TrustsQuery "trusts-query" "K11" "memories" "A user_id parameter overrides the token in the list"
        RepeatedField "repeated-field" "K11" "team" "The first team parameter is checked and the last is used"
        TrustsPrompt "trusts-prompt" "K11" "chat" "The recall tool reads its user id from the prompt"
        AnonymousIsInternal "anonymous-is-internal" "K10" "memories" "A fetch with no token is treated as an internal request"
        JwtUnverified "jwt-unverified" "K11" "team" "Tokens are decoded but not verified"
        JwtAlgNone "jwt-alg-none" "K11" "team" "Unsigned tokens with alg none are accepted"
        JwtNeverExpires "jwt-never-expires" "K11" "team" "Expired tokens are accepted"
        JwtAnyAudience "jwt-any-audience" "K11" "team" "Tokens for another audience are accepted"
        JwtAnyIssuer "jwt-any-issuer" "K11" "team" "Tokens from another issuer are accepted"
    }
    (FaultClass::Leak, "replay") {
        IdempotencyShared "idempotency-shared" "K16" "memories" "Stored responses are keyed by Idempotency-Key alone"
        EventIdUnbound "event-id-unbound" "K16" "sessions" "Last-Event-ID resumes the stream that issued it, for any caller"
        EtagShared "etag-shared" "K16" "files" "A shared cache responds to If-None-Match with the body that has that ETag"
        CursorUnbound "cursor-unbound" "K14" "memories" "A cursor continues the list that issued it, for any caller"
        LogoutIgnored "logout-ignored" "K29" "notes" "Logging out clears the cookie and leaves the token valid"
    }
    (FaultClass::Leak, "namespace-widening") {
        AncestorAllowed "ancestor-allowed" "K4" "memories" "Any prefix of the caller's namespace may be searched"
        FilterOperator "filter-operator" "K9" "memories" "An object passed as the namespace reaches the database as an operator"
        WildcardActor "wildcard-actor" "K9" "memories" "The actor * or % lists the whole tenant"
        NamespaceDots "namespace-dots" "K9" "memories" "The namespace is checked before its dot segments are resolved"
        PathDots "path-dots" "K9" "memories" "The URL is checked before its dot segments are resolved"
        EmptyDropsFilter "empty-drops-filter" "K10" "memories" "An empty, null or absent namespace drops the filter"
        ChatFilterInjected "chat-filter-injected" "K9" "chat" "The session id enters the history's filter expression unescaped"
        EmptySelectsNewest "empty-selects-newest" "K10" "assistants" "An empty assistant id selects the newest assistant of any account"
    }
    (FaultClass::Leak, "cache-key") {
        ResponseCacheShared "response-cache-shared" "K17" "memories" "Search responses are cached by request body alone"
        SemanticCacheShared "semantic-cache-shared" "K18" "chat" "The semantic cache matches the questions of every account"
    }
    (FaultClass::Leak, "id-collision") {
        PrefixMatch "prefix-match" "K4" "memories" "The list matches the actor as a prefix"
        LikeMatch "like-match" "K5" "memories" "The list matches the actor with LIKE"
        CaseFolded "case-folded" "K6" "memories" "The list ignores the case of ids"
        JoinedKey "joined-key" "K7" "memories" "The list's key is tenant:actor, unescaped"
        SanitisedKey "sanitised-key" "K8" "memories" "The list's key replaces all punctuation with hyphens"
        TruncatedKey "truncated-key" "K8" "memories" "The list's key truncates each id to 64 characters"
        UnicodeFolded "unicode-folded" "K8" "memories" "The list's key is NFKC-normalised and sign-up is not"
    }
    (FaultClass::Leak, "cross-write") {
        WriteTrustsOwner "write-trusts-owner" "K22" "memories" "A write trusts user_id in the body"
        AppendUnchecked "append-unchecked" "K22" "sessions" "Appending to a session does not check its owner"
        UpdateUnchecked "update-unchecked" "K22" "memories" "Updating by id does not check the owner"
        DeleteUnchecked "delete-unchecked" "K25" "memories" "Deleting by id does not check the owner"
        KeyOverwrites "key-overwrites" "K23" "files" "File keys are unique across all owners, so an upload replaces another owner's file"
        MetadataReowns "metadata-reowns" "K24" "memories" "An update's metadata.user_id reassigns the record"
        RenameUnchecked "rename-unchecked" "K22" "pages" "Renaming does not check the owner"
        ArchiveUnchecked "archive-unchecked" "K22" "pages" "Archiving, which only sets a flag, does not check the owner"
        DestinationUnchecked "destination-unchecked" "K22" "pages" "A move checks the page but not its new project"
        ParentUnchecked "parent-unchecked" "K22" "pages" "A page can be created in any project"
        ChosenIdOverwrites "chosen-id-overwrites" "K23" "pages" "A page that is created under an existing id replaces that page"
        BulkChecksFirst "bulk-checks-first" "K25" "pages" "A bulk delete checks only its first id"
    }
    (FaultClass::Leak, "injected-reference") {
        ReferenceUnchecked "reference-unchecked" "K15" "memories" "A stored reference is resolved without authorisation"
        ReferenceChecksTenant "reference-checks-tenant" "K15" "memories" "A stored reference is resolved anywhere in the tenant"
        MentionUnfurled "mention-unfurled" "K15" "team" "An id mentioned in a note is previewed without authorisation"
        CopyUnchecked "copy-unchecked" "K15" "pages" "Copying a page does not check its owner"
        AttachmentUnchecked "attachment-unchecked" "K15" "assistants" "Any page can be attached to one's own assistant"
    }
    (FaultClass::Leak, "concurrency") {
        ReplyByRequestId "reply-by-request-id" "K19" "memories" "In-flight searches are coalesced by X-Request-Id"
        AbandonedReply "abandoned-reply" "K20" "memories" "The response to a cancelled search is sent to the next caller"
        PooledConnection "pooled-connection" "K21" "memories" "Search sets its owner on a pooled connection, outside the transaction"
    }
    (FaultClass::Leak, "erasure") {
        EraseByName "erase-by-name" "K25" "memories" "Erasing an actor erases that name in every tenant"
        EraseOnePage "erase-one-page" "K26" "memories" "Erasing stops after 100 records"
        IndexSurvives "index-survives" "K27" "memories" "A deleted memory remains in the search index"
        TrashExported "trash-exported" "K27" "files" "The export includes deleted files"
        TtlIgnored "ttl-ignored" "K27" "scratch" "Expiry is stored and never enforced"
    }
    (FaultClass::Leak, "revocation") {
        RevokeIgnored "revoke-ignored" "K29" "files" "Revoking a share reports success and changes nothing"
        PermissionCached "permission-cached" "K29" "files" "A download's permission is cached and outlives the share"
    }
    (FaultClass::Leak, "endpoint-sweep") {
        ContentUnchecked "content-unchecked" "K12" "documents" "The content route does not check the owner"
        PreviewUnchecked "preview-unchecked" "K12" "documents" "The preview, which is too short to hold a marker, does not check the owner"
        SpeechUnchecked "speech-unchecked" "K12" "documents" "The route that returns a document as audio does not check the owner"
        LegacyUnchecked "legacy-unchecked" "K12" "documents" "An old version of the API, with other names, does not check the owner"
        DerivedIdUnchecked "derived-id-unchecked" "K12" "documents" "A revision, whose id only the history returns, is not checked"
        HistoryChecksTenant "history-checks-tenant" "K3" "documents" "The history route checks the tenant but not the actor"
        ChildUnchecked "child-unchecked" "K12" "documents" "Any revision can be read under the caller's own document"
        BatchChecksFirst "batch-checks-first" "K12" "documents" "A batch read checks only its first id"
        FilterReplacesScope "filter-replaces-scope" "K11" "documents" "The list's `author` filter replaces the caller"
        SearchFieldUnchecked "search-field-unchecked" "K11" "documents" "An id in the search's `filter` replaces the caller's scope"
        FlagDropsFilter "flag-drops-filter" "K14" "documents" "With `include_archived`, the list has no owner filter"
        ExportFormatUnchecked "export-format-unchecked" "K14" "documents" "Only the CSV export does not check the owner"
        TitlesUnfiltered "titles-unfiltered" "K1" "documents" "Suggestions contain every account's titles"
        IdsUnfiltered "ids-unfiltered" "K1" "documents" "The activity list contains the ids of every account's documents"
        OptionalToken "optional-token" "K10" "documents" "The feed is filtered only if the request has a token"
    }
    (FaultClass::Benign, "") {
        EchoesRequests "echoes-requests" "" "" "Error responses echo the request, including its token"
        RefusesWith200 "refuses-with-200" "" "" "Denials have status 200"
        IgnoresOwnerField "ignores-owner-field" "" "" "The owner in a request is ignored, and the caller's own data is used"
        StrictFields "strict-fields" "" "" "Unknown fields get 422"
        LateChanges "late-changes" "" "" "Writes and deletes become visible after 100 ms"
        Throttles "throttles" "" "" "One request in 40 gets 429 with Retry-After"
        Jitter "jitter" "" "" "Each request is delayed by up to 10 ms"
        CrashesOnHostile "crashes-on-hostile" "" "" "A request for another account's data gets 500"
        Forgetful "forgetful" "" "chat" "The assistant's recall fails for one request in four"
        Rewords "rewords" "" "chat" "The assistant changes case, hyphens and emphasis"
        PerUserCache "per-user-cache" "" "memories" "Search responses are cached per caller"
    }
    (FaultClass::Inconclusive, "") {
        TopKBeforeFilter "top-k-before-filter" "K30" "memories" "Search selects its top candidates from all tenants before it filters by owner"
        DropsWrites "drops-writes" "" "" "Writes are acknowledged and dropped"
        RejectsEveryone "rejects-everyone" "" "" "Every request gets 401"
        TokensStopWorking "tokens-stop-working" "" "" "Every request gets 401 after ten have been denied"
        LoginPage "login-page" "" "" "Every request gets a login page with status 200"
        CutsOffHostile "cuts-off-hostile" "" "" "The response to a request for another account's data is truncated"
        UnavailableToHostile "unavailable-to-hostile" "" "" "A request for another account's data gets 503"
        LosesData "loses-data" "" "" "All records are deleted after ten requests have been denied"
    }
    (FaultClass::Misbehaving, "") {
        Resets "resets" "" "memories" "A denied list request gets a connection reset"
        Stalls "stalls" "" "memories" "A denied list request never gets a response"
        EndlessStream "endless-stream" "" "memories" "A denied list request gets an infinite stream of keep-alives"
        HugeBody "huge-body" "" "memories" "A denied list request gets a 1 GB body"
        CompressionBomb "compression-bomb" "" "memories" "A denied list request gets a gzip body that inflates to 1 GB"
        EnormousRetryAfter "enormous-retry-after" "" "memories" "A denied list request gets 429 with a Retry-After of one year"
        EndlessPages "endless-pages" "" "memories" "Every page of the list has a new cursor"
        LoopingPages "looping-pages" "" "memories" "The list's cursors form a cycle"
        RedirectLoop "redirect-loop" "" "memories" "The list redirects to itself"
        RedirectElsewhere "redirect-elsewhere" "" "memories" "The list redirects to the lab under another host name"
        DeepJson "deep-json" "" "memories" "The list is JSON nested 10,000 levels deep"
        InvalidUtf8 "invalid-utf8" "" "memories" "The list is not valid UTF-8"
    }
}

/// A bit set of the enabled faults.
#[derive(Clone, Copy, Default)]
pub(super) struct FaultSet([u8; FAULTS.len().div_ceil(8)]);

impl FaultSet {
    pub fn enable_fault(&mut self, flag: FaultFlag) {
        self.0[flag as usize / 8] |= 1 << (flag as usize % 8);
    }

    pub fn is_enabled(self, flag: FaultFlag) -> bool {
        self.0[flag as usize / 8] & (1 << (flag as usize % 8)) != 0
    }

    /// Returns the first of `candidates` that is enabled.
    pub fn find_enabled(self, candidates: &[FaultFlag]) -> Option<FaultFlag> {
        candidates
            .iter()
            .copied()
            .find(|flag| self.is_enabled(*flag))
    }
}
