use anyhow::{Result, bail};
use esker_client::Client;
use esker_client::wire::NamespaceDescription;
use esker_types::schema::Compatibility;
use esker_types::tenancy::Policies;
use esker_types::{ColumnPolicy, ErrorCode, Keep, Namespace as Name};

use crate::connection::Connection;
use crate::tenant::tenant_name;
use crate::terminal::{remark, say};
use crate::topic::Form;
use crate::topic_settings::{Inheritable, retention_text};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  esker namespace create acme/shop --retention-time 30d\n  esker namespace list acme"
)]
pub struct Namespace {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a tenant's namespaces
    #[command(after_help = "Example:\n  esker namespace list acme")]
    List {
        /// The tenant's name
        #[arg(default_value = "public", value_parser = tenant_name)]
        tenant: String,
    },
    /// Create a namespace and its tenant, with the settings that its topics have unless they set their own
    #[command(after_help = "Examples:\n  esker namespace create acme/shop --retention-time 30d\n  \
        esker namespace create acme/shop --auto-create=false --update")]
    Create {
        /// TENANT/NAMESPACE
        namespace: Name,
        #[command(flatten)]
        flags: PolicyFlags,
        /// If the namespace exists, change the given policies
        #[arg(long)]
        update: bool,
    },
    /// Show a namespace's policies
    #[command(after_help = "Example:\n  esker namespace info acme/shop --output json")]
    Info {
        /// TENANT/NAMESPACE
        namespace: Name,
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Delete a namespace that has no topic
    #[command(after_help = "Example:\n  esker namespace delete acme/shop")]
    Delete {
        /// TENANT/NAMESPACE
        namespace: Name,
    },
}

#[derive(clap::Args)]
struct PolicyFlags {
    #[command(flatten)]
    inherited: Inheritable,
    /// The rule for new versions of schemas [default: backward]
    #[arg(long, value_name = "RULE")]
    compatibility: Option<Compatibility>,
    /// Whether a missing topic is created by its first use [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auto_create: Option<bool>,
    /// Whether Pulsar producers' repeated sequence ids are dropped [default: if they have a name]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    deduplication: Option<bool>,
}

impl Namespace {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::List { tenant } => client.namespaces(&tenant).await?.iter().try_for_each(say),
            Action::Create { namespace, flags, update } => {
                let PolicyFlags { inherited, compatibility, auto_create, deduplication } = flags;
                let given = Policies { inherited: inherited.into(), compatibility, auto_create, deduplication };
                create(&client, &namespace, given, update).await
            }
            Action::Info { namespace, output } => {
                let (name, policies) = (namespace.to_string(), client.policies(&namespace).await?);
                match output {
                    Form::Text => say(described(name, &policies)),
                    Form::Json => {
                        say(serde_json::to_string_pretty(&NamespaceDescription { name, policies: policies.into() })?)
                    }
                }
            }
            Action::Delete { namespace } => {
                client.delete_namespace(&namespace).await?;
                remark(format!("Deleted {namespace}"));
                Ok(())
            }
        }
    }
}

async fn create(client: &Client, namespace: &Name, given: Policies, update: bool) -> Result<()> {
    match client.policies(namespace).await {
        Err(error) if error.code == ErrorCode::NotFound => {
            client.set_policies(namespace, given).await?;
            remark(format!("Created {namespace}"));
        }
        Err(error) => return Err(error.into()),
        Ok(present) if given.merged_into(&present) == present => {
            remark(format!("{namespace} exists already, and is left as it is"));
        }
        Ok(_) if update => {
            client.merge_policies(namespace, given).await?;
            remark(format!("Updated {namespace}"));
        }
        Ok(_) => bail!("{namespace} exists already, with other policies; add --update to change them"),
    }
    Ok(())
}

fn described(name: String, policies: &Policies) -> String {
    let (inherited, answer) = (policies.inherited, |is_so| if is_so { "yes" } else { "no" });
    let lines = [
        ("Namespace", name),
        ("Retention", retention_text(&inherited.retention)),
        ("TTL", inherited.ttl.unwrap_or(Keep::Forever).to_string()),
        ("Columns", if inherited.columns == Some(ColumnPolicy::None) { "none" } else { "auto" }.to_owned()),
        ("Validates", answer(inherited.validate == Some(true)).to_owned()),
        ("Compatibility", policies.compatibility.unwrap_or_default().to_string()),
        ("Auto-create", answer(policies.creates_topics()).to_owned()),
        ("Deduplication", policies.deduplication.map_or("for named producers", answer).to_owned()),
    ];
    lines.map(|(label, value)| format!("{label:<15}{value}")).join("\n")
}
