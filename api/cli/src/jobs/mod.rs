//! `esker function` and `esker connector`: what both can do.

mod connector;
mod function;

use anyhow::{Result, bail};
use esker_client::Client;
use esker_client::wire::{JobDescription, JobFigures};
use esker_types::Namespace;
use esker_types::job::{JobKind, JobName};

pub use self::connector::Connector;
pub use self::function::Function;
use crate::terminal::{printable, remark, say, table};
use crate::topic::Form;

const POLL: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(clap::Subcommand)]
enum SharedAction {
    /// List those of a namespace, and how they fare
    List {
        #[arg(value_name = "TENANT/NAMESPACE", default_value = "public/default")]
        namespace: Namespace,
    },
    /// Show its state, its figures and its settings
    Info {
        /// NAME or TENANT/NAMESPACE/NAME
        name: String,
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Stop it where it is
    Pause {
        /// NAME or TENANT/NAMESPACE/NAME
        name: String,
    },
    /// Let it go on, or have a failing one try again now
    Resume {
        /// NAME or TENANT/NAMESPACE/NAME
        name: String,
    },
}

fn listed(jobs: &[JobDescription]) -> String {
    let names = ["name", "type", "state"].map(|name| (name, false));
    let numbers = ["backlog", "read", "written", "dead letters"].map(|name| (name, true));
    let rows = jobs.iter().map(|job| {
        let JobFigures { backlog, read, written, dead_lettered, .. } = job.figures;
        let numbers = [backlog, read, written, dead_lettered].map(|number| number.to_string());
        [&job.name, &job.kind, &job.state].into_iter().cloned().chain(numbers).collect()
    });
    let causes = jobs.iter().flat_map(|job| {
        let causes = [("is failing", &job.error), ("last gave up on a record", &job.figures.last_dead_letter)];
        causes
            .into_iter()
            .filter_map(|(what, why)| Some(format!("\n{} {what}: {}", job.name, printable(why.as_ref()?))))
    });
    format!("{}{}", table(&[&names[..], &numbers].concat(), rows), causes.collect::<String>())
}

impl SharedAction {
    async fn run(self, kind: JobKind, client: &Client) -> Result<()> {
        let named = |name: &str| JobName::parse(kind, name);
        match self {
            Self::List { namespace } => match &client.jobs(kind, &namespace).await?[..] {
                [] => remark(format!("{namespace} has no {kind}s; `esker {kind} deploy` adds one")),
                jobs => say(listed(jobs))?,
            },
            Self::Info { name, output: Form::Json } => {
                say(serde_json::to_string_pretty(&client.job(&named(&name)?).await?)?)?
            }
            Self::Info { name, .. } => {
                let job = client.job(&named(&name)?).await?;
                say(format!("{}\n{:#}", listed(std::slice::from_ref(&job)), job.settings))?;
            }
            Self::Pause { name } => {
                remark(format!("Paused {}", client.set_job_paused(&named(&name)?, true).await?.name))
            }
            Self::Resume { name } => {
                remark(format!("Resumed {}", client.set_job_paused(&named(&name)?, false).await?.name))
            }
        }
        Ok(())
    }
}

/// Until it runs or fails, or for a few seconds.
async fn announce(client: &Client, name: &JobName, mut job: JobDescription) -> Result<()> {
    for _ in 0..50 {
        if job.state != "starting" {
            break;
        }
        tokio::time::sleep(POLL).await;
        job = client.job(name).await?;
    }
    if let Some(error) = job.error {
        bail!("{name} is deployed, but failing: {}", printable(&error));
    }
    remark(format!(
        "Deployed {name}, which is {}; `esker {} info {}` shows how it fares",
        job.state,
        name.kind,
        name.path()
    ));
    Ok(())
}

async fn delete(client: &Client, name: &JobName, force: bool) -> Result<()> {
    client.delete_job(name, force).await?;
    remark(format!("Deleted {name}; its topics stay"));
    Ok(())
}
