//! The staged server's programs, and the account that runs them.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};

/// The server refuses to run as root.
static UNPRIVILEGED: LazyLock<Option<User>> = LazyLock::new(|| {
    Uid::effective().is_root().then(|| {
        let user = User::from_name("nobody").expect("cannot read the user database");
        user.expect("there is no user named nobody")
    })
});

/// The folder of the staged server's programs.
pub fn bindir() -> PathBuf {
    let bindir = std::env::var_os("WALGATE_BINDIR");
    bindir.expect("WALGATE_BINDIR is not set: use `make test`").into()
}

/// The server's major version.
pub fn major() -> u32 {
    static MAJOR: LazyLock<u32> = LazyLock::new(|| {
        let version = run(program("postgres").arg("--version"));
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|n| n.parse().ok()).expect("no version number")
    });
    *MAJOR
}

/// One of PostgreSQL's programs, shielded from the caller's `PG*` variables and locale.
pub fn program(name: &str) -> Command {
    shielded(Command::new(bindir().join(name)))
}

fn shielded(mut command: Command) -> Command {
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(variable);
        }
    }
    command.env("LC_ALL", "C");
    command
}

/// As [`program`], run by the account that owns the data directories.
pub fn server_program(name: &str) -> Command {
    unprivileged(program(name))
}

/// The server itself, as the first argument of `WALGATE_SERVER_WRAPPER` if that is set.
pub(crate) fn postmaster(bindir: &Path) -> Command {
    let Some(wrapper) = std::env::var_os("WALGATE_SERVER_WRAPPER") else {
        return unprivileged(shielded(Command::new(bindir.join("postgres"))));
    };
    let mut command = unprivileged(shielded(Command::new(wrapper)));
    command.arg(bindir.join("postgres"));
    command
}

fn unprivileged(mut command: Command) -> Command {
    command.current_dir("/").env("HOME", "/nonexistent");
    if let Some(user) = &*UNPRIVILEGED {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

pub(crate) fn give_to_server(path: &Path) {
    if let Some(user) = &*UNPRIVILEGED {
        std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).unwrap();
    }
}

/// Recent minor releases load only the output plugins that this setting lists.
pub(crate) fn has_plugin_allowlist(template: &Path) -> bool {
    fs::read_to_string(template.join("postgresql.conf"))
        .unwrap()
        .contains("output_plugin_libraries")
}

/// A data directory to copy, made once per staged server.
pub(crate) fn template(bindir: &Path) -> PathBuf {
    let home = bindir.with_file_name("template");
    fs::create_dir_all(&home).unwrap();
    let lock = File::open(&home).unwrap();
    lock.lock().unwrap();
    let data = home.join("data");
    if !data.exists() {
        give_to_server(&home);
        let unfinished = home.join(format!("initdb-{}", std::process::id()));
        run(unprivileged(shielded(Command::new(bindir.join("initdb"))))
            .args(["-U", "postgres", "-A", "trust", "-E", "UTF8"])
            .args(["--no-locale", "--no-sync"])
            .arg(&unfinished));
        fs::rename(unfinished, &data).unwrap();
    }
    data
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn send_signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.try_into().unwrap()), signal).unwrap();
}

/// Compiles C against the server's headers, into a library that the server's user can load.
#[track_caller]
pub fn compile_library(source: &str, library: &Path) {
    let (folder, file) = (library.parent().unwrap(), library.with_extension("c"));
    fs::create_dir_all(folder).unwrap();
    fs::write(&file, source).unwrap();
    // The staged copy of the server has no headers.
    let pg_config = std::env::var_os("PG_CONFIG").filter(|path| !path.is_empty());
    let mut pg_config = Command::new(pg_config.unwrap_or("pg_config".into()));
    run(Command::new("cc")
        .args(["-Wall", "-shared", "-fPIC", "-D_GNU_SOURCE", "-I"])
        .arg(run(pg_config.arg("--includedir-server")).trim())
        .args(["-idirafter", concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/include")])
        .arg(file)
        .arg("-o")
        .arg(library));
    for path in [folder, library] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}
