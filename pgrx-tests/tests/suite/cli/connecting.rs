//! It connects as psql does, and its help needs no server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use walgate_tests::{Cluster, Ran, Terminal, bindir};

use super::assert_has;

/// The role `dba` needs a password, and the database `shop` is the only one with the extension.
fn guarded() -> Cluster {
    let cluster = Cluster::builder().tcp().start();
    cluster.exec("CREATE ROLE dba LOGIN SUPERUSER PASSWORD 'sésame'");
    cluster.create_database("shop").exec("CREATE EXTENSION walgate; CREATE TABLE t ()");
    let rules = "local all postgres trust\nlocal all all scram-sha-256\nhost all all 127.0.0.1/32 scram-sha-256\n";
    fs::write(cluster.data_dir().join("pg_hba.conf"), rules).unwrap();
    cluster.reload();
    cluster
}

#[test]
fn flags_uris_service_files_and_pgpass_lead_to_the_database() {
    let cluster = guarded();
    let (port, socket) = (cluster.port().to_string(), cluster.dir().to_str().unwrap());
    let (passwords, services) =
        (cluster.dir().join(".pgpass"), cluster.dir().join(".pg_service.conf"));
    fs::write(&passwords, format!("*:{port}:shop:dba:sésame\n")).unwrap();
    fs::set_permissions(&passwords, fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(&services, format!("[night]\nhost=127.0.0.1\nport={port}\ndbname=shop\nuser=dba\n"))
        .unwrap();
    let log = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = cluster.walgate_command(&[&["log"], flags].concat());
        // Without its own settings, it goes to a folder of this cluster's that has no socket.
        command.env("PGHOST", cluster.data_dir()).envs(variables.iter().copied());
        Ran::of(&mut command)
    };
    let home = [
        ("HOME", socket),
        ("PGPASSFILE", passwords.to_str().unwrap()),
        ("PGSERVICEFILE", services.to_str().unwrap()),
    ];

    let flags = ["-h", socket, "-p", &port, "-U", "dba", "-d", "shop"];
    assert_has(&log(&flags, &home).ok(), &["shop, ", "created t", &flags.join(" ")]);
    assert_has(&log(&flags, &[("PGPASSWORD", "sésame")]).ok(), &["shop, "]);
    assert_has(&log(&["-d", "service=night"], &home).ok(), &["shop, "]);
    assert_has(&log(&[], &[&home[..], &[("PGSERVICE", "night")]].concat()).ok(), &["shop, "]);
    for with_password in [
        format!("postgresql://dba:s%C3%A9same@127.0.0.1:{port}/shop"),
        format!("host=127.0.0.1 port={port} user=dba dbname=shop password=sésame"),
    ] {
        let drawn = log(&["-d", &with_password], &[]).ok();
        assert!(drawn.contains("-d DATABASE") && !drawn.contains("same"), "{drawn}");
    }

    assert_has(&log(&[], &[]).exits(3).stderr, &["cannot connect", "check -h, -p, -U and -d"]);
    assert_has(&log(&flags, &[]).exits(3).stderr, &["no password supplied", "~/.pgpass"]);
    let tls = log(&["-d", "service=night sslmode=require", "--json"], &home).exits(3);
    assert_has(tls.json()["error"]["detail"].as_str().unwrap(), &["does not support SSL"]);
}

#[test]
fn a_password_is_asked_for_and_not_shown() {
    let cluster = guarded();
    let start = |flags: &[&str]| {
        Terminal::start(
            &cluster.database("shop").as_user("dba").walgate_command(&[&["log"], flags].concat()),
            200,
        )
    };
    let answered = |keys: &str| {
        let mut terminal = start(&[]);
        terminal.wait_for("Password for user dba: ");
        walgate_tests::wait_until("no echo", || !terminal.echoes());
        terminal.press(keys);
        terminal
    };
    let drawn = answered("sésame\n").exits(0);
    assert!(drawn.contains("shop, ") && !drawn.contains("same"), "{drawn}");
    assert_has(&answered("wrong\n").exits(3), &["password authentication failed"]);
    let mut interrupted = answered("sé\x03");
    interrupted.exits(130);
    assert!(interrupted.echoes());
    assert!(!start(&["-w"]).exits(3).contains("Password for"));
}

#[test]
fn each_command_has_examples_and_completions() {
    let run = |arguments: &[&str]| Ran::of(Command::new(bindir().join("walgate")).args(arguments));
    assert_has(&run(&["--help"]).ok(), &["Exit codes", "walgate rescue XID"]);
    for command in ["status", "preserve", "release", "log", "show", "rescue", "completions"] {
        let help = run(&[command, "--help"]).ok();
        assert_has(&help, &["Examples", &format!("walgate {command}"), "--json"]);
        assert!(help.lines().all(|it| it.len() <= 80), "{help}");
    }
    for wrong in [
        &["rescue"][..],
        &["rescue", "seven"],
        &["rescue", "7", "--since", "2h"],
        &["rescue", "--role", "app"],
        &["rescue", "7", "--yes", "--tables", ""],
        &["rescue", "7", "--on-conflict", "hope"],
    ] {
        run(wrong).exits(2);
    }
    let complete = r#"source <("$0" completions bash); COMP_WORDS=(walgate rescue --on-conflict m); COMP_CWORD=3
                      _walgate walgate m --on-conflict; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Ran::of(Command::new("bash").args(["-c", complete]).arg(bindir().join("walgate"))).ok(),
        "merge\n"
    );
    assert_has(&run(&["completions", "zsh"]).ok(), &["#compdef walgate"]);
    assert_has(
        run(&["completions", "fish", "--json"]).json()["script"].as_str().unwrap(),
        &["-l exclude-columns"],
    );
}
