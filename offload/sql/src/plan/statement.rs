//! Parses one read-only statement, and refuses what would be too costly to plan.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::error::DataFusionError;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, Expr, ObjectName, Query, Select, SetExpr, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use esker_types::units::format_size;
use esker_types::{Error, Result, limits};

use super::show_tables::ShowTables;
use crate::errors;

pub(crate) fn check_length(sql: &str) -> Result<()> {
    let limit = limits::SQL_BYTES as u64;
    if sql.len() as u64 > limit {
        let message = format!("the query has {} bytes, over the limit of {}", sql.len(), format_size(limit));
        return Err(Error::too_large(message).with("limit_bytes", limit));
    }
    Ok(())
}

pub(super) fn parse(sql: &str) -> Result<Statement> {
    let sql = sql.trim_start_matches('\u{feff}');
    check_terms(sql)?;
    let parsed = DFParserBuilder::new(sql)
        .with_recursion_limit(limits::SQL_NESTING)
        .build()
        .and_then(|mut parser| parser.parse_statements());
    let mut statements = parsed.map_err(errors::of_planning)?;
    let mut statement = statements.pop_front().ok_or_else(|| Error::invalid("the query is empty"))?;
    if !statements.is_empty() {
        return Err(Error::invalid("send one statement at a time"));
    }
    if ShowTables::of(&statement)?.is_some() {
        return Ok(statement);
    }
    match inner(&mut statement)?.visit(&mut Checker::default()) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(statement),
    }
}

/// The statement itself, or the one that it explains.
pub(super) fn inner(statement: &mut Statement) -> Result<&mut ast::Statement> {
    let explained = match statement {
        Statement::Explain(explain) => &mut *explain.statement,
        other => other,
    };
    match explained {
        Statement::Statement(inner) => Ok(inner),
        _ => Err(read_only()),
    }
}

fn read_only() -> Error {
    Error::invalid("SQL is read-only: it runs SELECT, EXPLAIN SELECT, DESCRIBE and SHOW TABLES, on topics")
}

/// The parser builds chains of any depth without recursing, but dropping one recurses.
fn check_terms(sql: &str) -> Result<()> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize();
    let tokens = tokens.map_err(|error| errors::of_planning(DataFusionError::SQL(Box::new(error.into()), None)))?;
    let free = |token: &&Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|token| !free(token)).count() > limits::SQL_TERMS {
        return Err(Error::invalid(format!("the query has over {} names, keywords and operators", limits::SQL_TERMS)));
    }
    if nesting(&tokens) > limits::SQL_NESTING {
        return Err(Error::invalid("the query is nested too deeply"));
    }
    Ok(())
}

/// At least the depth of the two things that nest without the parser's limit: `EXPLAIN EXPLAIN` and `int[][]`.
fn nesting(tokens: &[Token]) -> usize {
    let tokens: Vec<_> = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    let nests = |three: &&[&Token]| match three {
        [Token::Word(word), ..] => word.keyword == Keyword::EXPLAIN,
        [Token::RBracket, Token::LBracket, next] => !matches!(next, Token::SingleQuotedString(_)),
        _ => false,
    };
    tokens.windows(3).filter(nests).count()
}

#[derive(Default)]
struct Checker {
    depth: usize,
    copying_depth: usize,
    /// Selects and tables so far, with `WITH` queries expanded.
    relations: usize,
    /// What `relations` was when each open query began.
    open_queries: Vec<usize>,
    /// The name of each `WITH` query, by its address.
    named_queries: HashMap<*const Query, String>,
    relations_of_name: HashMap<String, usize>,
}

impl Checker {
    fn add_relations(&mut self, count: usize) -> ControlFlow<Error> {
        self.relations += count;
        within(self.relations, limits::SQL_RELATIONS, "SELECTs and tables, counting each use of a WITH query")
    }
}

fn within(count: usize, limit: usize, what: &str) -> ControlFlow<Error> {
    if count > limit {
        return ControlFlow::Break(Error::invalid(format!("the query has over {limit} {what}")));
    }
    ControlFlow::Continue(())
}

pub(super) fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|ident| ident.value.to_lowercase()).unwrap_or_default()
}

fn copies_operand(expr: &Expr) -> bool {
    match expr {
        Expr::Between { .. } => true,
        Expr::Function(function) => matches!(&*last_name(&function.name), "coalesce" | "nvl" | "ifnull"),
        _ => false,
    }
}

impl Visitor for Checker {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Error> {
        match statement {
            ast::Statement::Query(_) | ast::Statement::ExplainTable { .. } => ControlFlow::Continue(()),
            _ => ControlFlow::Break(read_only()),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.named_queries.insert(&raw const *named.query, named.alias.name.value.to_lowercase());
        }
        self.open_queries.push(self.relations);
        // The operands of a UNION need not be SELECTs.
        let (mut body, mut operands) = (&*query.body, 0);
        while let SetExpr::SetOperation { left, .. } = body {
            (body, operands) = (left, operands + 1);
        }
        within(operands, limits::SQL_RELATIONS, "operands in one UNION")?;
        self.add_relations(query.pipe_operators.len())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let inside = self.relations - self.open_queries.pop().unwrap_or(0);
        if let Some(name) = self.named_queries.remove(&(query as *const Query)) {
            let known = self.relations_of_name.entry(name).or_default();
            *known = inside.max(*known);
            // It counts where it is used.
            self.relations -= inside;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return ControlFlow::Break(read_only());
        }
        self.add_relations(1)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, .. } = table else { return self.add_relations(1) };
        self.add_relations(self.relations_of_name.get(&last_name(name)).map_or(1, |&count| count.max(1)))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.depth += 1;
        self.copying_depth += usize::from(copies_operand(expr));
        let accesses = match expr {
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
            Expr::CompoundIdentifier(parts) => parts.len().saturating_sub(2),
            _ => 0,
        };
        within(
            self.depth + accesses,
            limits::SQL_EXPRESSION_DEPTH,
            "levels in one expression; IN (…) can replace a long OR",
        )?;
        within(self.copying_depth, limits::SQL_COPYING_DEPTH, "BETWEENs or coalesces inside one another")?;
        match expr {
            Expr::Cube(sets) => within(sets.len(), limits::SQL_COPYING_DEPTH, "columns in one CUBE"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        self.copying_depth -= usize::from(copies_operand(expr));
        ControlFlow::Continue(())
    }
}
