//! Between DataFusion's errors and those that users see.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use esker_types::units::format_size;
use esker_types::{Error, ErrorCode};
use tokio::task::JoinError;

/// DataFusion quotes whole expressions and values.
const MESSAGE_BYTES: usize = 4000;

/// Wraps an error so that it keeps its code on the way through DataFusion.
pub(crate) fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Whatever cannot be planned is the query's fault, even when DataFusion calls it internal.
pub(crate) fn of_planning(error: DataFusionError) -> Error {
    carried(&error).unwrap_or_else(|| Error::invalid(describe(error.find_root())))
}

pub(crate) fn of_execution(error: &DataFusionError, memory_bytes: usize) -> Error {
    carried(error).unwrap_or_else(|| match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => {
            let size = format_size(memory_bytes as u64);
            let message = format!(
                "the query needs more than its part of the {size} of memory that all queries share: select fewer \
                 rows or columns, add a LIMIT, or give the server more memory ({})",
                shortened(cause)
            );
            Error::too_large(message).with("limit_bytes", memory_bytes as u64)
        }
        root @ (DataFusionError::Internal(_) | DataFusionError::IoError(_) | DataFusionError::ExecutionJoin(_)) => {
            Error::new(ErrorCode::Internal, describe(root))
        }
        root => Error::invalid(describe(root)),
    })
}

pub(crate) fn of_task(failure: JoinError) -> Error {
    let Ok(panic) = failure.try_into_panic() else { return Error::unavailable("the SQL engine has stopped") };
    let cause = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Error::internal(format!("the query failed unexpectedly: {}", shortened(cause.unwrap_or("no cause is known"))))
}

/// The `Error` among the causes of `error`.
pub(crate) fn carried(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref().cloned())
}

fn describe(error: &DataFusionError) -> String {
    match error {
        DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::RecursionLimitExceeded => "the query is nested too deeply".to_owned(),
            ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
                format!("syntax error: {}", shortened(text))
            }
        },
        DataFusionError::Internal(text) => shortened(text),
        DataFusionError::NotImplemented(text) => format!("not supported: {}", shortened(text)),
        other => shortened(&other.message()),
    }
}

fn shortened(text: &str) -> String {
    let end = text.floor_char_boundary(MESSAGE_BYTES);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
