use esker_client::Client;
use esker_types::Result;

/// The flags that every client command takes.
#[derive(clap::Args)]
pub struct Connection {
    /// The server, or several separated by commas
    #[arg(long, env = "ESKER_URL", default_value = "http://127.0.0.1:8080", global = true, help_heading = "Server")]
    #[arg(value_delimiter = ',', value_parser = checked_url)]
    url: Vec<String>,
    /// Bearer token
    #[arg(long, env = "ESKER_TOKEN", hide_env_values = true, global = true, help_heading = "Server")]
    token: Option<String>,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let client = Client::new(&self.url)?;
        match self.token.as_deref() {
            None | Some("") => Ok(client),
            Some(token) => client.with_token(token),
        }
    }
}

fn checked_url(text: &str) -> Result<String> {
    Client::new([text]).map(|_| text.to_owned())
}
