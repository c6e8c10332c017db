//! Each CQ as it is, and as it will be once the files are applied.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Running;
use super::files::{Files, Wanted};
use crate::cq::{Pattern, pairs_around};
use crate::sql::{Clash, Creation, Loaded, Statement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Created,
    /// With what differs.
    Replaced(Vec<String>),
    Kept,
    Dropped,
}

pub(super) struct Member<'a> {
    pub wanted: Option<&'a Wanted>,
    /// It has another id than `wanted` if the CQ is renamed.
    pub running: Option<&'a Running>,
    pub fate: Fate,
    before: Option<Rc<Loaded>>,
    after: Option<Rc<Loaded>>,
    /// False for a ConfigNode's CQ whose times depend on its zone, which that doesn't tell.
    has_known_times: bool,
}

impl Member<'_> {
    pub fn id(&self) -> &str {
        (self.wanted.map(Wanted::id)).unwrap_or_else(|| self.running.map_or("", |cq| &cq.id))
    }

    pub fn is_changed(&self) -> bool {
        matches!(self.fate, Fate::Created | Fate::Replaced(_))
    }

    pub fn is_stock(&self) -> bool {
        self.running.is_some_and(|cq| cq.is_stock)
    }

    pub fn before(&self) -> Option<&Loaded> {
        self.before.as_deref()
    }

    pub fn after(&self) -> Option<&Loaded> {
        self.after.as_deref()
    }

    /// The targets that it will no longer write, with the devices that it wrote them from.
    pub fn given_up(&self) -> (Vec<Pattern>, Vec<String>) {
        let kept = self.after().map_or(&[][..], |new| &new.footprint.targets);
        let old = self.before().map(|old| &old.footprint);
        old.map(|old| (old.targets_outside(kept), old.devices()))
            .unwrap_or_default()
    }
}

/// Those of the files come first, in their order.
pub(super) fn members<'a>(
    files: &'a Files,
    running: &'a [Running],
    prunes: bool,
    creation: &Creation<'_>,
) -> Vec<Member<'a>> {
    let as_it_runs = |cq: &'a Running| {
        let statement = Statement::read_stock(&cq.definition).ok();
        let definition = statement
            .as_ref()
            .and_then(|one| match cq.is_calendar && !cq.is_stock {
                true => one.define_unchecked(creation).ok(),
                false => one.define_as_stock(creation),
            });
        let before = definition.and_then(|one| one.load(creation.precision).ok().map(Rc::new));
        Member {
            wanted: None,
            running: Some(cq),
            fate: if prunes { Fate::Dropped } else { Fate::Kept },
            after: before.clone().filter(|_| !prunes),
            before,
            has_known_times: !cq.is_stock || statement.is_some_and(|one| one.tells_its_times()),
        }
    };
    let mut others = BTreeMap::from_iter(running.iter().map(|cq| (&*cq.id, as_it_runs(cq))));
    let mut olds = Vec::from_iter(files.wanted.iter().map(|one| others.remove(one.id())));
    let news = Vec::from_iter(files.wanted.iter().map(|wanted| {
        let zone = wanted.options.zone.as_deref().unwrap_or(creation.zone);
        let definition = wanted
            .statement()
            .define_unchecked(&Creation { zone, ..*creation });
        definition.ok()?.load(creation.precision).ok().map(Rc::new)
    }));
    for is_successor in [has_same_query, has_same_target] {
        for (old, new) in olds.iter_mut().zip(&news).filter(|(old, _)| old.is_none()) {
            let renamed = others.iter().find(|(_, other)| {
                let both = other.before().zip(new.as_deref());
                prunes && !other.is_stock() && both.is_some_and(|(a, b)| is_successor(a, b))
            });
            *old = renamed.map(|(id, _)| *id).and_then(|id| others.remove(id));
        }
    }
    let named = Vec::from_iter(files.wanted.iter().flat_map(Wanted::after));
    let ours = (files.wanted.iter().zip(olds).zip(news)).map(|((wanted, old), new)| {
        let running = old.as_ref().and_then(|old| old.running);
        let is_named = named.iter().any(|id| *id == wanted.id());
        let fate = running.map_or(Fate::Created, |cq| fate_of(wanted, cq, is_named));
        let before = old.as_ref().and_then(|old| old.before.clone());
        Member {
            wanted: Some(wanted),
            running,
            after: if fate == Fate::Kept {
                before.clone()
            } else {
                new
            },
            before,
            has_known_times: fate != Fate::Kept || old.is_some_and(|old| old.has_known_times),
            fate,
        }
    });
    Vec::from_iter(ours.chain(others.into_values()))
}

pub(super) fn has_same_query(old: &Loaded, new: &Loaded) -> bool {
    old.cq.definition().has_query_of(new.cq.definition())
}

fn has_same_target(old: &Loaded, new: &Loaded) -> bool {
    (new.footprint.targets.iter())
        .filter(|target| old.footprint.targets.contains(target))
        .any(|target| target.is_literal() || reads_alike(old, new))
}

/// Two CQs with placeholders can have one pattern of targets, and still write other series.
fn reads_alike(old: &Loaded, new: &Loaded) -> bool {
    let devices = new.footprint.devices();
    (old.footprint.devices().iter()).any(|device| devices.contains(device))
}

fn fate_of(wanted: &Wanted, running: &Running, is_named: bool) -> Fate {
    let statement = wanted.statement();
    let mut differences = match Statement::read_stock(&running.definition) {
        Ok(old) => statement.differences(&wanted.options, &old),
        Err(_) => vec!["its statement can't be read".to_owned()],
    };
    if differences.is_empty() && statement.is_calendar() && !running.is_calendar {
        differences.push("months: 30 days -> the calendar's".to_owned());
    }
    if differences.is_empty() && is_named && running.is_stock {
        let line = "run by: the ConfigNode -> cq-shim, so that others can wait for it";
        differences.push(line.to_owned());
    }
    match differences.is_empty() {
        true => Fate::Kept,
        false => Fate::Replaced(differences),
    }
}

/// The clashes that member `place` has a part in, if each member is as `state` says. With each
/// come its two members: the reader and the source, or `place` and the other writer.
pub(super) fn clashes<'m>(
    members: &'m [Member<'_>],
    place: usize,
    state: impl Fn(usize) -> Option<&'m Loaded>,
    creation: &Creation<'_>,
) -> Vec<(Clash, [usize; 2])> {
    let linked = |is_linked: &dyn Fn(&Loaded) -> bool| {
        Vec::from_iter((0..members.len()).filter(|other| state(*other).is_some_and(is_linked)))
    };
    let reads = |reader: Option<&Loaded>, source: Option<&Loaded>| {
        (reader.zip(source)).is_some_and(|(a, b)| a.footprint.reads(&b.footprint))
    };
    let pairs = pairs_around(
        place,
        |one| state(one).is_some_and(|one| one.cq.passes_periods_on()),
        |one| linked(&|other| reads(state(one), Some(other))),
        |one| linked(&|other| reads(Some(other), state(one))),
    );
    let of_periods = pairs.into_iter().filter_map(|(reader, source)| {
        let (ours, theirs) = (&state(reader)?.cq, &state(source)?.cq);
        let is_known = members[reader].has_known_times && members[source].has_known_times;
        let clash = is_known.then(|| Clash::of_periods(ours, theirs, creation.now))??;
        Some((clash, [reader, source]))
    });
    let of_writers = (0..members.len()).filter_map(|other| {
        let (ours, theirs) = (state(place)?, state(other)?);
        let had = |target| {
            (members[place].before()).is_some_and(|old| old.footprint.targets.contains(target))
        };
        let mut targets = ours.footprint.targets.iter();
        let target = targets
            .find(|one| one.is_literal() && theirs.footprint.targets.contains(one) && !had(*one))?;
        let clash = Clash::of_writers(ours.cq.definition(), theirs.cq.definition(), target)?;
        Some((clash, [place, other]))
    });
    Vec::from_iter(of_periods.chain(of_writers))
}
