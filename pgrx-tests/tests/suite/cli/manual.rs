//! The README, the getting-started page and the command line's page, run as pasted. What a page shows as
//! the output must be the output, apart from its numbers and its chart.

use std::fs;

use walgate_tests::{Cluster, Terminal, bindir};

/// A reader who pastes each block in turn: SQL into psql, and commands into a shell.
struct Reader {
    cluster: Cluster,
    printed: String,
}

impl Reader {
    fn new() -> Self {
        Self { cluster: Cluster::with(&[("wal_level", "replica")]), printed: String::new() }
    }

    fn follow(&mut self, page: &str) {
        for block in page.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sql", text) => self.printed = self.cluster.psql(text),
                ("ini", text) => self.configure(text),
                // These are what builds and installs the server under test.
                ("sh", text) if text.starts_with("make") => {}
                ("sh", text) => self.printed = text.lines().map(|it| self.type_in(it)).collect(),
                ("console", text) => {
                    for exchange in format!("\n{text}").split("\n$ ").skip(1) {
                        let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                        assert_alike(shown, &self.type_in(command));
                    }
                }
                (_, shown) => assert_alike(shown, &self.printed),
            }
        }
    }

    fn configure(&self, lines: &str) {
        let has_list = self
            .cluster
            .value("SELECT current_setting('output_plugin_libraries', true) IS NOT NULL")
            == "t";
        let lines =
            Vec::from_iter(lines.lines().filter(|it| has_list || !it.starts_with("output_plugin")));
        let path = self.cluster.data_dir().join("postgresql.conf");
        fs::write(&path, fs::read_to_string(&path).unwrap() + &lines.join("\n") + "\n").unwrap();
        self.cluster.restart();
        if lines.iter().any(|it| it.starts_with("walgate.keep")) {
            let aside = self.cluster.create_database("aside").connect();
            aside.exec("CREATE EXTENSION walgate");
            aside.wait_until("SELECT bool_and(protected) FROM walgate.protection");
        }
    }

    /// Answers yes, and stops a stream once it has a transaction.
    fn type_in(&self, line: &str) -> String {
        let mut shell = std::process::Command::new("bash");
        let template = self.cluster.walgate_command(&[]);
        for (name, value) in template.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        let path = format!("{}:{}", bindir().display(), std::env::var("PATH").unwrap());
        shell
            .args(["-c", line])
            .env("PATH", path)
            .env("PSQL_PAGER", "")
            .current_dir(self.cluster.dir());
        let mut terminal = Terminal::start(&shell, 100);
        if line.starts_with("pg_recvlogical") && line.contains("--start") {
            terminal.wait_for(r#""op":"commit""#);
            let printed = terminal.text();
            drop(terminal);
            self.cluster.connect().wait_until("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active AND plugin = 'walgate')");
            return printed;
        }
        if line.starts_with("walgate rescue")
            && !["--yes", "--dry-run", "--script"].iter().any(|it| line.contains(it))
        {
            terminal.wait_for("[y/N]");
            terminal.press("y\n");
        }
        terminal.exits(0)
    }
}

/// Each line that is shown must have been printed, in that order.
#[track_caller]
fn assert_alike(shown: &str, printed: &str) {
    let outline = |line: &str| {
        let words = line.split(|it: char| !it.is_alphabetic());
        // A word in capitals may be a part of an LSN.
        Vec::from_iter(words.filter(|it| it.contains(|it| !('A'..='F').contains(&it)))).join(" ")
    };
    let mut rest = printed.lines().map(outline);
    for line in
        shown.lines().filter(|it| !it.contains("rows written per") && !outline(it).is_empty())
    {
        assert!(rest.any(|it| it == outline(line)), "{line:?} is not in:\n{printed}");
    }
}

#[test]
fn the_readme_runs_as_pasted() {
    let mut reader = Reader::new();
    reader.follow(include_str!("../../../../README.md"));
    assert_eq!(reader.cluster.value("SELECT count(*) FROM orders"), "500");
}

#[test]
fn getting_started_and_then_the_command_lines_page_run_as_pasted() {
    let mut reader = Reader::new();
    reader.follow(include_str!("../../../../docs/getting-started.md"));
    assert_eq!(
        reader.cluster.value("SELECT count(*) FROM users WHERE email LIKE '%@example.com'"),
        "1000"
    );
    reader.follow(include_str!("../../../../docs/command-line.md"));
}
