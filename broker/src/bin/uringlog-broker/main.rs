//! The `uringlog-broker` program: an engine and its endpoint. The manual is `docs/broker.md`.

mod cli;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use uringlog::{Engine, EngineConfig, Wait};
use uringlog_broker::{Broker, BrokerConfig};

const FAILURE: u8 = 1;
const WRONG_CALL: u8 = 2;

fn serve(dir: &Path, engine: EngineConfig, broker: BrokerConfig) -> Result<()> {
    let has_come = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        // A second one ends it at once.
        flag::register_conditional_shutdown(signal, FAILURE.into(), Arc::clone(&has_come))?;
        flag::register(signal, Arc::clone(&has_come))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let engine = Engine::open(dir, engine)?;
    let broker = Broker::start(&engine, broker)?;
    let mut news = format!("listening on {}\n", broker.address());
    if let Some(address) = broker.metrics_address() {
        news += &format!("metrics on http://{address}/metrics\n");
    }
    let _nobody_need_be_reading = io::stdout().write_all(news.as_bytes());
    signals.forever().next();
    let closed = broker.close().wait();
    engine.close().wait()?;
    Ok(closed?)
}

fn main() -> ExitCode {
    let cli = cli::Cli::read();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_ansi(false)
        .with_writer(io::stderr)
        .init();
    // The limits on files and connections follow from this one.
    let limit = getrlimit(Resource::Nofile);
    let _the_lower_one_will_do =
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    let outcome =
        cli.configs().map_err(|error| (error, WRONG_CALL)).and_then(|(engine, broker)| {
            serve(&cli.dir, engine, broker).map_err(|error| {
                let is_wrong_call =
                    matches!(error.downcast_ref(), Some(uringlog::Error::InvalidSetting { .. }));
                (error, if is_wrong_call { WRONG_CALL } else { FAILURE })
            })
        });
    let Err((error, code)) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    code.into()
}
