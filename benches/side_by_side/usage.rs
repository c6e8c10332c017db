//! What a process has used, by Linux's accounts.

use std::fs;
use std::path::{Path, PathBuf};

/// In user and kernel mode, over all its threads. The kernel reports hundredths of a second.
pub fn cpu_us(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks = after_name.skip(11).take(2);
    ticks.map(|text| text.parse::<f64>().unwrap() * 1e4).sum()
}

pub fn resident_mb(pid: u32) -> f64 {
    status(&folder(pid), "VmRSS:").unwrap() * 1024.0 / 1e6
}

/// The most that has been resident since the process started.
pub fn peak_mb(pid: u32) -> f64 {
    status(&folder(pid), "VmHWM:").unwrap() * 1024.0 / 1e6
}

/// How often its threads have gone to sleep, and so had to be woken.
pub fn wake_ups(pid: u32) -> f64 {
    let threads = fs::read_dir(folder(pid).join("task")).unwrap();
    let sleeps = |thread: PathBuf| status(&thread, "voluntary_ctxt_switches:");
    // A thread may end meanwhile.
    threads
        .filter_map(|thread| sleeps(thread.ok()?.path()))
        .sum()
}

fn folder(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

fn status(folder: &Path, label: &str) -> Option<f64> {
    let status = fs::read_to_string(folder.join("status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(label))?;
    value.split_whitespace().next()?.parse().ok()
}
