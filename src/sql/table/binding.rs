//! What a query's tables were like at CREATE. The stores keep it as JSON, so its keys are a file format.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cq::{Tags, is_default};

/// JSON has no line feed, so the last of these is the real one.
const OPENING: &str = "\n/* cq-shim ";
const CLOSING: &str = " */";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    /// The name of the target's time column.
    pub time: String,
    /// All that the target has.
    pub tags: BTreeMap<String, Tag>,
    /// One for each table that the query names, in its order.
    pub sources: Vec<Source>,
    /// Several devices can have a part in one row.
    #[serde(skip_serializing_if = "is_default")]
    pub has_groups: bool,
    /// It reads attributes, or looks a table up.
    #[serde(skip_serializing_if = "is_default")]
    pub has_no_history: bool,
    /// If there are any, a call writes only the rows with these tags. They are never stored.
    #[serde(skip_serializing_if = "is_default")]
    pub only: Vec<String>,
}

/// What the query writes to a tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    Varying,
    Constant(String),
    Null,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// The name of its time column.
    pub time: String,
    /// For each tag of the target that is one of its own, the name here.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
    /// The tags that WHERE requires to have one value.
    #[serde(skip_serializing_if = "is_default")]
    pub constants: BTreeMap<String, String>,
    /// The fields that are read, if it is the target too.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Vec<String>,
    /// The tree's series, if it is a view.
    #[serde(skip_serializing_if = "is_default")]
    pub beneath: Option<String>,
}

impl Source {
    /// The rows that the query may read.
    pub fn scope(&self) -> Tags {
        let values = self
            .constants
            .iter()
            .map(|(tag, value)| (tag.clone(), Some(value.clone())));
        Tags {
            values: values.collect(),
            is_open: true,
        }
    }
}

impl Binding {
    /// The text before it, itself, and the text after it.
    pub(super) fn split(query_body: &str) -> Option<(&str, Self, &str)> {
        let (text, rest) = query_body.rsplit_once(OPENING)?;
        let (json, rest) = rest.split_once(CLOSING)?;
        Some((text, serde_json::from_str(json).ok()?, rest))
    }

    /// The target's rows that the query may write.
    pub fn scope(&self) -> Tags {
        let fixed = self.tags.iter().filter_map(|(name, tag)| match tag {
            Tag::Varying => None,
            Tag::Constant(value) => Some((name.clone(), Some(value.clone()))),
            Tag::Null => Some((name.clone(), None)),
        });
        Tags {
            values: fixed.collect(),
            is_open: true,
        }
    }

    pub fn only(&self) -> impl Iterator<Item = Tags> {
        self.only.iter().filter_map(|one| Tags::read(one))
    }

    /// Whether a tag of the target is computed or looked up, and so doesn't tell a row's sources.
    pub fn has_derived_tags(&self) -> bool {
        let is_copied = |name| self.sources.iter().any(|one| one.tags.contains_key(name));
        (self.tags.iter()).any(|(name, tag)| *tag == Tag::Varying && !is_copied(name))
    }

    /// Whether both mean the same rows. The target may have got a tag that the query leaves NULL.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let written = |one: &Self| {
            let tags = one.tags.iter().filter(|(_, tag)| **tag != Tag::Null);
            Vec::from_iter(tags.map(|(name, tag)| (name.clone(), tag.clone())))
        };
        (&self.time, &self.sources, self.has_no_history)
            == (&other.time, &other.sources, other.has_no_history)
            && written(self) == written(other)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        write!(f, "{OPENING}{}{CLOSING}", json.replace('/', "\\/"))
    }
}
