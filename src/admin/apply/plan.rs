//! What it takes to make the running CQs equal to those in some files, and in which order.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::Running;
use super::files::{Files, Mistake, Wanted};
use super::members::{Fate, Member, clashes, has_same_query, members};
use crate::cq::Pattern;
use crate::sql::{Creation, Loaded, quote_id};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    /// With what differs.
    Replace(Vec<String>),
    /// From this id.
    Rename(String),
    /// A replacement with `cross_grid`, so that the CQ's source can change before it does.
    Loosen,
    Keep,
    Drop,
}

pub struct Step<'a> {
    pub id: String,
    pub action: Action,
    /// Why the CQ is going to wait, although nothing is wrong with its own statement.
    pub stop: Option<String>,
    pub(super) wanted: Option<&'a Wanted>,
    /// The id that the CQ has before any step.
    pub(super) running_id: Option<&'a str>,
}

pub struct Plan<'a> {
    pub steps: Vec<Step<'a>>,
    /// Those of the state that would result.
    pub mistakes: Vec<Mistake>,
}

/// A CQ of the shim that gives up some of its targets.
struct Leaving {
    place: usize,
    targets: Vec<Pattern>,
    /// Those that it read.
    devices: Vec<String>,
}

/// What keeps the shim from accepting the changes one by one, although the result is right.
#[derive(Default)]
struct Obstacles {
    dropped_first: BTreeSet<usize>,
    loosened: BTreeSet<usize>,
    /// A member, and one that must change before it.
    order: BTreeSet<(usize, usize)>,
}

/// A CQ comes after those that it depends on, and is dropped before them.
pub fn plan<'a>(
    files: &'a Files,
    running: &'a [Running],
    prunes: bool,
    creation: &Creation<'_>,
) -> Plan<'a> {
    let members = members(files, running, prunes && !files.has_unread, creation);
    let places = |is_one: &dyn Fn(&Member<'_>) -> bool| {
        Vec::from_iter((0..members.len()).filter(|place| is_one(&members[*place])))
    };
    let changed = places(&|one| one.is_changed());
    let leaving = places(&|one| one.fate != Fate::Kept && !one.is_stock());
    let mut leaving = Vec::from_iter(leaving.into_iter().map(|place| {
        let (targets, devices) = members[place].given_up();
        Leaving {
            place,
            targets,
            devices,
        }
    }));
    leaving.retain(|one| !one.targets.is_empty());
    let mut obstacles = obstacles(&members, &changed, creation);
    obstacles.hand_over(&members, &changed, &leaving);
    let by_id = BTreeMap::from_iter(members.iter().enumerate().map(|(n, one)| (one.id(), n)));
    for &place in &changed {
        let named = members[place].wanted.into_iter().flat_map(Wanted::after);
        (obstacles.order).extend(named.filter_map(|id| Some((place, *by_id.get(&**id)?))));
    }
    let dropped = places(&|one| one.fate == Fate::Dropped);
    let mut dropped = in_order(&dropped, |place| members[place].before(), &BTreeSet::new());
    dropped.reverse();
    let (early, late): (Vec<_>, Vec<_>) =
        (dropped.into_iter()).partition(|place| obstacles.dropped_first.contains(place));

    for one in &mut leaving {
        one.targets
            .retain(|target| !is_taken_over(&members, target, &one.devices));
    }
    let step = |place: usize, action: Action| Step {
        id: members[place].id().to_owned(),
        stop: (action != Action::Drop)
            .then(|| stop(&members, &leaving, place))
            .flatten(),
        action,
        wanted: members[place].wanted,
        running_id: members[place].running.map(|cq| &*cq.id),
    };
    let (mut steps, mut renames) = (Vec::new(), Vec::new());
    for (place, member) in members.iter().enumerate() {
        match member.running.filter(|cq| cq.id != member.id()) {
            Some(old) => renames.push(step(place, Action::Rename(old.id.clone()))),
            None if member.fate == Fate::Kept => steps.push(step(place, Action::Keep)),
            None => {}
        }
    }
    steps.retain(|step| step.wanted.is_some() || step.stop.is_some());
    steps.extend(renames);
    steps.extend(early.into_iter().map(|place| step(place, Action::Drop)));
    steps.extend(
        obstacles
            .loosened
            .iter()
            .map(|place| step(*place, Action::Loosen)),
    );
    for place in in_order(&changed, |place| members[place].after(), &obstacles.order) {
        steps.push(match &members[place].fate {
            Fate::Replaced(differences) => step(place, Action::Replace(differences.clone())),
            _ => step(place, Action::Create),
        });
    }
    steps.extend(late.into_iter().map(|place| step(place, Action::Drop)));
    let mistakes = match files.has_unread {
        true => Vec::new(),
        false => [
            missing(&members, &by_id),
            moved(&members, &changed),
            misfits(&members, &changed, creation),
        ]
        .concat(),
    };
    Plan { steps, mistakes }
}

/// The names in `after` that the shim will not run.
fn missing(members: &[Member<'_>], by_id: &BTreeMap<&str, usize>) -> Vec<Mistake> {
    let stays =
        |one: &Member<'_>| one.wanted.is_some() || (one.fate == Fate::Kept && !one.is_stock());
    let mistakes = members.iter().filter_map(|member| {
        let mut named = member.wanted?.after().iter();
        let id = named.find(|id| {
            !by_id
                .get(&***id)
                .is_some_and(|place| stays(&members[*place]))
        })?;
        Some(
            member
                .wanted?
                .mistake(format_args!("no file has its CQ {id}")),
        )
    });
    mistakes.collect()
}

/// The queries that go to another id while their own gets another query. As replacements, they
/// would leave their progress and their log behind.
fn moved(members: &[Member<'_>], changed: &[usize]) -> Vec<Mistake> {
    let is_same = |a: Option<&Loaded>, b: Option<&Loaded>| {
        a.zip(b).is_some_and(|(a, b)| has_same_query(a, b))
    };
    let changed = changed.iter().map(|place| &members[*place]);
    let changed = Vec::from_iter(changed.filter(|one| !is_same(one.before(), one.after())));
    let replaced = Vec::from_iter(
        changed
            .iter()
            .filter(|one| one.before().is_some() && !one.is_stock()),
    );
    let mistakes = changed.iter().filter_map(|member| {
        let old = replaced.iter().find(|old| is_same(old.before(), member.after()))?;
        Some(member.wanted?.mistake(format_args!(
            "CQ {} runs its query now, and gets another; first give that CQ its new id with ALTER CQ … RENAME TO, which keeps its progress and its log",
            quote_id(old.running?.id.as_str())
        )))
    });
    mistakes.collect()
}

/// The clashes that the changes would bring, each at a statement that changes.
fn misfits(members: &[Member<'_>], changed: &[usize], creation: &Creation<'_>) -> Vec<Mistake> {
    let (mut seen, mut mistakes) = (BTreeSet::new(), Vec::new());
    // Of two statements, the later one is to blame.
    for &place in changed.iter().rev() {
        for (clash, mut pair) in clashes(members, place, |one| members[one].after(), creation) {
            pair.sort();
            if seen.insert(pair) {
                mistakes.extend(members[place].wanted.map(|wanted| wanted.mistake(clash)));
            }
        }
    }
    mistakes
}

fn obstacles(members: &[Member<'_>], changed: &[usize], creation: &Creation<'_>) -> Obstacles {
    let mut found = Obstacles::default();
    for &place in changed {
        let changed_alone = |one: usize| match one == place {
            true => members[one].after(),
            false => members[one].before(),
        };
        for (_, [first, second]) in clashes(members, place, changed_alone, creation) {
            for other in [first, second].into_iter().filter(|other| *other != place) {
                match members[other].fate {
                    Fate::Dropped => found.dropped_first.insert(other),
                    Fate::Replaced(_) if other == first => found.loosened.insert(other),
                    _ => found.order.insert((place, other)),
                };
            }
        }
    }
    found
}

impl Obstacles {
    /// A target is given up before another CQ begins to write it, so that this one inherits what is
    /// owed there, and before one begins to read it, which then has nothing to wait for.
    fn hand_over(&mut self, members: &[Member<'_>], changed: &[usize], leaving: &[Leaving]) {
        for old in leaving {
            for &place in changed.iter().filter(|place| **place != old.place) {
                let begins = |does: &dyn Fn(&Loaded) -> bool| {
                    members[place].after().is_some_and(does)
                        && !members[place].before().is_some_and(does)
                };
                let follows = old.targets.iter().any(|target| {
                    begins(&|one| one.footprint.takes_over(target, &old.devices))
                        || begins(&|one| one.footprint.reads_from(target))
                });
                match members[old.place].fate {
                    _ if !follows => false,
                    Fate::Dropped => self.dropped_first.insert(old.place),
                    _ => self.order.insert((place, old.place)),
                };
            }
        }
    }
}

/// Whether a CQ of the shim will write it.
fn is_taken_over(members: &[Member<'_>], target: &Pattern, devices: &[String]) -> bool {
    let ours = members
        .iter()
        .filter(|one| one.is_changed() || !one.is_stock());
    (ours.filter_map(Member::after)).any(|one| one.footprint.takes_over(target, devices))
}

/// A CQ waits if it goes on reading a target that no CQ will write.
fn stop(members: &[Member<'_>], leaving: &[Leaving], place: usize) -> Option<String> {
    let member = &members[place];
    let readers = [member.before()?, member.after()?];
    let infers = member
        .wanted
        .is_none_or(|wanted| wanted.options.infer != Some(false));
    let is_read = |target: &Pattern| readers.iter().all(|one| one.footprint.reads_from(target));
    let mut others = leaving.iter().filter(|other| other.place != place);
    let gone = &members[others
        .find(|other| other.targets.iter().any(is_read))?
        .place];
    (infers && !member.is_stock()).then(|| {
        format!(
            "CQ {} will no longer write what it reads, so it waits until `cq-shim acknowledge {}`",
            quote_id(gone.id()),
            member.id()
        )
    })
}

/// Sources before their readers, and the second of each pair in `order` before the first.
fn in_order<'a>(
    places: &[usize],
    loaded: impl Fn(usize) -> Option<&'a Loaded>,
    order: &BTreeSet<(usize, usize)>,
) -> Vec<usize> {
    let (mut all, mut required) = (DiGraphMap::<_, ()>::new(), DiGraphMap::<_, ()>::new());
    for &reader in places {
        all.add_node(reader);
        required.add_node(reader);
        for &writer in places {
            let both = loaded(reader).zip(loaded(writer));
            if order.contains(&(reader, writer)) {
                required.add_edge(reader, writer, ());
                all.add_edge(reader, writer, ());
            } else if both.is_some_and(|(ours, theirs)| ours.footprint.reads(&theirs.footprint)) {
                all.add_edge(reader, writer, ());
            }
        }
    }
    // Among CQs that read each other, a name must still exist before it is used.
    let ranks = BTreeMap::from_iter(kosaraju_scc(&required).into_iter().flatten().zip(0..));
    let circles = kosaraju_scc(&all).into_iter().flat_map(|mut circle| {
        circle.sort_by_key(|place| ranks[place]);
        circle
    });
    circles.collect()
}
