//! The `walgate` command: a client of the extension's SQL functions, which draws what they return.

#![deny(unsafe_code)]

mod advice;
mod arguments;
mod commands;
mod failure;
mod interrupt;
#[allow(unsafe_code)]
mod libpq;
mod line;
mod notices;
mod screen;
mod session;
mod times;
mod words;

use std::process::ExitCode;

use clap::Parser;

use crate::advice::Advice;
use crate::arguments::Arguments;

fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|it| it == "--json") {
            let text = error.to_string();
            let message =
                text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            failure::print_json(message, None, Some("Run it with --help."), None);
        }
        error.exit()
    });
    let exit = commands::run(&arguments).unwrap_or_else(|failure| {
        failure.show(&Advice::new(&arguments.connection), arguments.json);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
