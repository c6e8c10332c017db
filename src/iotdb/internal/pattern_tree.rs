//! IoTDB's serialized tree of path patterns.
//!
//! A node is its name (an i32 length and UTF-8), an i32 mark, an i32 count, and that many nodes.

/// A pattern ends at this node. One also ends at every leaf.
const MARKED: i32 = -1;
const UNMARKED: i32 = -2;
const LEVELS_MAX: usize = 256;

/// Each of `patterns` becomes a branch of its own, and is split at every dot.
pub fn write(patterns: &[impl AsRef<str>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut node = |name: &str, children: usize| {
        bytes.extend((name.len() as i32).to_be_bytes());
        bytes.extend(name.as_bytes());
        bytes.extend(UNMARKED.to_be_bytes());
        bytes.extend((children as i32).to_be_bytes());
    };
    node("root", patterns.len());
    for pattern in patterns {
        let mut levels = pattern.as_ref().split('.').skip(1).peekable();
        while let Some(level) = levels.next() {
            node(level, levels.peek().is_some().into());
        }
    }
    bytes
}

/// The patterns, sorted. `None` if the bytes are not such a tree.
pub fn read(mut bytes: &[u8]) -> Option<Vec<String>> {
    let mut patterns = Vec::new();
    read_node(&mut bytes, &mut Vec::new(), &mut patterns)?;
    patterns.sort();
    patterns.dedup();
    bytes.is_empty().then_some(patterns)
}

fn read_node<'a>(
    bytes: &mut &'a [u8],
    path: &mut Vec<&'a str>,
    patterns: &mut Vec<String>,
) -> Option<()> {
    let length = usize::try_from(read_i32(bytes)?).ok()?;
    path.push(str::from_utf8(bytes.split_off(..length)?).ok()?);
    let (mark, children) = (read_i32(bytes)?, read_i32(bytes)?);
    if path.len() > LEVELS_MAX || ![MARKED, UNMARKED].contains(&mark) {
        return None;
    }
    if path.len() > 1 && (mark == MARKED || children == 0) {
        patterns.push(path.join("."));
    }
    for _ in 0..children {
        read_node(bytes, path, patterns)?;
    }
    path.pop().map(drop)
}

fn read_i32(bytes: &mut &[u8]) -> Option<i32> {
    Some(i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_tree_is_read() {
        let patterns = ["root.a.**", "root.b.d.s"];
        let bytes = write(&patterns);
        assert_eq!(read(&bytes).unwrap(), patterns);
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_none()));
        assert_eq!(read(&write(&patterns[..0])), Some(Vec::new()));
        assert_eq!(read(&write(&["root.a".repeat(LEVELS_MAX)])), None);
    }
}
