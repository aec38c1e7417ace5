//! Adds the casts without which DataFusion would refuse `upper(_key)`, or the sum of a field that has only been null.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use arrow::datatypes::FieldRef;
use datafusion::functions::{regex, string, unicode};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    Statement, Value, VisitMut, VisitorMut,
};
use esker_types::envelope;

use super::statement::last_name;

/// Those that count bytes take binary as it is.
static TEXT_FUNCTIONS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let functions = [string::functions(), unicode::functions(), regex::functions()].concat();
    let names = functions.iter().flat_map(|it| it.aliases().iter().cloned().chain([it.name().to_owned()]));
    names.filter(|name| !matches!(name.as_str(), "octet_length" | "bit_length")).collect()
});

/// `columns` are those of all the statement's tables.
pub(super) fn add(statement: &mut Statement, columns: &[FieldRef]) {
    let names = |untyped: bool| -> HashSet<_> {
        columns.iter().filter(|it| it.data_type().is_null() == untyped).map(|it| it.name().to_lowercase()).collect()
    };
    let _ = statement.visit(&mut Caster { untyped: &names(true) - &names(false) });
}

struct Caster {
    untyped: HashSet<String>,
}

impl VisitorMut for Caster {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        use BinaryOperator::{PGRegexIMatch, PGRegexMatch, PGRegexNotIMatch, PGRegexNotMatch};
        match expr {
            Expr::Function(function) => {
                let name = last_name(&function.name);
                if TEXT_FUNCTIONS.contains(&name) {
                    arguments(&mut function.args).for_each(as_text);
                } else if matches!(name.as_str(), "sum" | "avg" | "mean") {
                    let untyped = |it: &&mut Expr| column_name(it).is_some_and(|name| self.untyped.contains(&name));
                    let as_number = |it| cast(it, DataType::Double(ExactNumberInfo::None));
                    arguments(&mut function.args).filter(untyped).for_each(as_number);
                }
            }
            Expr::BinaryOp {
                left: text,
                op: PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch,
                ..
            }
            | Expr::Substring { expr: text, .. }
            | Expr::Trim { expr: text, .. }
            | Expr::Position { r#in: text, .. } => as_text(text),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn arguments(arguments: &mut FunctionArguments) -> impl Iterator<Item = &mut Expr> {
    let list = if let FunctionArguments::List(list) = arguments { &mut list.args[..] } else { &mut [] };
    list.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    })
}

fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.to_lowercase()),
        _ => None,
    }
}

fn as_text(expr: &mut Expr) {
    if matches!(column_name(expr).as_deref(), Some(envelope::KEY | envelope::VALUE)) {
        cast(expr, DataType::Text);
    }
}

fn cast(expr: &mut Expr, data_type: DataType) {
    let operand = Box::new(std::mem::replace(expr, Expr::value(Value::Null)));
    *expr = Expr::Cast { kind: CastKind::Cast, expr: operand, data_type, format: None };
}
