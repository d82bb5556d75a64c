//! The names of the principals' fields, which determine the valid variables and scopes.

#[derive(Default)]
pub struct PrincipalFields {
    /// `tenant` if the principals have tenants, then the vars, then `actor`.
    pub slots: Vec<String>,
    pub secrets: Vec<String>,
    /// The vars and secrets that only some principals have.
    pub partial: Vec<String>,
    /// The names that `setup` and the top-level login add to `me`.
    pub captures: Vec<String>,
}

impl PrincipalFields {
    pub const EMPTY: &Self = &Self {
        slots: Vec::new(),
        secrets: Vec::new(),
        partial: Vec::new(),
        captures: Vec::new(),
    };

    pub fn add_slots(&mut self, has_tenants: bool, vars: impl Iterator<Item = String>) {
        self.slots.extend(has_tenants.then(|| "tenant".to_owned()));
        self.slots.extend(vars);
        self.slots.push("actor".to_owned());
    }

    pub fn has_tenants(&self) -> bool {
        self.slots.iter().any(|slot| slot == "tenant")
    }
}
