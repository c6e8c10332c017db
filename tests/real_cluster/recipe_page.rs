//! Follows docs/recipes.md as a reader would, so that the page can't drift from what is tested.

use crate::fixture::{Deployment, ok};

const PAGE: &str = include_str!("../../docs/recipes.md");

/// The zone of the page's examples.
pub const BERLIN: &str = "Europe/Berlin";

/// One section of the page.
pub struct Recipe(&'static str);

impl Recipe {
    #[track_caller]
    pub fn titled(title: &str) -> Self {
        let section = sections().find(|section| section.lines().next() == Some(title));
        Self(section.expect("the page has this section"))
    }

    pub fn send_statements(&self, deployment: &Deployment) {
        let mut session = deployment.sql_port(BERLIN);
        for block in self.blocks("sql") {
            for statement in block.split_inclusive(";\n") {
                ok(session.execute(statement.trim()));
            }
        }
    }

    /// The arguments of each.
    pub fn commands(&self) -> Vec<Vec<&'static str>> {
        let lines = self.blocks("sh").flat_map(str::lines);
        let args = lines.map(|line| line.strip_prefix("cq-shim ").expect("a command of ours"));
        args.map(|args| args.split(' ').collect()).collect()
    }

    pub fn run_commands(&self, deployment: &Deployment) {
        for args in self.commands() {
            ok(deployment.shim.run(&args));
        }
    }

    pub fn follow(&self, deployment: &Deployment) {
        self.send_statements(deployment);
        self.run_commands(deployment);
    }

    /// The section's SELECT, which has a block of its own.
    #[track_caller]
    pub fn query(&self) -> &'static str {
        let query = self.blocks("sql").find(|block| block.starts_with("SELECT"));
        query.expect("the section has a query").trim()
    }

    /// The numbers in the table row that has this label.
    #[track_caller]
    pub fn figures(&self, label: &str) -> Vec<f64> {
        let start = format!("| {label} |");
        let row = self.0.lines().find_map(|line| line.strip_prefix(&start));
        let cells = row.expect("a table has this row").split_terminator('|');
        cells
            .map(|cell| cell.trim().replace(',', "").parse().unwrap())
            .collect()
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &'static str> {
        let fenced = self.0.split("```").skip(1).step_by(2);
        fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    }
}

fn sections() -> impl Iterator<Item = &'static str> {
    PAGE.split("\n## ").skip(1)
}

#[test]
fn every_recipe_has_a_test() {
    let tests = [
        include_str!("recipes.rs"),
        include_str!("recipe_billing.rs"),
        include_str!("recipe_counters.rs"),
        include_str!("recipe_readings.rs"),
    ]
    .concat();
    for title in sections().filter_map(|section| section.lines().next()) {
        assert!(tests.contains(&format!("titled({title:?})")), "{title}");
    }
}
