//! `esker serve --config FILE`. The file's keys become the flags' defaults, so one parser checks every source,
//! and a flag beats a variable, which beats the file.

use std::path::{Path, PathBuf};

use clap::Command;
use clap::error::ErrorKind;

const SERVE: &str = "serve";
const CONFIG: &str = "config";

pub fn with_defaults_from_file(mut command: Command) -> Result<Command, clap::Error> {
    let matches = command.clone().ignore_errors(true).try_get_matches().ok();
    let path = matches.and_then(|matches| matches.subcommand_matches(SERVE)?.get_one::<PathBuf>(CONFIG).cloned());
    let (Some(path), Some(serve)) = (path, command.find_subcommand_mut(SERVE)) else { return Ok(command) };
    *serve = apply(serve.clone(), &path)
        .map_err(|cause| clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {cause}\n", path.display())))?;
    Ok(command)
}

fn apply(mut serve: Command, path: &Path) -> Result<Command, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let (encoding, bom) = encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom..]);
    let table: toml::Table = text.ok_or("the file is not UTF-8")?.parse().map_err(|error| format!("{error}"))?;
    let flags: Vec<String> = serve.get_arguments().filter_map(|flag| Some(flag.get_long()?.to_owned())).collect();
    let flags: Vec<&str> = flags.iter().map(String::as_str).filter(|flag| *flag != CONFIG).collect();
    let mut seen = Vec::new();
    for (key, value) in &table {
        let flag = key.to_ascii_lowercase().replace('_', "-");
        if !flags.contains(&flag.as_str()) {
            return Err(format!("unknown key {key:?}; the keys are {}", flags.join(", ")));
        }
        if seen.contains(&flag) {
            return Err(format!("{flag} is set twice"));
        }
        let value =
            as_flag_value(value).ok_or_else(|| format!("{key} must be a string, a number, true, false or a list"))?;
        let alone = serve.clone().try_get_matches_from([SERVE.to_owned(), format!("--{flag}={value}")]);
        if let Err(error) = alone {
            let cause = std::error::Error::source(&error).map_or_else(|| error.kind().to_string(), ToString::to_string);
            return Err(format!("{key}: {cause}"));
        }
        serve = serve.mut_arg(flag.replace('-', "_"), |flag| flag.default_value(value));
        seen.push(flag);
    }
    Ok(serve)
}

fn as_flag_value(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Boolean(truth) => Some(truth.to_string()),
        toml::Value::Array(items) => Some(items.iter().map(as_flag_value).collect::<Option<Vec<_>>>()?.join(",")),
        _ => None,
    }
}
