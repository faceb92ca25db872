//! The `walgate` command, with pipes or in a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use serde_json::Value;

use crate::{Database, wait_for, wait_until};

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = in_new_session(command, &[]).stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The output of one that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Database {
    /// The command, pointed at this database, for a terminal that has UTF-8 and colour.
    pub fn walgate_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.client("walgate");
        command
            .args(arguments)
            .env("LC_ALL", "C.UTF-8")
            .env("TERM", "xterm")
            .env("HOME", "/nonexistent");
        command.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
        command
    }

    /// Runs the command with no terminal.
    pub fn walgate(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.walgate_command(arguments))
    }

    /// Runs it with `--json`. It must succeed.
    #[track_caller]
    pub fn walgate_json(&self, arguments: &[&str]) -> Value {
        self.walgate(&[arguments, &["--json"]].concat()).exits(0).json()
    }
}

/// The same command, cut off from the terminal that the tests may run in.
fn in_new_session(command: &Command, flags: &[&str]) -> Command {
    let mut detached = Command::new("setsid");
    detached.arg("--wait").args(flags).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => detached.env(name, value),
            None => detached.env_remove(name),
        };
    }
    command.get_current_dir().map(|it| detached.current_dir(it));
    detached
}

/// A command whose controlling terminal is a new pseudo-terminal, so that Ctrl-C is a real one.
pub struct Terminal {
    child: Child,
    keyboard: File,
    drawn: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn start(command: &Command, columns: u16) -> Self {
        let size = Winsize { ws_row: 50, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let end = || Stdio::from(pty.slave.try_clone().unwrap());
        let child = in_new_session(command, &["--ctty"])
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let keyboard = File::from(pty.master);
        let drawn = Arc::new(Mutex::new(vec![]));
        let (mut screen, sink) = (keyboard.try_clone().unwrap(), Arc::clone(&drawn));
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, drawn, reader: Some(reader) }
    }

    /// All that has been written, with its escape sequences.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.drawn.lock().unwrap()).into_owned()
    }

    /// The lines as they stand on the screen: with no colour, and no progress bar that has been erased.
    pub fn text(&self) -> String {
        let raw = self.raw();
        let lines = raw.split("\r\n").map(|line| {
            let mut parts = line.rsplit("\x1b[2K").next().unwrap().split('\x1b');
            let start = parts.next().unwrap();
            let rest = parts
                .map(|it| it.split_once(|it: char| it.is_ascii_alphabetic()).map_or("", |it| it.1));
            [start].into_iter().chain(rest).collect::<String>()
        });
        Vec::from_iter(lines).join("\n")
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(text, || {
            let has_ended = self.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let is_there = self.text().contains(text) || self.raw().contains(text);
            assert!(is_there || !has_ended, "it ended without {text:?}:\n{}", self.text());
            is_there
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keyboard).unwrap().local_flags.contains(LocalFlags::ECHO)
    }

    /// Waits for the end, and returns the screen.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let status = wait_for("the command's end", || self.child.try_wait().unwrap());
        self.reader.take().map(JoinHandle::join);
        assert_eq!(status.code(), Some(code), "\n{}", self.text());
        self.text()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
