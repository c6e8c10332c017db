//! Which of IoTDB's two data models a query is for.

use super::Definition;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Model {
    #[default]
    Tree,
    Table,
}

impl Model {
    /// A query of the tree model begins with SELECT.
    pub fn of(query_body: &str) -> Self {
        match query_body.get(.."INSERT".len()) {
            Some(word) if word.eq_ignore_ascii_case("INSERT") => Self::Table,
            _ => Self::Tree,
        }
    }
}

impl Definition {
    pub fn model(&self) -> Model {
        Model::of(&self.query_body)
    }
}
