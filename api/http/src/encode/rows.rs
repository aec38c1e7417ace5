//! A query's result as JSON, NDJSON or CSV.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use esker_client::wire::SqlColumn;
use esker_types::{Result, limits};

use super::cells::{Cells, put_csv_text, type_name};
use super::put_json;

/// A piece of the answer ends at whichever it reaches first.
const PIECE_ROWS: usize = 1024;
const PIECE_BYTES: usize = 256 * limits::KIB;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowFormat {
    Json,
    Ndjson,
    Csv,
}

pub(crate) struct RowWriter {
    format: RowFormat,
    /// What goes before each column's cell.
    labels: Vec<Vec<u8>>,
    any_written: bool,
}

impl RowWriter {
    /// Also gives what goes before the first row.
    pub fn begin(format: RowFormat, schema: &Schema) -> (Self, Vec<u8>) {
        let fields = schema.fields();
        let mut labels: Vec<_> = (0..fields.len()).map(|index| if index > 0 { vec![b','] } else { vec![] }).collect();
        let mut head = Vec::new();
        match format {
            RowFormat::Json => {
                let columns =
                    fields.iter().map(|f| SqlColumn { name: f.name().clone(), type_name: type_name(f.data_type()) });
                head.extend_from_slice(b"{\"columns\":");
                put_json(&mut head, &columns.collect::<Vec<_>>());
                head.extend_from_slice(b",\"rows\":[");
            }
            RowFormat::Ndjson => {
                for (label, name) in labels.iter_mut().zip(distinct_names(schema)) {
                    put_json(label, &name);
                    label.push(b':');
                }
            }
            RowFormat::Csv => {
                for (label, field) in labels.iter().zip(fields) {
                    head.extend_from_slice(label);
                    put_csv_text(&mut head, field.name());
                }
                head.push(b'\n');
            }
        }
        (Self { format, labels, any_written: false }, head)
    }

    /// Removes some leading rows from `rest` and gives their text.
    pub fn piece(&mut self, rest: &mut RecordBatch) -> Result<Vec<u8>> {
        let front = rest.slice(0, rest.num_rows().min(PIECE_ROWS));
        let columns = front.schema_ref().fields().iter().zip(front.columns());
        let mut columns = columns.map(|(field, array)| Cells::of(field, array)).collect::<Result<Vec<_>>>()?;
        let (mut out, mut row) = (Vec::new(), 0);
        while row < front.num_rows() && out.len() < PIECE_BYTES {
            self.row(&mut columns, row, &mut out);
            row += 1;
        }
        *rest = rest.slice(row, rest.num_rows() - row);
        Ok(out)
    }

    fn row(&mut self, columns: &mut [Cells<'_>], row: usize, out: &mut Vec<u8>) {
        let (open, close): (&[u8], &[u8]) = match self.format {
            RowFormat::Json => (if self.any_written { b",[" } else { b"[" }, b"]"),
            RowFormat::Ndjson => (b"{", b"}\n"),
            RowFormat::Csv => (b"", b"\n"),
        };
        let start = out.len();
        out.extend_from_slice(open);
        for (label, cells) in self.labels.iter().zip(columns) {
            out.extend_from_slice(label);
            if self.format == RowFormat::Csv { cells.put_csv(row, out) } else { cells.put_json(row, out) }
        }
        if out.len() == start {
            // CSV readers skip an empty line, and would lose a row that is one null.
            out.extend_from_slice(b"\"\"");
        }
        out.extend_from_slice(close);
        self.any_written = true;
    }

    pub fn end(self) -> &'static [u8] {
        if self.format == RowFormat::Json { b"]}" } else { b"" }
    }
}

/// A join can give two columns one name, and an object would keep only the last. A repeat becomes `name_2`.
fn distinct_names(schema: &Schema) -> Vec<String> {
    let mut taken: HashSet<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
    let mut seen = HashSet::new();
    let names = schema.fields().iter().map(|field| field.name()).map(|name| {
        if seen.insert(name) {
            return name.clone();
        }
        (2..).map(|number| format!("{name}_{number}")).find(|free| taken.insert(free.clone())).unwrap_or_default()
    });
    names.collect()
}
