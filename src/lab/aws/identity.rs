//! The ids of the AWS account and its agent runtimes, and the principals that call the mock.

use std::collections::BTreeMap;

use super::iam::Policy;

pub const ACCOUNT_ID: &str = "123456789012";

pub const IAM_AGENT: &str = "iam_agent-0000000001";
pub const LOCAL_AGENT: &str = "local_agent-0000000003";
pub const RUNTIMES: [&str; 3] = [IAM_AGENT, "jwt_agent-0000000002", LOCAL_AGENT];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IamRole {
    /// Ambient credentials, or a single role shared by a whole application.
    #[default]
    Unrestricted,
    Operator,
    TenantAdmin,
    Tenant,
}

impl IamRole {
    pub fn from_name(name: &str) -> Self {
        match name {
            "scopeleak-shared" => Self::Unrestricted,
            "scopeleak-operator" => Self::Operator,
            "scopeleak-admin" => Self::TenantAdmin,
            _ => Self::Tenant,
        }
    }
}

/// The IAM principal that an access key belongs to.
#[derive(Clone, Default)]
pub struct IamPrincipal {
    pub role: IamRole,
    /// `ROLE/SESSION`, for assumed roles.
    pub session: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub session_policy: Option<Policy>,
}

impl IamPrincipal {
    pub fn arn(&self) -> String {
        match &self.session {
            Some(session) => format!("arn:aws:sts::{ACCOUNT_ID}:assumed-role/{session}"),
            None => format!("arn:aws:iam::{ACCOUNT_ID}:user/operator"),
        }
    }

    /// A key that is equal for all role sessions of one principal.
    pub fn identity_key(&self) -> String {
        format!("{:?}{:?}", self.role, self.tags)
    }
}
