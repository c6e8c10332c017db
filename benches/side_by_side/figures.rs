//! What the rounds measured, and its table.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// Of the shim's median to the peer's.
    RatioAtMost(f64),
    RatioAtLeast(f64),
    /// For the shim's median.
    Under(f64),
    AtLeast(f64),
    AbovePeerByUnder(f64),
}

pub struct Figure {
    pub work: String,
    pub peer: &'static str,
    pub target: Target,
    /// The shim's and the peer's, for each round.
    samples: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Figures(pub Vec<Figure>);

impl Figures {
    /// Adds one round's pair: the shim's value, then the peer's.
    pub fn add(&mut self, work: &str, peer: &'static str, target: Target, sample: (f64, f64)) {
        eprintln!("{work}: {:.2}; {peer}: {:.2}", sample.0, sample.1);
        match self.0.iter_mut().find(|figure| figure.work == work) {
            Some(figure) => figure.samples.push(sample),
            None => self.0.push(Figure {
                work: work.to_owned(),
                peer,
                target,
                samples: vec![sample],
            }),
        }
    }
}

impl Figure {
    fn ours(&self) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.0).collect()
    }

    fn theirs(&self) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.1).collect()
    }

    pub fn ratio(&self) -> f64 {
        quantile(self.ours(), 0.5) / quantile(self.theirs(), 0.5)
    }

    pub fn missed_target(&self) -> Option<String> {
        let (ours, theirs) = (quantile(self.ours(), 0.5), quantile(self.theirs(), 0.5));
        let (target, is_met) = match self.target {
            Target::None => return None,
            Target::RatioAtLeast(_) if theirs == 0.0 => {
                ("a peer that does something".to_owned(), false)
            }
            Target::RatioAtMost(most) => (format!("ratio ≤ {most}"), self.ratio() <= most),
            Target::RatioAtLeast(least) => (format!("ratio ≥ {least}"), self.ratio() >= least),
            Target::Under(limit) => (format!("< {limit}"), ours < limit),
            Target::AtLeast(least) => (format!("≥ {least}"), ours >= least),
            Target::AbovePeerByUnder(gap) => (format!("< peer + {gap}"), ours < theirs + gap),
        };
        (!is_met).then_some(target)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | cq-shim | Peer | | Ratio |")?;
        writeln!(f, "|---|--:|---|--:|--:|")?;
        for figure in &self.0 {
            let Figure { work, peer, .. } = figure;
            let (ours, theirs) = (spread(figure.ours()), spread(figure.theirs()));
            let ratio = Some(figure.ratio()).filter(|ratio| ratio.is_normal() && *ratio > 0.0);
            let ratio = ratio.map(round).unwrap_or_default();
            writeln!(f, "| {work} | {ours} | {peer} | {theirs} | {ratio} |")?;
        }
        Ok(())
    }
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn spread(values: Vec<f64>) -> String {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|at| round(quantile(values.clone(), at)));
    format!("{median} ({least} to {most})")
}

/// To two significant digits, or to a whole number.
pub fn round(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let decimals = (1.0 - value.abs().log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}
