//! The conversation history of agent sessions.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::faults::AwsFaultSet;
use super::wire::AwsError;

/// The prompts and recalled texts of each user in each session. Like session storage, they persist after
/// StopRuntimeSession.
#[derive(Default)]
pub struct Transcripts(HashMap<String, IndexMap<String, IndexSet<String>>>);

impl Transcripts {
    /// Appends the texts of `turn`, and returns the earlier texts of `session` that `user` may read.
    pub fn append_turn<'a>(
        &mut self,
        faults: &AwsFaultSet,
        session: String,
        user: &str,
        turn: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<String>, AwsError> {
        let prompts_by_user = self.0.entry(session).or_default();
        if faults.is_enabled("aws-runtime-refuses-foreign-session")
            && prompts_by_user.keys().any(|author| author != user)
        {
            return Err(AwsError::denied("This session belongs to another user"));
        }
        let is_unbound = faults.has_any(&[
            "aws-runtime-session-unbound",
            "aws-websocket-session-unbound",
        ]);
        let readable = prompts_by_user
            .iter()
            .filter(|(author, _)| is_unbound || *author == user);
        let earlier_prompts = readable.flat_map(|(_, prompts)| prompts).cloned().collect();
        prompts_by_user
            .entry(user.into())
            .or_default()
            .extend(turn.into_iter().map(String::from));
        Ok(earlier_prompts)
    }
}
