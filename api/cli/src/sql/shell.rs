//! The interactive shell.

use anyhow::Result;
use esker_client::Client;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::statements::Statements;
use super::{StatementOptions, execute};
use crate::terminal::{OutputClosed, remark};

pub(super) async fn run(client: &Client, options: StatementOptions) -> Result<()> {
    client.ready().await?;
    remark(format!("Connected to {}. End a statement with ;  Ctrl-C cancels, Ctrl-D leaves.", client.url()));
    let (mut editor, mut statements) = (DefaultEditor::new()?, Statements::default());
    loop {
        let fresh = statements.is_between_statements();
        let prompt = if fresh { "esker> " } else { "   ... " };
        let typed;
        (typed, editor) = tokio::task::spawn_blocking(move || (editor.readline(prompt), editor)).await?;
        let line = match typed {
            Ok(line) if fresh && ["exit", "quit", "\\q"].contains(&line.trim().trim_end_matches(';')) => return Ok(()),
            Ok(line) => line + "\n",
            Err(ReadlineError::Interrupted) => {
                statements.finish();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        for statement in statements.push(&line) {
            editor.add_history_entry(format!("{statement};"))?;
            let outcome = tokio::select! {
                outcome = execute(client, &statement, options) => outcome,
                Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("the query was cancelled")),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.is::<OutputClosed>() => return Err(error),
                Err(error) => {
                    remark(format!("error: {error:#}"));
                    break;
                }
            }
        }
    }
}
