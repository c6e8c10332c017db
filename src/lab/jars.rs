//! Finds Java and IoTDB's jars, and has Maven fetch the jars if need be.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use super::error::{LabError, read_log};
use super::process::Process;

const DEFAULT_VERSION: &str = "2.0.12";
const VERSION_VARIABLE: &str = "CQ_SHIM_IOTDB_VERSION";
const FETCH_LIMIT: Duration = Duration::from_secs(30 * 60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

const JAVA_REMEDY: &str = "IoTDB needs Java 17 on the PATH: \
    `apt install openjdk-17-jre-headless` or `brew install openjdk@17`";
const MAVEN_REMEDY: &str = "install Maven (`apt install maven` or `brew install maven`), \
    or set IOTDB_HOME to an unpacked IoTDB release";

/// The folder that holds the servers' jars. The ConfigNode's dependencies include the DataNode.
pub fn iotdb_jars() -> Result<PathBuf, LabError> {
    jars("iotdb-confignode", "iotdb")
}

/// The folder that holds IoTDB's CLI, with its JDBC driver and its Java session.
#[cfg(feature = "testing")]
pub fn client_jars() -> Result<PathBuf, LabError> {
    jars("iotdb-cli", "clients")
}

/// The jars of `IOTDB_HOME`. Or else those of a Maven artifact, in the release that
/// `CQ_SHIM_IOTDB_VERSION` names, from a folder in the user's cache.
fn jars(artifact: &str, folder: &str) -> Result<PathBuf, LabError> {
    // Maven needs Java too, and would say so less clearly.
    require_java()?;
    if let Some(home) = env::var_os("IOTDB_HOME").filter(|home| !home.is_empty()) {
        return release_jars(Path::new(&home));
    }
    let cache = dirs::cache_dir().ok_or_else(|| {
        LabError::Setup("this user has no cache folder; set HOME or IOTDB_HOME".into())
    })?;
    let version = version(
        &env::var_os(VERSION_VARIABLE)
            .unwrap_or_default()
            .to_string_lossy(),
    )?;
    let cache = cache.join("cq-shim").join(format!("{folder}-{version}"));
    fill_once(&cache, |work| fetch(work, artifact, &version))
}

/// The text becomes a part of a path and of a Maven coordinate.
fn version(text: &str) -> Result<String, LabError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
    match text {
        "" => Ok(DEFAULT_VERSION.into()),
        _ if text.chars().all(is_allowed) => Ok(text.into()),
        _ => Err(LabError::Setup(format!(
            "{VERSION_VARIABLE} is {text:?}; set it to a version such as {DEFAULT_VERSION}, or unset it"
        ))),
    }
}

fn require_java() -> Result<(), LabError> {
    let cause = match Command::new("java").arg("-version").output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(LabError::Missing {
        program: "java",
        cause,
        remedy: JAVA_REMEDY,
    })
}

fn release_jars(home: &Path) -> Result<PathBuf, LabError> {
    let jars = home.join("lib");
    let mut files = fs::read_dir(&jars).into_iter().flatten().flatten();
    if !files.any(|file| {
        file.file_name()
            .to_string_lossy()
            .starts_with("iotdb-confignode")
    }) {
        return Err(LabError::Setup(format!(
            "IOTDB_HOME is {home:?}, which has no lib/iotdb-confignode*.jar; \
             point it at an unpacked IoTDB release, or unset it"
        )));
    }
    path::absolute(&jars).map_err(LabError::io(format!("locate {jars:?}")))
}

/// Returns `cache/lib`, which appears whole or not at all. If it isn't there, one caller at a
/// time has `fill` make a `lib` in an empty folder.
fn fill_once(
    cache: &Path,
    fill: impl FnOnce(&Path) -> Result<(), LabError>,
) -> Result<PathBuf, LabError> {
    let jars = cache.join("lib");
    if jars.is_dir() {
        return Ok(jars);
    }
    let unwritable = || LabError::io(format!("write to {cache:?}"));
    let _lock = lock(cache).map_err(unwritable())?;
    if !jars.is_dir() {
        let work = cache.join("partial");
        if work.exists() {
            fs::remove_dir_all(&work).map_err(unwritable())?;
        }
        fs::create_dir(&work).map_err(unwritable())?;
        fill(&work)?;
        fs::rename(work.join("lib"), &jars).map_err(unwritable())?;
        fs::remove_dir_all(&work).map_err(unwritable())?;
    }
    Ok(jars)
}

fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("lock"))?;
    if lock.try_lock().is_err() {
        eprintln!("Waiting for another process that is fetching IoTDB");
        lock.lock()?;
    }
    Ok(lock)
}

fn fetch(work: &Path, artifact: &str, version: &str) -> Result<(), LabError> {
    eprintln!("Fetching IoTDB {version} with Maven (about 106 MB, the first time only)");
    let log = work.join("maven.log");
    let mut command =
        maven(work, artifact, version, &log).map_err(LabError::io(format!("write to {work:?}")))?;
    let mut maven = Process::spawn(&mut command).map_err(|error| LabError::Missing {
        program: "mvn",
        cause: error.to_string(),
        remedy: MAVEN_REMEDY,
    })?;
    let began = Instant::now();
    while began.elapsed() < FETCH_LIMIT {
        match maven.wait(PROGRESS_INTERVAL) {
            Some(status) if status.success() => return Ok(()),
            Some(_) => return Err(LabError::with_log("Maven could not fetch IoTDB", &log)),
            None => {
                let files = read_log(&log).matches("Downloaded from").count();
                eprintln!("  {files} files after {} s", began.elapsed().as_secs());
            }
        }
    }
    Err(LabError::with_log(
        "Maven took too long to fetch IoTDB",
        &log,
    ))
}

fn maven(work: &Path, artifact: &str, version: &str, log: &Path) -> io::Result<Command> {
    fs::write(work.join("pom.xml"), include_str!("pom.xml"))?;
    let log = File::create(log)?;
    let mut command = Command::new("mvn");
    command
        .args(["--batch-mode", "dependency:copy-dependencies"])
        .args(["-DincludeScope=runtime", "-DoutputDirectory=lib"])
        .arg(format!("-Diotdb.artifact={artifact}"))
        .arg(format!("-Diotdb.version={version}"))
        .current_dir(work)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    fn put_jar(work: &Path, name: &str) {
        fs::create_dir(work.join("lib")).unwrap();
        fs::write(work.join("lib").join(name), "").unwrap();
    }

    #[test]
    fn concurrent_callers_fetch_once() {
        let (cache, fetches) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let fill = |work: &Path| {
            fetches.fetch_add(1, Ordering::SeqCst);
            put_jar(work, "a.jar");
            Ok(())
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    assert!(
                        fill_once(cache.path(), fill)
                            .unwrap()
                            .join("a.jar")
                            .exists()
                    )
                });
            }
        });
        assert_eq!(fetches.into_inner(), 1);
    }

    #[test]
    fn nothing_of_an_interrupted_fetch_is_used() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = fill_once(cache.path(), |work| {
            put_jar(work, "half.jar");
            Err(LabError::Setup("interrupted".into()))
        });
        assert!(interrupted.is_err());
        let jars = fill_once(cache.path(), |work| {
            put_jar(work, "whole.jar");
            Ok(())
        })
        .unwrap();
        assert!(jars.join("whole.jar").exists() && !jars.join("half.jar").exists());
    }

    #[test]
    fn a_version_is_no_path_and_no_range() {
        assert_eq!(version("").unwrap(), DEFAULT_VERSION);
        assert_eq!(version("2.0.1-beta").unwrap(), "2.0.1-beta");
        for text in ["2/../x", "[2,3)", "2.0.12 "] {
            let error = version(text).unwrap_err().to_string();
            assert!(error.contains(VERSION_VARIABLE), "{error}");
        }
    }

    #[test]
    fn a_home_must_hold_a_release() {
        let home = tempfile::tempdir().unwrap();
        assert!(
            release_jars(home.path())
                .unwrap_err()
                .to_string()
                .contains("IOTDB_HOME")
        );
        put_jar(home.path(), "iotdb-confignode-2.0.5.jar");
        assert_eq!(release_jars(home.path()).unwrap(), home.path().join("lib"));
    }
}
