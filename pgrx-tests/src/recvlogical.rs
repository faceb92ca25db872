//! `pg_recvlogical` as a child process.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;

use crate::server::send_signal;
use crate::{Database, Lsn, Options, Signal, wait_for};

impl Database {
    /// The command that streams a slot to standard output, to add arguments or variables to.
    pub fn recvlogical_command(&self, slot: &str, options: Options) -> Command {
        let mut command = self.client("pg_recvlogical");
        command.args(["-d", &self.name, "-S", slot, "--start", "--no-loop", "-f", "-"]);
        command.args(options.iter().flat_map(|option| ["-o", option]));
        command
    }

    /// Starts streaming a slot.
    pub fn recvlogical(&self, slot: &str, options: Options) -> Recvlogical {
        Recvlogical::spawn(&mut self.recvlogical_command(slot, options))
    }

    /// Streams and consumes a slot up to `end`, and returns what was written.
    #[track_caller]
    pub fn drain_to(&self, slot: &str, options: Options, end: Lsn) -> Vec<u8> {
        let mut command = self.recvlogical_command(slot, options);
        let mut reader = Recvlogical::spawn(command.arg(format!("--endpos={end}")));
        assert!(reader.wait().success(), "pg_recvlogical: {}", reader.stderr());
        self.connect().wait_for_free_slot(slot);
        reader.output()
    }

    /// Streams and consumes all that a slot holds now, and returns the lines.
    #[track_caller]
    pub fn drain(&self, slot: &str, options: Options) -> Vec<String> {
        whole_lines(&self.drain_to(slot, options, self.connect().flush_lsn()))
    }
}

/// A running `pg_recvlogical`, killed on drop.
pub struct Recvlogical {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Recvlogical {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// The bytes written so far.
    pub fn output(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    /// The whole lines written so far.
    pub fn lines(&self) -> Vec<String> {
        whole_lines(&self.output())
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Whether a line so far contains `text`.
    pub fn has(&self, text: &str) -> bool {
        self.lines().iter().any(|line| line.contains(text))
    }

    /// Waits for a line that contains `text`, and returns the first.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        wait_for(&format!("a line with {text:?}"), || {
            let running = self.is_running();
            let line = self.lines().into_iter().find(|line| line.contains(text));
            assert!(running || line.is_some(), "ended without {text:?}: {}", self.stderr());
            line
        })
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.child.id(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("pg_recvlogical to exit", || self.child.try_wait().unwrap())
    }
}

impl Drop for Recvlogical {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn whole_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    lines.map(String::from).collect()
}
