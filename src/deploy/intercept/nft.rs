//! A child `nft -i` that holds the table.
//!
//! The kernel removes a table with `flags owner` when the process that made it exits, and this one
//! exits at the end of its input, which comes however the shim dies.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::InterceptError;
use super::rules::{MODULES, Rules};

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(30);

/// `nft` is silent on success, and its standard output is buffered. So each command is followed by
/// this word, whose syntax error on standard error marks the end of the answer.
const END_OF_ANSWER: &str = "end_of_answer";

#[derive(Debug)]
pub struct Table {
    holder: Child,
    errors: BufReader<UnixStream>,
}

impl Table {
    pub fn load(rules: &Rules) -> Result<Self, InterceptError> {
        let name = rules.table();
        let mut table = Self::spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => InterceptError::NoNft,
            _ => InterceptError::io("start nft")(error),
        })?;
        if let Err(error) = table.run(format!("create table {name} {{ flags owner; }}")) {
            // Another owner's table is refused in the same words as a missing privilege.
            return Err(if table.run(format!("list table {name}")).is_ok() {
                InterceptError::Taken(name)
            } else if error.to_string().contains("Operation not permitted") {
                InterceptError::NoPrivilege
            } else if error.to_string().contains("Protocol not supported") {
                blame(vec!["nf_tables"], error)
            } else {
                error
            });
        }
        for command in rules.commands() {
            if let Err(error) = table.run(command) {
                return Err(blame(table.missing_modules(&name), error));
            }
        }
        Ok(table)
    }

    /// Runs `commands` as one transaction.
    pub fn apply(&mut self, commands: Vec<String>) -> Result<(), InterceptError> {
        self.run(commands.join("; "))
    }

    /// The kernel's refusal names none, so each is tried alone, in a chain that no packet enters.
    fn missing_modules(&mut self, name: &str) -> Vec<&'static str> {
        let mut lacks = |rule: &str| {
            let outcome = self.run(format!(
                "add chain {name} trial; add rule {name} trial {rule}"
            ));
            outcome.is_err_and(|error| error.to_string().contains("No such file or directory"))
        };
        let missing = MODULES.into_iter().filter(|(_, rule)| lacks(rule));
        missing.map(|(module, _)| module).collect()
    }

    pub fn is_held(&mut self) -> bool {
        matches!(self.holder.try_wait(), Ok(None))
    }

    pub fn release(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }

    fn spawn() -> io::Result<Self> {
        // A socket, because a pipe can't time out.
        let (errors, their_end) = UnixStream::pair()?;
        errors.set_read_timeout(Some(ANSWER_WAIT_MAX))?;
        let holder = Command::new("nft")
            .arg("--interactive")
            .env("LC_ALL", "C")
            // Leaves it nowhere to write its history file.
            .env("HOME", "/dev/null")
            // Ctrl-C is for the shim, which lets go in its own time.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(their_end))
            .spawn()?;
        let errors = BufReader::new(errors);
        Ok(Self { holder, errors })
    }

    pub fn run(&mut self, command: String) -> Result<(), InterceptError> {
        let complaint = self.first_complaint(&command);
        match complaint.map_err(InterceptError::io("talk to nft"))? {
            Some(answer) => Err(InterceptError::Refused { command, answer }),
            None => Ok(()),
        }
    }

    fn first_complaint(&mut self, command: &str) -> io::Result<Option<String>> {
        if let Some(input) = &mut self.holder.stdin {
            // If it has exited, what it said first tells more than the broken pipe.
            let _ = input.write_all(format!("{command}\n{END_OF_ANSWER}\n").as_bytes());
        }
        let mut lines = Vec::new();
        for line in (&mut self.errors).lines() {
            let line = line?;
            if line.contains(END_OF_ANSWER) {
                // The line before belongs to the syntax error.
                lines.pop();
                return Ok(lines
                    .into_iter()
                    .find(|line: &String| line.contains("Error")));
            }
            lines.push(line);
        }
        Ok(Some(format!("it exited: {}", lines.join(" "))))
    }
}

fn blame(modules: Vec<&'static str>, error: InterceptError) -> InterceptError {
    match error {
        InterceptError::Refused { answer, .. } if !modules.is_empty() => {
            InterceptError::NoModule { modules, answer }
        }
        error => error,
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.release();
    }
}
