use std::io::{self, Cursor, Read, Write};

use esker_cli::import::Input;

use crate::importing::{described, drain, open, resaved};

#[test]
fn lines_come_out_while_the_pipe_stays_open() {
    for (first, second) in [("{\"a\":1}", "{\"a\":2}"), ("up", "down")] {
        let (reader, mut writer) = io::pipe().unwrap();
        write!(writer, "{first}\n{}", &second[..2]).unwrap();
        let mut import = open(Input::pipe("pipe", reader), "").unwrap();
        assert_eq!(described(&import.next_batch().unwrap().unwrap()), [first]);
        write!(writer, "{}\n\n", &second[2..]).unwrap();
        assert_eq!(described(&import.next_batch().unwrap().unwrap())[0], second);
    }
}

#[test]
fn an_array_is_recognised_from_its_first_line_alone() {
    let (reader, mut writer) = io::pipe().unwrap();
    writeln!(writer, "[").unwrap();
    let import = open(Input::pipe("pipe", reader), "").unwrap();
    writeln!(writer, "{{ }}, 2]").unwrap();
    drop(writer);
    assert_eq!(drain(import).unwrap(), ["{}", "2"]);
}

#[test]
fn an_endless_line_is_refused_at_the_record_limit() {
    for (format, start) in [("lines", ""), ("jsonl", "\""), ("jsonl", "[{\"a\":\""), ("csv", "")] {
        let endless = Input::pipe("pipe", Cursor::new(start).chain(io::repeat(b'x')));
        let error = open(endless, &format!("--format {format}")).and_then(drain).unwrap_err();
        assert!(error.message.contains("line 1") && error.message.contains("5 MiB"), "{error}");
    }
}

#[test]
fn csv_on_a_pipe_is_typed_and_checked_as_a_whole() {
    let text = format!("zip,city\n{}01234,Köln\n", "12345,x\n".repeat(40_000));
    let rows = open(Input::pipe("pipe", Cursor::new(text.clone())), "").and_then(drain).unwrap();
    assert_eq!((rows.len(), &*rows[0]), (40_001, r#"{"zip":"12345","city":"x"}"#));
    assert!(open(Input::pipe("pipe", Cursor::new(text + "1,2,3\n")), "").is_err());
}

struct ByteByByte(Cursor<Vec<u8>>);

impl Read for ByteByByte {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn where_a_pipe_cuts_the_bytes_does_not_matter() {
    for (format, text) in [("csv", "city,n\nKöln,1\n"), ("jsonl", "{\"city\":\"Köln\",\"n\":1}\n")] {
        for bytes in resaved(text) {
            let input = Input::pipe("pipe", ByteByByte(Cursor::new(bytes)));
            let rows = open(input, &format!("--format {format}")).and_then(drain).unwrap();
            assert_eq!(rows, [r#"{"city":"Köln","n":1}"#]);
        }
    }
}
