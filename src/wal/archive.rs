//! Segments from the archive, through the server's own `restore_command`.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use walgate_core::error::{Error, Result};

use super::{saved, segment};
use crate::pg::backend::latch;
use crate::pg::xlog::cluster;

/// A call reads its WAL several times, so it keeps up to this much of what it has fetched.
const MOST_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 16;
/// A shell's status for a command that is missing or was killed. Lower ones mean "no such file".
const FIRST_FATAL_STATUS: i32 = 126;

#[derive(Default)]
pub struct Archive {
    /// Each with its number, oldest first. The files have no names, so they end with the process.
    fetched: VecDeque<(u64, File)>,
}

/// Where the command writes.
struct Destination(String);

impl Drop for Destination {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// A command does not outlive the query that it was started for.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Archive {
    /// `None` if the server has no `restore_command`, or that does not find the segment.
    pub fn open(&mut self, name: &str, number: u64) -> Result<Option<File>> {
        let known = self.fetched.iter().find(|(fetched, _)| *fetched == number);
        if let Some(file) = known.and_then(|(_, file)| file.try_clone().ok()) {
            return Ok(Some(file));
        } else if !cluster::has_restore_command() {
            return Ok(None);
        }
        let held = self.fetched.len();
        let is_full = held >= MOST_FILES
            || held as u64 * cluster::segment_size() >= MOST_BYTES
            || saved::room() == 0;
        self.fetched.pop_front_if(|_| is_full);
        let destination = Destination(saved::private_path(&format!("{name}.fetched"))?);
        fs::remove_file(&destination.0).ok();
        let status = run(&cluster::restore_command(name, &destination.0))?;
        if status.code().is_none_or(|code| code >= FIRST_FATAL_STATUS) {
            return Err(bad_segment(name, &format!("could not be restored ({status})")));
        } else if !status.success() {
            return Ok(None);
        }
        let file = File::open(&destination.0)
            .map_err(|_| bad_segment(name, "was not written, though restore_command succeeded"))?;
        match segment::identify(&file) {
            Ok((_, found)) if found == number => {
                self.fetched.extend(file.try_clone().map(|file| (number, file)))
            }
            Ok(_) => return Err(bad_segment(name, "holds another part of the WAL")),
            Err(problem) => return Err(bad_segment(name, &problem)),
        }
        Ok(Some(file))
    }
}

/// What the command prints goes to the server's log, as it does in recovery.
fn run(command: &[u8]) -> Result<ExitStatus> {
    let failure = |source| Error::File { action: "run", path: "/bin/sh".into(), source };
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(OsStr::from_bytes(command)).stdin(Stdio::null());
    let mut running = Running(shell.spawn().map_err(failure)?);
    loop {
        let status = running.0.try_wait().map_err(failure)?;
        // A cancel signals the command too, and is then the error to report.
        latch::check_for_interrupts();
        match status {
            Some(status) => return Ok(status),
            None => latch::sleep(Duration::from_millis(2)),
        }
    }
}

fn bad_segment(name: &str, problem: &str) -> Error {
    Error::Inexact {
        message: format!("archived WAL segment {name} {problem}"),
        detail: None,
        hint: "Check restore_command and the archive. The server's log has the command's output."
            .into(),
    }
}
