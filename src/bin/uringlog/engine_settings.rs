//! Engine settings from `--profile`, the flags and `--set`, each of which overrides those before.

use anyhow::Result;
use uringlog::{EngineConfig, Error, TopicConfig};

use crate::cli::StoreArgs;
use crate::excerpt::{Excerpt, path_excerpt};
use crate::failure::{suggestion, wrong_call};

pub fn resolve<'a>(
    args: &StoreArgs,
    settings: impl Iterator<Item = &'a String>,
) -> Result<EngineConfig> {
    // Unpinned, since it is likely to run beside the service that owns the CPUs.
    let mut config = EngineConfig::default().shards(1).pin(false).background_maintenance(false);
    if let Some(path) = &args.profile {
        config = config.load_profile(path).map_err(|error| match error {
            Error::Io { .. } => error.into(),
            _ => refuse(&format!("--profile {}", path_excerpt(path)), &error),
        })?;
    }
    if let Some(backend) = args.backend {
        config = config.backend(backend);
    }
    if let Some(mode) = args.io {
        config = config.write_mode(mode);
    }
    if let Some(shards) = args.shards {
        config = config.shards(shards);
    }
    if args.background_maintenance {
        config = config.background_maintenance(true);
    }
    for setting in settings {
        let malformed = || wrong_call(format!("--set {}: expected NAME=VALUE", Excerpt(setting)));
        let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
        config = config.set(name.trim(), value).map_err(|error| refuse("--set", &error))?;
    }
    Ok(config)
}

fn refuse(place: &str, error: &Error) -> anyhow::Error {
    let hint = match error {
        Error::UnknownSetting { name, .. } if TopicConfig::default().get(name).is_some() => {
            "; it is a topic's, so give it to `topic create` or `topic alter` with --config".into()
        }
        Error::UnknownSetting { name, .. } => suggestion(name, EngineConfig::setting_names()),
        _ => String::new(),
    };
    wrong_call(format!("{place}: {error}{hint}"))
}
