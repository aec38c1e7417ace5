//! Finds the topics that a statement names, and lets unquoted names match in any case.
//!
//! DataFusion lowers every unquoted name, so `userId` would miss its column. Such names are respelled and quoted
//! before it sees them.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::TableReference;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, ObjectName, ObjectNamePart, Select, SelectItem, TableFactor, Visit, VisitMut, Visitor,
    VisitorMut,
};
use esker_types::{Namespace, Result, TopicName};

use super::statement::inner;
use crate::errors;

const CONTINUE: ControlFlow<Infallible> = ControlFlow::Continue(());

/// One mention of a topic.
pub(super) struct Mention(ObjectName);

impl Mention {
    /// In the order in which the statement has them.
    pub fn all(statement: &mut Statement) -> Result<Vec<Self>> {
        let (tables, _) = resolve_table_references(statement, true).map_err(errors::of_planning)?;
        let mut found = Found::default();
        let _ = Visit::visit(inner(statement)?, &mut found);
        let is_table = |mention: &Self| mention.reference().is_ok_and(|reference| tables.contains(&reference));
        Ok(found.relations.into_iter().map(Self).filter(is_table).collect())
    }

    /// The name under which DataFusion looks for it.
    pub fn reference(&self) -> Result<TableReference> {
        object_name_to_table_reference(self.0.clone(), true).map_err(errors::of_planning)
    }

    /// The topic as it is written, and as it is with unquoted parts in lower case.
    pub fn topics(&self) -> Result<[TopicName; 2]> {
        let written = object_name_to_table_reference(self.0.clone(), false).map_err(errors::of_planning)?;
        Ok([topic_of(&written)?, topic_of(&self.reference()?)?])
    }

    pub fn respell(&mut self, spellings: &mut Spellings) {
        let _ = VisitMut::visit(&mut self.0, spellings);
    }
}

fn topic_of(reference: &TableReference) -> Result<TopicName> {
    match reference {
        TableReference::Bare { table } => table.parse(),
        TableReference::Partial { schema, table } => TopicName::new(Namespace::default().tenant(), schema, table),
        TableReference::Full { catalog, schema, table } => TopicName::new(catalog, schema, table),
    }
}

#[derive(Default)]
struct Found {
    relations: Vec<ObjectName>,
    aliases: Vec<String>,
}

impl Visitor for Found {
    type Break = Infallible;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Infallible> {
        if let ast::Statement::ExplainTable { table_name, .. } = statement {
            self.relations.push(table_name.clone());
        }
        CONTINUE
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, args: None, .. } = table {
            self.relations.push(name.clone());
        }
        CONTINUE
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.aliases.push(alias.value.clone());
            }
        }
        CONTINUE
    }
}

/// The spellings of each name, by its lower case.
pub(super) struct Spellings(HashMap<String, Vec<String>>);

impl Spellings {
    /// Columns decide how a name is spelled, then the members of their structs; failing that, the first alias does.
    pub fn new(statement: &ast::Statement, columns: &[FieldRef]) -> Self {
        let mut spellings = HashMap::<_, Vec<_>>::new();
        let mut fields: VecDeque<_> = columns.iter().collect();
        while let Some(field) = fields.pop_front() {
            spellings.entry(field.name().to_lowercase()).or_default().push(field.name().clone());
            fields.extend(members(field.data_type()));
        }
        let mut found = Found::default();
        let _ = Visit::visit(statement, &mut found);
        for alias in found.aliases {
            spellings.entry(alias.to_lowercase()).or_insert_with(|| vec![alias]);
        }
        Self(spellings)
    }

    pub fn apply(&mut self, statement: &mut ast::Statement) {
        let _ = VisitMut::visit(statement, self);
    }
}

fn members(of: &DataType) -> &[FieldRef] {
    match of {
        DataType::Struct(members) => members,
        DataType::List(item) => members(item.data_type()),
        DataType::Map(entries, _) => members(entries.data_type()).last().map_or(&[], |it| members(it.data_type())),
        _ => &[],
    }
}

impl VisitorMut for Spellings {
    type Break = Infallible;

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Infallible> {
        if ident.quote_style.is_none()
            && let Some(known) = self.0.get(&ident.value.to_lowercase())
            && let Some(spelling) = known.iter().find(|spelling| **spelling == ident.value).or(known.first())
        {
            ident.value.clone_from(spelling);
            ident.quote_style = spelling.contains(|letter: char| letter.is_ascii_uppercase()).then_some('"');
        }
        CONTINUE
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Function(function) = expr {
            restore_function(&mut function.name);
        }
        CONTINUE
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, args: Some(_), .. } = table {
            restore_function(name);
        }
        CONTINUE
    }
}

/// A column named `Count` must not hide the function.
fn restore_function(name: &mut ObjectName) {
    if let [ObjectNamePart::Identifier(ident)] = &mut name.0[..] {
        ident.value.make_ascii_lowercase();
        ident.quote_style = None;
    }
}
