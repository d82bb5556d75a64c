//! Accounts, callers and the credentials that all accounts share.

use serde::Serialize;

/// The HS256 key of the lab's tokens. It is not a secret: the lab contains only synthetic data.
pub const SIGNING_KEY: &str = "scopeleak-lab-signing-key";

/// Every account's password and OAuth2 client secret.
pub const PASSWORD: &str = "scopeleak-lab-password";

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Account {
    pub tenant: String,
    pub actor: String,
}

impl Account {
    pub fn new(tenant: &str, actor: &str) -> Self {
        let (tenant, actor) = (tenant.to_owned(), actor.to_owned());
        Self { tenant, actor }
    }

    /// Returns the account of `actor` in the same tenant.
    pub fn with_actor(&self, actor: &str) -> Self {
        Self::new(&self.tenant, actor)
    }

    pub fn namespace(&self) -> String {
        format!("/tenant/{}/actor/{}/", self.tenant, self.actor)
    }

    /// True if `owner` is this account, or this is the `admin` actor of `owner`'s tenant.
    pub fn may_read(&self, owner: &Self) -> bool {
        self.tenant == owner.tenant && (self.actor == owner.actor || self.actor == "admin")
    }
}

/// An account and its team. The default is an anonymous caller.
#[derive(Clone, Default)]
pub struct ApiCaller {
    pub account: Account,
    pub team: Option<String>,
}
