//! The benchmark behind `cargo xtask bench`. It reads `/proc`, so it needs Linux.
//!
//! `table` lists the scenarios. `session` has their contenders take turns, `run` puts one through
//! a scenario as a `process`, `measure` turns what it reported into figures, `target` judges
//! those, and `report` and `chart` show them. The programs in `bin` play the contenders
//! of `leveret-contenders`.

mod chart;
mod contender;
mod feeder;
mod launcher;
mod measure;
mod options;
mod payload;
mod process;
mod report;
mod run;
mod scenario;
mod session;
mod stream;
mod table;
mod target;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use options::Options;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    // The session blocks its own thread freely: the feeder's I/O is on the workers.
    tokio::runtime::Runtime::new()?.block_on(session::run(options))
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("in a workspace")
}

fn cores() -> u16 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u16)
}
