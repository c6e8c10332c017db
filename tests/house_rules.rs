//! The layering that docs/internals/architecture.md describes, and the manual's links.

use std::fs;
use std::path::{Path, PathBuf};

/// A module uses only those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["atomic_file", "calendar", "test_hooks"],
    &["cq"],
    &["sql"],
    &["wire"],
    &["snapshot"],
    &["store"],
    &["iotdb"],
    &["engine"],
    &["leader"],
    &["proxy"],
    &["admin"],
    &["deploy"],
    &["server"],
    &["lab"],
    &["cli"],
];

/// Crates and other things that only one module may name.
const CONFINED: [(&str, &str); 8] = [
    (".persist(", "atomic_file"),
    ("CQ_SHIM_TEST_", "test_hooks"),
    ("chrono::", "calendar"),
    ("chrono_tz::", "calendar"),
    ("rusqlite::", "store"),
    ("etcd_client::", "store"),
    ("axum::", "admin"),
    ("anyhow::", "cli"),
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return entries(&path).flat_map(sources).collect();
    }
    let path = if path.exists() {
        path
    } else {
        path.with_extension("rs")
    };
    vec![(path.clone(), fs::read_to_string(path).unwrap())]
}

/// The words after each `crate::`, and in each `crate::{…}`.
fn used_modules(source: &str) -> impl Iterator<Item = &str> {
    source.split("crate::").skip(1).flat_map(|rest| {
        let words = rest
            .split(';')
            .next()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.take(if rest.starts_with('{') { usize::MAX } else { 1 })
    })
}

#[test]
fn every_module_has_a_layer() {
    for folder in entries(&src()).filter(|path| path.is_dir()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        assert!(LAYERS.concat().contains(&name), "{name}");
    }
}

#[test]
fn a_module_uses_only_those_above_it() {
    for (row, modules) in LAYERS.iter().enumerate() {
        let below = LAYERS[row..].concat();
        for module in *modules {
            for (path, source) in sources(src().join(module)) {
                for used in used_modules(&source).filter(|used| used != module) {
                    assert!(!below.contains(&used), "{path:?} uses {used}");
                }
            }
        }
    }
}

#[test]
fn confined_crates_stay_in_their_module() {
    for module in LAYERS.concat() {
        for (path, source) in sources(src().join(module)) {
            for (name, home) in CONFINED {
                assert!(
                    module == home || !source.contains(name),
                    "{path:?} names {name}"
                );
            }
        }
    }
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["", "docs", "docs/internals"].map(|folder| entries(&root.join(folder)));
    let is_page = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "md");
    let anchor = |heading: &str| {
        let text = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        text.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in files.into_iter().flatten().filter(is_page) {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let text = fs::read(target).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let has_heading = |text: String| {
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                heading.is_empty() || headings.any(|line| anchor(line) == heading)
            };
            assert!(text.is_ok_and(has_heading), "{page:?} links to {link}");
        }
    }
}
