//! How many times better the shim did than another program, on a logarithmic scale.

use maud::html;

use crate::figures::{Figures, Target, round};
use crate::{chains, scale, schedule, time_of_use};

/// These peers are the shim itself.
const OWN_PEERS: [&str; 4] = [
    time_of_use::PEER,
    scale::PEER,
    chains::PEER,
    schedule::FIRST_RUNS,
];

const WIDTH: f64 = 1000.0;
const ROW: f64 = 26.0;
const TOP: f64 = 44.0;
/// Where a ratio of 1 stands.
const PAR: f64 = 640.0;
const DECADE: f64 = 140.0;

pub fn draw(figures: &Figures) -> String {
    let others = figures
        .0
        .iter()
        .filter(|figure| !OWN_PEERS.contains(&figure.peer) && figure.ratio().is_normal());
    let bars = Vec::from_iter(others.filter_map(|figure| match figure.target {
        Target::RatioAtMost(_) => Some((figure, figure.ratio().recip())),
        Target::RatioAtLeast(_) => Some((figure, figure.ratio())),
        _ => None,
    }));
    let x = |times: f64| (PAR + DECADE * times.log10()).round();
    let bottom = TOP + ROW * bars.len() as f64;
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(bottom + 28.0)
            font-family="sans-serif" font-size="13" fill="#1c2330" {
            rect width="100%" height="100%" fill="white" {}
            text x="12" y="24" font-weight="bold" {
                "How many times better than the peer"
            }
            @for times in [1.0, 10.0, 100.0] {
                path d={ "M" (x(times)) " " (TOP) "V" (bottom) } stroke="#ccd2db" {}
                text x=(x(times)) y=(bottom + 18.0) text-anchor="middle" { (times) "×" }
            }
            @for (row, (figure, times)) in bars.into_iter().enumerate() {
                @let y = TOP + ROW * row as f64;
                text x="12" y=(y + 17.0) { (figure.work) "; " (figure.peer) }
                rect x=(x(times).min(PAR)) y=(y + 5.0) width=((x(times) - PAR).abs()) height="16"
                    fill=(if times >= 1.0 { "#17877a" } else { "#d98324" }) {}
                text x=(x(times.max(1.0)) + 8.0) y=(y + 17.0) { (round(times)) "×" }
            }
        }
    };
    svg.into_string() + "\n"
}
