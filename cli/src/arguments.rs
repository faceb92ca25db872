//! The commands and flags, with their help.

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

const EXAMPLES: &str = "\
After an accident:
  walgate preserve      Stop the server from letting the past go
  walgate log           Find the transaction
  walgate rescue XID    See what would come back, and confirm
  walgate release       Let the past go again

Exit codes:
  0  Done                               3    Could not connect
  1  A problem, or the server refused   4    Conflicts; nothing was changed
  2  A wrong flag or value              5    You answered no
                                        130  Interrupted; nothing was changed";

macro_rules! with_times {
    ($examples:literal) => {
        concat!(
            "Times:
  A duration back from now (10min, 2h, '1 day'), the last time that the clock
  showed 14:05, or a moment ('yesterday 10:00', 2027-01-15T10:00+01). With no
  zone, they are in the server's time zone, or in PGTZ.

Examples:
",
            $examples
        )
    };
}

/// Finds an accident in PostgreSQL, and undoes it
#[derive(Parser)]
#[command(name = "walgate", version, after_help = EXAMPLES, disable_help_flag = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Print this help
    #[arg(short = '?', long, global = true, action = ArgAction::Help, display_order = 101)]
    help: Option<bool>,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection, as for psql")]
pub struct Connection {
    /// The database, a connection string or a URI
    #[arg(short, long, global = true, display_order = 110)]
    pub dbname: Option<String>,
    /// The server's host, or its socket's folder
    #[arg(short, long, global = true, display_order = 111)]
    pub host: Option<String>,
    /// The server's port
    #[arg(short, long, global = true, display_order = 112)]
    pub port: Option<String>,
    /// The role to connect as
    #[arg(short = 'U', long, global = true, display_order = 113)]
    pub username: Option<String>,
    /// Never ask for a password
    #[arg(short = 'w', long, global = true, display_order = 114)]
    pub no_password: bool,
    /// Ask for a password before connecting
    #[arg(short = 'W', long, global = true, display_order = 115, conflicts_with = "no_password")]
    pub password: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show protection, slots, holds and alerts
    #[command(after_help = "It exits with 1 if there is a problem.

Examples:
  walgate status -d shop
  walgate status --json | jq .problems")]
    Status,
    /// Stop the server from letting the past go
    #[command(
        after_help = "Run it first after an accident. It needs no preparation and no restart, and
creates the extension if the database lacks it.

Examples:
  walgate preserve -d shop"
    )]
    Preserve,
    /// Let the past go again, after preserve
    #[command(after_help = "Examples:
  walgate release -d shop")]
    Release,
    /// Chart the writes, and list the likeliest accidents first
    #[command(after_help = with_times!("  walgate log
  walgate log --since 3h --table orders
  walgate log --since 'yesterday 22:00' --grep ann@example.com"))]
    Log(Log),
    /// Show a transaction's author, rows and conflicts
    #[command(after_help = "Examples, with an XID from walgate log:
  walgate show XID
  walgate show XID --limit 50
  walgate show --job XID")]
    Show(Show),
    /// Preview an undo, ask, and carry it out
    #[command(after_help = with_times!("  walgate rescue XID
  walgate rescue XID --on-conflict merge
  walgate rescue XID --counters stock.allocated
  walgate rescue XID --script > undo.sql
  walgate rescue --since 14:05 --application deploy --columns users.email
  walgate rescue --since 10:00 --condition 'orders: old.customer_id = 42'"))]
    Rescue(Rescue),
    /// Print the completions for a shell
    #[command(after_help = "Examples:
  source <(walgate completions bash)")]
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Times {
    /// From this time on
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<String>,
}

#[derive(Args)]
#[command(mut_arg("since", |it| it.help("From this time on [default: an hour ago]")))]
pub struct Log {
    #[command(flatten)]
    pub times: Times,
    /// Only these tables: orders, sales.*
    #[arg(long = "table", alias = "tables", value_name = "LIST", value_parser = NonEmpty::new())]
    pub tables: Vec<String>,
    /// Find text in rows' values and in statements
    #[arg(long, value_name = "TEXT", value_parser = NonEmpty::new())]
    pub grep: Option<String>,
    /// How many to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    pub limit: u32,
}

/// Which transactions are meant.
#[derive(Args)]
#[command(
    next_help_heading = "Which transactions",
    group = ArgGroup::new("which").args(["xids", "first", "job", "since"]).required(true).multiple(true)
)]
pub struct Selection {
    /// Their IDs, as log gives them
    #[arg(value_name = "XID", value_delimiter = ',', conflicts_with_all = ["first", "job", "since", "until", "role", "application"])]
    pub xids: Vec<u64>,
    /// Whatever log lists first
    #[arg(long, conflicts_with_all = ["job", "role", "application"])]
    pub first: bool,
    /// All of a job, which log lists under this XID
    #[arg(long, value_name = "XID", conflicts_with_all = ["role", "application"])]
    pub job: Option<u32>,
    #[command(flatten)]
    pub times: Times,
    /// With --since: only those of this role
    #[arg(long, value_name = "NAME", requires = "since")]
    pub role: Option<String>,
    /// With --since: only those of this application
    #[arg(long, value_name = "NAME", requires = "since")]
    pub application: Option<String>,
}

#[derive(Args)]
pub struct Show {
    /// How many rows to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    pub limit: u32,
    /// Only these tables: orders, sales.*
    #[arg(long, alias = "table", value_name = "LIST", value_parser = NonEmpty::new())]
    pub tables: Vec<String>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct Rescue {
    /// Do not ask
    // A guess is never undone unseen.
    #[arg(short, long, conflicts_with = "first")]
    pub yes: bool,
    /// Only show the preview
    #[arg(long, conflicts_with = "script")]
    pub dry_run: bool,
    /// Change nothing; print SQL that does the undo
    #[arg(long)]
    pub script: bool,
    /// Go on although it has been undone, for skipped rows
    #[arg(long)]
    pub again: bool,
    /// How many rows the preview shows
    #[arg(short = 'n', long, value_name = "N", default_value_t = 3)]
    pub limit: u32,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub choices: Choices,
}

/// An empty value, as from a shell's unset variable, is refused: it would widen the undo.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "What to undo")]
pub struct Choices {
    /// Only these tables: orders, sales.*
    #[arg(long, alias = "table", value_name = "LIST", value_parser = NonEmpty::new())]
    pub tables: Vec<String>,
    /// Only these columns of an update: users.email
    #[arg(long, value_name = "LIST", value_parser = NonEmpty::new())]
    pub columns: Vec<String>,
    /// All columns but these: *.updated_at
    #[arg(long, value_name = "LIST", value_parser = NonEmpty::new())]
    pub exclude_columns: Vec<String>,
    /// Only these changes: 'users: old.id = 42'
    #[arg(long, value_name = "RULE", value_parser = NonEmpty::new())]
    pub condition: Vec<String>,
    /// Subtract from these, keeping later increments
    #[arg(long, value_name = "LIST", value_parser = NonEmpty::new())]
    pub counters: Vec<String>,
    /// For a row that has been written since:
    ///   fail       change nothing (the default)
    ///   merge      restore its untouched columns
    ///   skip       leave it as it is
    ///   overwrite  restore it, losing that write
    ///   cascade    undo the later transactions too
    #[arg(long, value_name = "HOW", value_enum, default_value_t, ignore_case = true)]
    #[arg(verbatim_doc_comment, hide_possible_values = true, hide_default_value = true)]
    pub on_conflict: OnConflict,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnConflict {
    #[default]
    Fail,
    Merge,
    Skip,
    Overwrite,
    Cascade,
}

impl OnConflict {
    pub fn name(self) -> String {
        self.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
    }
}

/// A flag that is repeated adds to its list.
pub fn joined(values: &[String], separator: &str) -> Option<String> {
    (!values.is_empty()).then(|| values.join(separator))
}
