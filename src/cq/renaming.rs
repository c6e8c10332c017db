//! A CQ gets another id, and keeps all else.

use super::{Cq, Definition, FormerId, Named, Steering};

#[derive(Clone, Debug)]
pub struct Renaming {
    pub from: FormerId,
    pub to: String,
    pub named: Option<Named>,
    /// The statement with the new id.
    pub sql: String,
}

impl Renaming {
    pub fn apply_to_definition(&self, definition: &mut Definition) {
        (definition.id, definition.sql) = (self.to.clone(), self.sql.clone());
    }

    pub fn apply_to_cq(&self, cq: &mut Cq) {
        self.apply_to_definition(&mut cq.definition);
        (cq.earlier.iter_mut()).for_each(|piece| piece.definition.id.clone_from(&self.to));
    }

    pub fn apply_to_steering(&self, steering: &mut Steering) {
        steering.former_ids.push(self.from.clone());
        steering.named = self.named;
        let earlier = steering.earlier_queries.iter_mut();
        earlier.for_each(|query| query.definition.id.clone_from(&self.to));
    }

    /// For another CQ, which names it.
    pub fn apply_to_after(&self, after: &mut Vec<String>) {
        after.retain(|id| *id != self.from.id && *id != self.to);
        after.push(self.to.clone());
        after.sort();
    }
}
