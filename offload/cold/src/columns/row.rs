//! Sorts the members of one value after another into a cell for each known field.

use std::collections::HashMap;

use esker_types::limits;

use super::scanner::Scanner;
use super::value::{Value, unescape};

/// Enough for every typed field among many that are not.
const PREDICTED_MEMBERS: usize = 4 * limits::TYPED_FIELDS + limits::DECLARED_FIELDS;

#[derive(Clone, Copy)]
enum Place {
    Cell(usize),
    Unknown,
    Overlong,
}

#[derive(Default)]
pub(super) struct RowReader<'a> {
    cell_of: HashMap<String, usize>,
    /// The source text of the previous row's keys, in order. The next row nearly always has the same.
    predicted: Vec<(&'a str, Place)>,
    cells: Vec<Value<'a>>,
    unescaped: String,
}

impl<'a> RowReader<'a> {
    /// Cells are in the order of `keys`.
    pub fn new<'k>(keys: impl Iterator<Item = &'k str>) -> Self {
        let mut reader = Self::default();
        keys.for_each(|key| reader.add(key));
        reader
    }

    pub fn add(&mut self, key: &str) {
        self.cell_of.insert(key.to_owned(), self.cells.len());
        self.cells.push(Value::Null);
        self.predicted.clear();
    }

    pub fn cells(&self) -> &[Value<'a>] {
        &self.cells
    }

    /// Fills the cells, all with null unless `value` is a JSON object. True if it has a field that could have a
    /// cell and has none.
    pub fn read(&mut self, value: Option<&'a [u8]>) -> bool {
        self.cells.fill(Value::Null);
        let (mut position, mut unknown) = (0, false);
        let object = value.and_then(Scanner::new).and_then(|scanner| {
            scanner.object(|scanner| {
                let place = match self.predicted.get(position) {
                    Some(&(source, place)) if scanner.literal(source).is_some() => place,
                    _ => self.look_up(scanner.string()?, position),
                };
                position += 1;
                let value = scanner.member_value()?;
                match place {
                    Place::Cell(cell) => self.cells[cell] = value,
                    Place::Unknown => unknown = true,
                    Place::Overlong => {}
                }
                Some(())
            })
        });
        if object.is_none() {
            self.cells.fill(Value::Null);
        }
        object.is_some() && unknown
    }

    /// Gives cells to those unknown fields of a JSON object that `admit` takes.
    pub fn add_fields(&mut self, value: Option<&[u8]>, mut admit: impl FnMut(&str) -> bool) {
        let mut buffer = String::new();
        value.and_then(Scanner::new).and_then(|scanner| {
            scanner.object(|scanner| {
                let key = key_of(scanner.string()?, &mut buffer);
                if matches!(place_of(&self.cell_of, key), Place::Unknown) && admit(key) {
                    self.add(key);
                }
                scanner.member_value().map(drop)
            })
        });
    }

    fn look_up(&mut self, string: (&'a str, bool), position: usize) -> Place {
        let place = place_of(&self.cell_of, key_of(string, &mut self.unescaped));
        if let Some(prediction) = self.predicted.get_mut(position) {
            *prediction = (string.0, place);
        } else if position < PREDICTED_MEMBERS {
            self.predicted.push((string.0, place));
        }
        place
    }
}

fn key_of<'k>((quoted, escaped): (&'k str, bool), buffer: &'k mut String) -> &'k str {
    let inside = &quoted[1..quoted.len() - 1];
    if escaped { unescape(inside, buffer) } else { inside }
}

fn place_of(cell_of: &HashMap<String, usize>, key: &str) -> Place {
    if key.len() > limits::FIELD_NAME_BYTES {
        return Place::Overlong;
    }
    cell_of.get(key).map_or(Place::Unknown, |&cell| Place::Cell(cell))
}
