//! Which devices a query reads, as far as is needed to tell the TTL on them.
//!
//! Where the text leaves a doubt, a TTL is taken to apply.

use super::ReadError;
use super::lexer::{Kind, Lexer};
use crate::cq::Ttl;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Level {
    Name(String),
    /// Holds a `*`.
    Glob(String),
    /// `**`: one level or more.
    Any,
}

/// The shortest finite TTL in force on a device that `query_body` may read.
pub fn shortest_ttl<'a>(query_body: &str, ttls: &'a [Ttl]) -> Result<Option<&'a Ttl>, ReadError> {
    let mut rules = Vec::new();
    for ttl in ttls {
        let mut lexer = Lexer::new(&ttl.pattern, 0..ttl.pattern.len());
        rules.push((read_path(&mut lexer)?, ttl));
    }
    let devices = devices(query_body)?;
    let in_force = devices.iter().flat_map(|device| {
        // The closest rule wins, so of those that hold for all of `device` only one counts.
        let (whole, partial): (Vec<_>, Vec<_>) = (rules.iter())
            .filter(|(rule, _)| overlaps(rule, device))
            .partition(|(rule, _)| covers(rule, device));
        let closeness = |rule: &[Level]| (rule.last() != Some(&Level::Any), rule.len());
        let closest = whole.into_iter().max_by_key(|(rule, _)| closeness(rule));
        partial.into_iter().chain(closest).map(|(_, ttl)| *ttl)
    });
    let finite = in_force.filter(|ttl| (0..i64::MAX).contains(&ttl.ms));
    Ok(finite.min_by_key(|ttl| ttl.ms))
}

fn devices(query_body: &str) -> Result<Vec<Vec<Level>>, ReadError> {
    let mut lexer = Lexer::new(query_body, 0..query_body.len());
    let (mut prefixes, mut others) = (Vec::new(), Vec::new());
    let (mut in_into, mut reads_deeper) = (false, false);
    while lexer.peek()?.kind != Kind::End {
        let first = lexer.peek()?;
        // Before a path is read, since `FROM` may touch a back quote.
        if lexer.accept("FROM")? {
            in_into = false;
            prefixes.push(read_path(&mut lexer)?);
            while lexer.accept(",")? {
                prefixes.push(read_path(&mut lexer)?);
            }
            continue;
        }
        in_into |= first.is("INTO");
        match read_path(&mut lexer)?.as_slice() {
            [] => drop(lexer.take()?),
            _ if in_into => {}
            [Level::Name(_), _] if first.is_integer() => {}
            [device @ .., _] if first.is("root") => others.push(device.to_vec()),
            path => reads_deeper |= path.len() > 1 || path == [Level::Any],
        }
    }
    if reads_deeper {
        others.extend(
            prefixes
                .iter()
                .map(|prefix| [&prefix[..], &[Level::Any]].concat()),
        );
    }
    Ok([prefixes, others].concat())
}

/// Empty if no path comes next.
fn read_path(lexer: &mut Lexer<'_>) -> Result<Vec<Level>, ReadError> {
    let mut path = Vec::new();
    while let Some(level) = read_level(lexer)? {
        path.push(level);
        if !lexer.accept(".")? {
            break;
        }
    }
    Ok(path)
}

fn read_level(lexer: &mut Lexer<'_>) -> Result<Option<Level>, ReadError> {
    let first = lexer.peek()?;
    if first.kind == Kind::QuotedName {
        lexer.take()?;
        let name = first.text[1..first.text.len() - 1].replace("``", "`");
        return Ok(Some(match name.as_str() {
            "**" => Level::Any,
            _ => Level::Name(name),
        }));
    }
    let mut text = String::new();
    loop {
        let next = lexer.peek()?;
        let touches = next.start == first.start + text.len();
        if !touches || !(next.kind == Kind::Word || next.is("*")) {
            break;
        }
        text += lexer.take()?.text;
    }
    Ok(match text.as_str() {
        "" => None,
        "**" => Some(Level::Any),
        _ if text.contains('*') => Some(Level::Glob(text)),
        _ if first.is("root") => Some(Level::Name("root".to_owned())),
        _ => Some(Level::Name(text)),
    })
}

/// Whether `rule` holds for some device that `device` matches.
fn overlaps(rule: &[Level], device: &[Level]) -> bool {
    for pair in rule.iter().zip(device) {
        let matches = match pair {
            (Level::Any, _) | (_, Level::Any) => return true,
            (Level::Name(name), Level::Glob(glob)) => {
                let mut pieces = glob.split('*');
                pieces.next().is_some_and(|head| name.starts_with(head))
                    && pieces.next_back().is_some_and(|tail| name.ends_with(tail))
            }
            (rule, device) => rule == device,
        };
        if !matches {
            return false;
        }
    }
    rule.len() == device.len()
}

/// Whether `rule` holds for every device that `device` matches.
fn covers(rule: &[Level], device: &[Level]) -> bool {
    match rule {
        [prefix @ .., Level::Any] => device.len() > prefix.len() && device.starts_with(prefix),
        _ => rule == device,
    }
}
