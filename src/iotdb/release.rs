//! How IoTDB's releases differ in what they do.
//!
//! A reply whose fields have moved is read by its own layout instead, since the release is not
//! known at first, and a cluster has two of them during an upgrade.

use super::Members;

/// The release of a cluster's oldest node. Any node may be the one that gets a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release([u32; 3]);

impl Release {
    /// A node that has only just registered has no version yet, and is left out. Where no node
    /// has one, as before 1.2, the release is the oldest possible.
    pub fn of(members: &Members) -> Self {
        let nodes = members.config_nodes.iter().chain(&members.data_nodes);
        Self::oldest(nodes.filter_map(|node| node.version.as_deref()))
    }

    /// The oldest of versions such as `2.0.1-beta`.
    pub fn oldest<'a>(versions: impl IntoIterator<Item = &'a str>) -> Self {
        let releases = versions.into_iter().filter_map(Self::parse);
        releases.min().unwrap_or_default()
    }

    fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }

    /// Whether a ConfigNode runs a dropped CQ once more, unless it is restarted first.
    pub fn dropped_cqs_fire_again(self) -> bool {
        self.0 < [2, 0, 12]
    }

    /// Whether a ConfigNode understands the calls for its users and their privileges.
    pub fn lists_users(self) -> bool {
        self.0 >= [1, 3, 0]
    }

    /// Whether a ConfigNode can list the TTLs.
    pub fn lists_ttls(self) -> bool {
        self.0 >= [1, 3, 3]
    }

    /// Whether the table model has `INSERT INTO … SELECT`.
    pub fn inserts_from_queries(self) -> bool {
        self.0 >= [2, 0, 6]
    }

    /// Whether GROUP BY counts months in the zone of the call, and not in the DataNode's own.
    pub fn counts_months_in_request_zone(self) -> bool {
        self.0 >= [1, 3, 4]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_starts_at_its_release() {
        for (version, fires, counts) in [
            ("Unknown", true, false),
            ("1.3.3", true, false),
            ("1.3.7", true, true),
            ("2.0.1-beta", true, true),
            ("2.0.9", true, true),
            ("2.0.12", false, true),
            ("2.1.0-SNAPSHOT", false, true),
        ] {
            let release = Release::oldest([version]);
            assert_eq!(release.dropped_cqs_fire_again(), fires, "{version}");
            assert_eq!(release.counts_months_in_request_zone(), counts, "{version}");
        }
    }

    #[test]
    fn the_oldest_node_that_tells_its_version_counts() {
        let release = Release::oldest(["2.0.12", "Unknown", "2.0.9", "2.1.0"]);
        assert_eq!(release, Release([2, 0, 9]));
    }
}
