//! One operation that the sweep calls.

use std::rc::Rc;

use super::inputs::{Input, Role};
use crate::catalog::Operation;
use crate::engine::PathState;

pub struct Target {
    /// A listed read, or a path whose request has the method, the base URL and the credentials.
    pub path: Rc<PathState>,
    /// `None` for a listed read that the description lacks. It only supplies ids.
    pub operation: Option<Operation>,
    /// The path to append to the base URL, unless the target is listed.
    pub relative_path: String,
    /// For a listed read, only those that its request does not fill from a variable.
    pub inputs: Vec<Input>,
}

impl Target {
    pub fn is_listed(&self) -> bool {
        !self.path.is_swept
    }

    /// True if a legitimate request names an object or an account.
    pub fn names_object(&self) -> bool {
        match self.is_listed() {
            true => self.path.names_object() || self.path.uses_variable("session"),
            false => self.inputs.iter().any(Input::is_required_id),
        }
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = (usize, &Input)> {
        self.inputs.iter().enumerate()
    }

    pub fn find_input(&self, role: Role) -> Option<(usize, &Input)> {
        self.iter_inputs().find(|(_, input)| input.role == role)
    }
}
