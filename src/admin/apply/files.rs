//! The statements in some files, and the mistakes that can be found in them without a cluster.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::cq::find_cycle;
use crate::sql::{Options, Placed, ReadError, Statement, quote_id, read_each};

/// A statement in a file.
pub struct Wanted {
    file: String,
    /// Its number among the statements of all the files.
    place: usize,
    placed: Placed,
    /// Its own, and the zone of the command if it names none.
    pub(super) options: Options,
}

/// They sort in the order of the files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{text}")]
pub struct Mistake {
    place: usize,
    /// With the file, the line and the column.
    text: String,
}

#[derive(Default)]
pub struct Files {
    /// Each has an id of its own.
    pub(super) wanted: Vec<Wanted>,
    pub mistakes: Vec<Mistake>,
    /// Whether a statement is missing from `wanted`, so that the files may have any id.
    pub(super) has_unread: bool,
    places: usize,
    files_by_id: BTreeMap<String, String>,
}

impl Wanted {
    pub(super) fn statement(&self) -> &Statement {
        &self.placed.statement
    }

    pub(super) fn id(&self) -> &str {
        self.statement().id()
    }

    pub(super) fn after(&self) -> &[String] {
        self.options.after.as_deref().unwrap_or_default()
    }

    pub(super) fn mistake(&self, problem: impl Display) -> Mistake {
        let problem = format!("CQ {}: {problem}", quote_id(self.id()));
        self.located(&self.placed.error(problem))
    }

    fn located(&self, error: &ReadError) -> Mistake {
        let (place, text) = (self.place, format!("{}: {error}", self.file));
        Mistake { place, text }
    }

    fn check(&self) -> Result<(), Mistake> {
        let statement = self.statement();
        let checked = statement
            .check_id()
            .and_then(|()| statement.check_body())
            .and_then(|()| statement.require_databases());
        checked.map_err(|error| self.located(&self.placed.locate(error)))?;
        match (statement.is_calendar() || self.options.time_of_use.is_some())
            && self.options.zone.is_none()
        {
            true => Err(self.mistake(
                "its months or days need a time zone: add WITH (zone = 'Europe/Berlin') or the \
                 like, or give --zone",
            )),
            false => Ok(()),
        }
    }
}

impl Files {
    /// Adds the text of a file. `zone` is for the statements that name none.
    pub fn add(&mut self, file: &str, text: &str, zone: Option<&str>) {
        for read in read_each(text) {
            match read {
                Ok(placed) => self.add_statement(file, placed, zone),
                Err(error) => self.add_unread(format!("{file}: {error}")),
            }
        }
    }

    /// Adds a file or a statement that can't be read.
    pub fn add_unread(&mut self, text: String) {
        let place = self.next_place();
        self.mistakes.push(Mistake { place, text });
        self.has_unread = true;
    }

    pub fn has_statements(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Finds the CQs that name each other in a circle, once all files are added.
    pub fn check_cycles(&mut self) {
        let by_id = BTreeMap::from_iter(self.wanted.iter().map(|one| (one.id(), one)));
        let after = |id: &str| by_id.get(id).map_or(&[][..], |wanted| wanted.after());
        self.mistakes
            .extend(self.wanted.iter().filter_map(|wanted| {
                let cycle = find_cycle(wanted.id(), after)?.join(" after ");
                Some(wanted.mistake(format_args!("nothing runs in the cycle {cycle}")))
            }));
    }

    pub(super) fn has_mistake_in(&self, wanted: &Wanted) -> bool {
        self.mistakes.iter().any(|one| one.place == wanted.place)
    }

    fn add_statement(&mut self, file: &str, placed: Placed, zone: Option<&str>) {
        let mut options = placed.statement.options().clone();
        options.zone = options.zone.or(zone.map(str::to_owned));
        let wanted = Wanted {
            file: file.to_owned(),
            place: self.next_place(),
            placed,
            options,
        };
        self.mistakes.extend(wanted.check().err());
        if let Some(first) = self.files_by_id.get(wanted.id()) {
            return (self.mistakes).push(wanted.mistake(format_args!("{first} has this id too")));
        }
        (self.files_by_id).insert(wanted.id().to_owned(), file.to_owned());
        self.wanted.push(wanted);
    }

    fn next_place(&mut self) -> usize {
        self.places += 1;
        self.places
    }
}
