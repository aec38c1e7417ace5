use anyhow::Result;
use esker_types::tenancy::Tenancy;

use crate::connection::Connection;
use crate::terminal::{remark, say};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  esker tenant create acme\n  esker tenant list")]
pub struct Tenant {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the tenants that were created or have a topic
    #[command(after_help = "Example:\n  esker tenant list")]
    List,
    /// Create a tenant, unless it exists
    #[command(after_help = "Example:\n  esker tenant create acme")]
    Create(Named),
    /// Delete a tenant that has no namespace
    #[command(after_help = "Example:\n  esker tenant delete acme")]
    Delete(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The tenant's name
    #[arg(value_parser = tenant_name)]
    tenant: String,
}

pub(crate) fn tenant_name(text: &str) -> esker_types::Result<String> {
    Tenancy::check_tenant_name(text).map(|()| text.to_owned())
}

impl Tenant {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::List => client.tenants().await?.iter().try_for_each(say)?,
            Action::Create(Named { tenant }) if client.tenants().await?.contains(&tenant) => {
                remark(format!("{tenant} exists already"));
            }
            Action::Create(Named { tenant }) => {
                client.create_tenant(&tenant).await?;
                remark(format!("Created {tenant}"));
            }
            Action::Delete(Named { tenant }) => {
                client.delete_tenant(&tenant).await?;
                remark(format!("Deleted {tenant}"));
            }
        }
        Ok(())
    }
}
