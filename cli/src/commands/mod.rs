//! One module for each command, and for each part that several draw.

mod chart;
mod log;
mod preserve;
mod preview;
mod rescue;
mod rows;
mod search;
mod show;
mod status;
mod transactions;

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::advice::Advice;
use crate::arguments::{Arguments, Command};
use crate::failure::{Exit, Result};
use crate::interrupt;
use crate::screen::Screen;
use crate::session::Session;

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let is_json = arguments.json;
    let advice = Advice::new(&arguments.connection);
    interrupt::watch(move |failure| failure.show(&advice, is_json))?;
    let open = || Session::open(&arguments.connection);
    let with_extension = || {
        let session = open()?;
        session.require_extension().map(|()| session)
    };
    match &arguments.command {
        Command::Status => status::run(&with_extension()?, is_json),
        Command::Preserve => preserve::preserve(&open()?, is_json),
        Command::Release => preserve::release(&with_extension()?, is_json),
        Command::Log(flags) => match &flags.grep {
            Some(text) => search::run(&with_extension()?, flags, text, is_json),
            None => log::run(&with_extension()?, flags, is_json),
        },
        Command::Show(flags) => show::run(&with_extension()?, flags, is_json),
        Command::Rescue(flags) => {
            rescue::require_a_way_to_confirm(flags)?;
            rescue::run(&with_extension()?, flags, is_json)
        }
        Command::Completions { shell } => completions(*shell, is_json),
    }
}

fn completions(shell: Shell, is_json: bool) -> Result<Exit> {
    let mut script = vec![];
    clap_complete::generate(shell, &mut Arguments::command(), "walgate", &mut script);
    match is_json {
        true => Screen::output().json(&json!({ "script": String::from_utf8_lossy(&script) }))?,
        false => io::stdout().write_all(&script)?,
    }
    Ok(Exit::Done)
}
