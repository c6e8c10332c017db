//! What it takes to make the running CQs equal to those in some files, and in which order.

use std::collections::BTreeMap;
use std::fmt::Display;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::{ApplyError, Running};
use crate::cq::{Footprint, find_cycle};
use crate::sql::{self, Options, Placed, Statement, quote_id};

/// A statement in a file.
pub struct Wanted {
    file: String,
    pub(super) placed: Placed,
    /// Its own, and the zone of the command if it names none.
    pub(super) options: Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    /// With what differs.
    Replace(Vec<String>),
    Keep,
    Drop,
}

pub struct Step<'a> {
    pub id: String,
    pub action: Action,
    pub(super) wanted: Option<&'a Wanted>,
}

impl Wanted {
    pub fn new(file: &str, placed: Placed, zone: Option<&str>) -> Self {
        let mut options = placed.statement.options().clone();
        options.zone = options.zone.or(zone.map(str::to_owned));
        Self {
            file: file.to_owned(),
            placed,
            options,
        }
    }

    fn id(&self) -> &str {
        self.placed.statement.id()
    }

    fn after(&self) -> &[String] {
        self.options.after.as_deref().unwrap_or_default()
    }

    pub(super) fn error(&self, problem: impl Display) -> ApplyError {
        let problem = format!("CQ {}: {problem}", quote_id(self.id()));
        ApplyError::File(format!("{}: {}", self.file, self.placed.error(problem)))
    }

    fn action(&self, running: &Running) -> Action {
        let statement = &self.placed.statement;
        let mut differences = match Statement::read_stock(&running.definition) {
            Ok(old) => statement.differences(&self.options, &old),
            Err(_) => vec!["its statement can't be read".to_owned()],
        };
        if differences.is_empty() && statement.is_calendar() && !running.is_calendar {
            differences.push("months: 30 days -> the calendar's".to_owned());
        }
        match differences.is_empty() {
            true => Action::Keep,
            false => Action::Replace(differences),
        }
    }
}

/// All that can be found without a cluster.
pub fn check_files(all: &[Wanted]) -> Result<(), ApplyError> {
    let mut by_id = BTreeMap::new();
    for wanted in all {
        let statement = &wanted.placed.statement;
        if let Err(error) = statement.check_id().and_then(|()| statement.check_body()) {
            let error = wanted.placed.locate(error);
            return Err(ApplyError::File(format!("{}: {error}", wanted.file)));
        }
        if statement.is_calendar() && wanted.options.zone.is_none() {
            return Err(wanted.error(
                "its months or days need a time zone: add WITH (zone = 'Europe/Berlin') or the \
                 like, or give --zone",
            ));
        }
        if let Some(first) = by_id.insert(wanted.id(), wanted) {
            return Err(wanted.error(format_args!("{} has this id too", first.file)));
        }
    }
    let after = |id: &str| by_id.get(id).map_or(&[][..], |wanted| wanted.after());
    for wanted in all {
        if let Some(cycle) = find_cycle(wanted.id(), after) {
            let cycle = cycle.join(" after ");
            return Err(wanted.error(format_args!("nothing runs in the cycle {cycle}")));
        }
    }
    Ok(())
}

/// A CQ comes after those that it depends on, and is dropped before them.
pub fn plan<'a>(
    all: &'a [Wanted],
    running: &[Running],
    prunes: bool,
) -> Result<Vec<Step<'a>>, ApplyError> {
    let mut others = BTreeMap::from_iter(running.iter().map(|cq| (cq.id.as_str(), cq)));
    let mut steps = Vec::from_iter(all.iter().map(|wanted| Step {
        id: wanted.id().to_owned(),
        action: (others.remove(wanted.id())).map_or(Action::Create, |old| wanted.action(old)),
        wanted: Some(wanted),
    }));
    let places = BTreeMap::from_iter(all.iter().enumerate().map(|(n, one)| (one.id(), n)));
    for wanted in all {
        let stays = |id: &str| !prunes && others.get(id).is_some_and(|cq| !cq.is_stock);
        for id in wanted.after() {
            let Some(&place) = places.get(&**id) else {
                match stays(id) {
                    true => continue,
                    false => return Err(wanted.error(format_args!("no file has its CQ {id}"))),
                }
            };
            let is_stock = |cq: &Running| cq.id == *id && cq.is_stock;
            if steps[place].action == Action::Keep && running.iter().any(is_stock) {
                let line = "run by: the ConfigNode -> cq-shim, so that others can wait for it";
                steps[place].action = Action::Replace(vec![line.to_owned()]);
            }
        }
    }
    let (kept, changed): (Vec<_>, Vec<_>) = steps
        .into_iter()
        .partition(|step| step.action == Action::Keep);
    let needs = |step: &Step<'a>| {
        let wanted = step.wanted?;
        Some((
            sql::footprint(wanted.placed.statement.query_body()),
            wanted.after().to_vec(),
        ))
    };
    let dropped = others.values().filter(|_| prunes).map(|cq| {
        let statement = Statement::read_stock(&cq.definition).ok();
        let needs = statement.map(|one| (sql::footprint(one.query_body()), Vec::new()));
        let (id, action, wanted) = (cq.id.clone(), Action::Drop, None);
        (needs.unwrap_or_default(), Step { id, action, wanted })
    });
    let changed = changed
        .into_iter()
        .map(|step| (needs(&step).unwrap_or_default(), step));
    let (changed, dropped) = (in_order(changed.collect()), in_order(dropped.collect()));
    Ok(kept
        .into_iter()
        .chain(changed)
        .chain(dropped.into_iter().rev())
        .collect())
}

/// With each step come the series of its CQ, and the CQs that it names.
fn in_order(steps: Vec<((Footprint, Vec<String>), Step<'_>)>) -> Vec<Step<'_>> {
    let (mut all, mut named) = (DiGraphMap::<_, ()>::new(), DiGraphMap::<_, ()>::new());
    for (reader, ((footprint, after), _)) in steps.iter().enumerate() {
        all.add_node(reader);
        named.add_node(reader);
        for (writer, ((other, _), step)) in steps.iter().enumerate() {
            let mut pairs = (footprint.sources.iter())
                .flat_map(|source| other.targets.iter().map(move |target| (source, target)));
            if after.contains(&step.id) {
                named.add_edge(reader, writer, ());
                all.add_edge(reader, writer, ());
            } else if pairs.any(|(source, target)| source.overlaps(target)) {
                all.add_edge(reader, writer, ());
            }
        }
    }
    // Among CQs that read each other, a name must still exist before it is used.
    let ranks = BTreeMap::from_iter(kosaraju_scc(&named).into_iter().flatten().zip(0..));
    let mut steps = Vec::from_iter(steps.into_iter().map(|(_, step)| Some(step)));
    let circles = kosaraju_scc(&all).into_iter().flat_map(|mut circle| {
        circle.sort_by_key(|place| ranks[place]);
        circle
    });
    circles.filter_map(|place| steps[place].take()).collect()
}
