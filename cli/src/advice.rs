//! What to do next, in the command line's words. The server's hints speak of SQL functions and their arguments.

use crate::arguments::Connection;
use crate::libpq::Report;

const REWORDINGS: &[(&str, &str)] = &[
    ("The column \"undoes\" of walgate.log() has them.", "The preview lists them."),
    ("the arguments against walgate.changes()", "the flags against what `walgate show` lists"),
    ("walgate.preview shows", "With --dry-run, it shows"),
    ("SELECT * FROM walgate.log()", "`walgate log`"),
    ("SELECT walgate.preserve()", "`walgate preserve`"),
    ("SELECT walgate.release()", "`walgate release`"),
    ("Call walgate.preserve()", "Run `walgate preserve`"),
    ("walgate.log()", "`walgate log`"),
    ("Use walgate.rescue.", "Run it without --script."),
    ("With skip or overwrite", "With --on-conflict skip or overwrite"),
    ("With skip,", "With --on-conflict skip,"),
    ("to the array", "to the command"),
    ("in the array", "in the command"),
    (
        "Ask for other tables, or for a later time.",
        "Choose others with --table, or give a later --since.",
    ),
    (
        "Give it as walgate.pending, the stream or pg_current_xact_id() shows it.",
        "Give it as `walgate log` shows it.",
    ),
    ("exclude_columns", "--exclude-columns"),
    (
        "If WAL is archived, set restore_command",
        "Try a later time. If WAL is archived, set restore_command",
    ),
];

/// The SQL arguments that a flag stands for.
const ARGUMENTS: [&str; 5] = ["tables", "columns", "exclude_columns", "condition", "counters"];

#[derive(Clone)]
pub struct Advice {
    /// The flags that lead to the same database, each after a space.
    connection: String,
}

impl Advice {
    pub fn new(connection: &Connection) -> Self {
        let Connection { dbname, host, port, username, .. } = connection;
        let flags = [("-h", host), ("-p", port), ("-U", username), ("-d", dbname)];
        let flags = flags.into_iter().filter_map(|(flag, value)| {
            let value = value.as_deref()?;
            let shown = if may_have_password(value) { "DATABASE".into() } else { quoted(value) };
            Some(format!(" {flag} {shown}"))
        });
        Self { connection: flags.collect() }
    }

    /// A command to paste. It goes to the database that this one went to.
    pub fn command(&self, arguments: &[impl AsRef<str>]) -> String {
        let words = Vec::from_iter(arguments.iter().map(|it| quoted(it.as_ref())));
        format!("walgate {}{}", words.join(" "), self.connection)
    }

    pub fn message(&self, report: &Report) -> String {
        ARGUMENTS.iter().fold(report.message.trim().into(), |message: String, name| {
            let flag = format!("--{}", name.replace('_', "-"));
            message.replace(&format!("argument \"{name}\""), &flag)
        })
    }

    /// The server's own, or else one for that kind of error.
    pub fn hint(&self, report: &Report) -> Option<String> {
        let usual = match report.code.as_deref() {
            None => "Nothing was changed. Check that the server is running, and try again.",
            Some("42501") => "Connect as a superuser, with -U.",
            Some("25006") => {
                "Connect to the primary. A standby can only write the undo, with --script."
            }
            Some("40P01" | "55P03" | "57014" | "57P01") => "Nothing was changed. Try again.",
            Some("23502" | "23514") => {
                "Nothing was changed. Mend that row, leave it out with --condition, or drop the constraint for a moment."
            }
            Some("23503" | "23505" | "23P01") => {
                "Nothing was changed. Mend that row, or leave it out with --on-conflict skip."
            }
            Some("42883") if report.message.contains("walgate.") => {
                "Use the walgate command of the same release as the server's walgate."
            }
            Some(_) => "",
        };
        let is_misleading = report.code.as_deref() == Some("42883") && !usual.is_empty();
        let hint = report.hint.as_deref().filter(|_| !is_misleading).unwrap_or(usual);
        (!hint.is_empty()).then(|| self.reword(hint))
    }

    /// Commands come out between backticks.
    pub fn reword(&self, text: &str) -> String {
        let text =
            REWORDINGS.iter().fold(text.into(), |text: String, (sql, own)| text.replace(sql, own));
        let text = on_conflict_as_flag(&rescues_as_commands(&text));
        let parts = text.split('`').enumerate().map(|(nth, part)| {
            let is_command = nth % 2 == 1 && part.starts_with("walgate ");
            format!("{part}{}", if is_command { &self.connection } else { "" })
        });
        Vec::from_iter(parts).join("`")
    }
}

/// A call with only transactions becomes a command. One that names a slot has no such form.
fn rescues_as_commands(text: &str) -> String {
    const CALL: &str = "SELECT * FROM walgate.rescue(";
    let command = text.split_once(CALL).and_then(|(before, rest)| {
        let (xids, after) = rest.split_once(");")?;
        let xids = xids.trim_matches(['\'', '{', '}']);
        let is_list = xids.chars().all(|it| it.is_ascii_digit() || ", ".contains(it));
        let xids = xids.replace(", ", ",").replace(',', " ");
        is_list.then(|| format!("{before}`walgate rescue {xids}`{after}"))
    });
    command.unwrap_or_else(|| text.into())
}

/// Turns "'skip' or 'overwrite' as on_conflict" into "--on-conflict skip or overwrite".
fn on_conflict_as_flag(text: &str) -> String {
    let Some((before, after)) = text.split_once(" as on_conflict") else { return text.into() };
    let words = Vec::from_iter(before.split(' '));
    let is_value = |word: &&&str| word.starts_with('\'') || **word == "or";
    let (sentence, values) =
        words.split_at(words.len() - words.iter().rev().take_while(is_value).count());
    let values = values.join(" ").replace('\'', "");
    format!("{} --on-conflict {values}{}", sentence.join(" "), on_conflict_as_flag(after))
}

/// A URI can spell a parameter's name with escapes.
fn may_have_password(connection: &str) -> bool {
    let user = connection.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
    let parameters = connection.split_once('?').map_or("", |it| it.1);
    connection.contains("password")
        || parameters.contains('%')
        || user.is_some_and(|it| it.0.contains(':'))
}

/// One word for a shell.
fn quoted(word: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.,:/+@".contains(it);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
