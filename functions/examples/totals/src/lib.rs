//! Running totals of flights. It counts each carrier's flights and minutes of delay, remembers where each aircraft
//! went last, and passes on the flights that are delayed by `{"minutes": N}` or more.

use std::borrow::Cow;
use std::sync::LazyLock;

use esker_function::{Output, Record, Result, add, config, put};
use serde::{Deserialize, Serialize};

esker_function::function!(count);

#[derive(Deserialize)]
struct Config {
    minutes: f64,
}

#[derive(Deserialize)]
struct Flight<'a> {
    #[serde(borrow)]
    carrier: Cow<'a, str>,
    tailnum: Option<&'a str>,
    dest: &'a str,
    dep_delay: Option<f64>,
}

#[derive(Serialize)]
struct Delay<'a> {
    carrier: &'a str,
    minutes: f64,
    /// Counted for each carrier.
    number: i64,
}

static CONFIG: LazyLock<serde_json::Result<Config>> = LazyLock::new(|| serde_json::from_str(&config()));

fn count(record: Record<'_>) -> Result {
    let config = CONFIG.as_ref().map_err(|error| format!("config: {error}"))?;
    let Flight { carrier, tailnum, dest, dep_delay } = serde_json::from_str(record.text()?)?;
    add(["flights/", &carrier].concat(), 1);
    if let Some(aircraft) = tailnum {
        put(aircraft, dest);
    }
    let Some(minutes) = dep_delay else { return Ok(()) };
    add(["minutes/", &carrier].concat(), minutes as i64);
    if minutes >= config.minutes {
        let delay = Delay { carrier: &carrier, minutes, number: add(["delayed/", &carrier].concat(), 1) };
        Output::like(&record).value(&serde_json::to_vec(&delay)?).emit();
    }
    Ok(())
}
