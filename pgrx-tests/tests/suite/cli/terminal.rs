//! Colour, text that tries to drive the terminal, and pipes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use walgate_tests::{Cluster, Ran, Terminal, identifier, literal};

use super::{assert_has, shop};

/// It would set the title, clear the screen by C1, return the carriage, erase, and reverse the rest.
const HOSTILE: &str = "a\x1b]0;x\x07\u{9b}2J\r\x08\x7f\u{202e}\u{2066}z";

fn is_hostile(character: char) -> bool {
    character != '\n' && HOSTILE.contains(character) && !character.is_ascii_graphic()
}

#[test]
fn names_values_statements_and_messages_cannot_drive_the_terminal() {
    let (cluster, db) = shop();
    let (name, value) = (identifier(HOSTILE), literal(HOSTILE));
    db.exec(&format!(
        "CREATE ROLE {name} LOGIN SUPERUSER; CREATE TABLE {name} ({name} text PRIMARY KEY, other text);
         INSERT INTO {name} VALUES ({value}, {value}), ('b', 'b'); SET walgate.record_authors = 1"
    ));
    let author = cluster.as_user(HOSTILE).connect();
    author.exec("SET walgate.record_authors = 1");
    let xid = author.transaction(&format!("UPDATE {name} SET other = {value} || '!'")).to_string();
    db.exec(&format!(
        "UPDATE {name} SET other = 'later' WHERE other <> {value} || '!' OR {name} <> 'b'"
    ));
    cluster.create_database(HOSTILE);

    for arguments in [
        &["log"][..],
        &["log", "--grep", "2J"],
        &["show", &xid],
        &["status"],
        &["log", "--since", HOSTILE],
        &["rescue", &xid, "--dry-run"],
        &[
            "rescue",
            &xid,
            "--dry-run",
            "--tables",
            &name,
            "--columns",
            &format!("{name}.{}", identifier(&HOSTILE[1..])),
        ],
    ] {
        for format in [&[][..], &["--json"]] {
            let ran = cluster.walgate(&[arguments, format].concat());
            let all = format!("{}{}", ran.stdout, ran.stderr);
            assert!(all.contains("202e") && !all.contains(is_hostile), "{arguments:?}: {all:?}");
        }
    }
    let found = cluster.walgate_json(&["log", "--grep", "2J"]);
    assert_eq!(found["matches"][0]["key"][HOSTILE], HOSTILE);
    assert!(!cluster.walgate(&["rescue", &xid, "--script"]).ok().contains(is_hostile));

    db.exec(&format!(
        "CREATE FUNCTION loud(text) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING '%', {value}; RETURN true; END $$;
         ALTER TABLE {name} ADD CHECK (loud(other)) NOT VALID"
    ));
    let mut command = cluster.walgate_command(&["rescue", &xid, "--yes", "--on-conflict", "skip"]);
    let mut terminal = Terminal::start(command.env("NO_COLOR", "1"), 200);
    assert_has(&terminal.exits(0), &["warning: "]);
    assert!(
        !terminal.raw().contains("\x1b]")
            && !terminal.raw().contains(['\x07', '\u{9b}', '\u{202e}'])
    );
}

#[test]
fn colour_and_unicode_are_only_for_a_terminal_that_takes_them() {
    let cluster = Cluster::start();
    let latin = cluster.create_encoded_database("latin", "LATIN1");
    latin.exec("CREATE EXTENSION walgate; CREATE TABLE café AS SELECT 1");
    let log = |variables: &[(&str, &str)]| {
        let mut terminal =
            Terminal::start(latin.walgate_command(&["log"]).envs(variables.iter().copied()), 80);
        terminal.exits(0);
        terminal.raw()
    };
    let has_colour = |raw: &str| {
        raw.split("\x1b[")
            .skip(1)
            .any(|it| it.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with('m'))
    };
    assert!(has_colour(&log(&[])));
    assert!(!has_colour(&log(&[("NO_COLOR", "1")])));
    assert!(!log(&[("TERM", "dumb")]).contains('\x1b'));
    let piped = Ran::of(&mut latin.walgate_command(&["log"])).exits(0);
    assert!(
        piped.stdout.contains("café") && !piped.stdout.contains('\x1b') && piped.stderr.is_empty(),
        "{piped:?}"
    );
    let ascii = log(&[("LC_ALL", "en_US.ISO-8859-1")]);
    assert!(ascii.is_ascii() && ascii.contains(r"caf\u{e9}") && ascii.contains('#'), "{ascii}");
}

#[test]
fn a_script_is_streamed_and_a_closed_pipe_ends_it_quietly() {
    let (cluster, db) = shop();
    db.exec("CREATE TABLE wide (id int PRIMARY KEY, filler text); INSERT INTO wide SELECT generate_series(1, 400), repeat('x', 100000)");
    let xid = db.transaction("DELETE FROM wide").to_string();
    let mut command = cluster.walgate_command(&["rescue", &xid, "--script"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut read = 0;
    while read < 35_000_000 {
        read += lines.next().unwrap().unwrap().len();
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status
        .lines()
        .find_map(|it| it.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))
        .unwrap();
    assert!(peak.parse::<u32>().unwrap() < 30_000, "{peak} kB");
    drop(lines);
    let ended = child.wait_with_output().unwrap();
    let errors = String::from_utf8(ended.stderr).unwrap();
    assert_eq!(ended.status.code(), Some(141));
    assert!(errors.lines().all(|it| it.starts_with("walgate is ")), "{errors}");
}
