use crate::importing::{assert_refused, open_file, records, resaved};

const CLEAN: &str = "id,city,total\n007,Zürich,12.50\n008,,1250.5\n";
const RESULT: [&str; 2] =
    [r#"{"id":"007","city":"Zürich","total":12.50}"#, r#"{"id":"008","city":null,"total":1250.5}"#];

/// What a column with these cells stores.
fn column(flags: &str, cells: &[&str]) -> String {
    let text = format!("v,w\n{}", cells.iter().map(|cell| format!("\"{cell}\",x\n")).collect::<String>());
    let rows = records(format!("a.csv {flags}").trim(), text);
    rows.iter().map(|row| &row[5..row.len() - 9]).collect::<Vec<_>>().join(" ")
}

#[test]
fn any_encoding_and_line_ending_gives_the_clean_result() {
    for bytes in resaved(CLEAN) {
        assert_eq!(records("a.csv", &bytes), RESULT);
        assert_eq!(records("no-extension", &bytes), RESULT);
    }
}

#[test]
fn a_table_as_spreadsheets_save_it_gives_the_clean_result() {
    let forms = [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', ";").replace("12.50", "12,50").replace("1250.5", "1.250,5"),
        CLEAN.replace("1250.5", "\"1,250.5\""),
        CLEAN.replace("007", "=\"007\""),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('\n', "\n,,\n\n"),
        CLEAN.lines().map(|line| format!(",{line}\n")).collect(),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \""))).collect(),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Sales report\n{CLEAN}"),
        format!("Sales report,,\nExported:,2024-01-31,\n,,\n{CLEAN}"),
        CLEAN.replace("008", "id,city,total\n008"),
    ];
    for form in forms {
        assert_eq!(records("a.csv", &form), RESULT, "{form}");
    }
}

#[test]
fn a_column_is_a_number_only_if_nothing_in_it_is_lost() {
    assert_eq!(column("", &["12.50", "-3", "", "1e-7", ".5"]), "12.50 -3 null 1e-7 0.5");
    assert_eq!(column("", &["9223372036854775807"]), "9223372036854775807");
    assert_eq!(column("", &["(3.25)", "4-", "1 200.5"]), "-3.25 -4 1200.5");
    assert_eq!(column("", &["1\u{a0}200", "1'300"]), "1200 1300");
    assert_eq!(column("", &["TRUE", "false"]), "true false");
    let kept = ["00123", "+4412345", "9223372036854775808", "0.12345678901234567891", "12E3", "1.0e999", "555 123"];
    for cell in kept.into_iter().chain(["192.168.100.200", "NA", "5%", "NaN", "(2)", "1."]) {
        assert_eq!(column("", &["1", cell]), format!("\"1\" \"{cell}\""));
    }
}

#[test]
fn the_last_row_of_a_long_file_still_decides_the_type() {
    let rows = records("a.csv", format!("zip\n{}01234\n", "12345\n".repeat(60_000)));
    assert_eq!((rows.len(), &*rows[0]), (60_001, r#"{"zip":"12345"}"#));
}

#[test]
fn options_overrule_what_is_found() {
    assert_eq!(column("--types v=text", &["1", "2.0"]), r#""1" "2.0""#);
    assert_eq!(column("--types V=number", &["007", "+2.50"]), "7 2.50");
    assert_eq!(column("--null NA", &["1", "NA"]), "1 null");
    assert_eq!(column("--decimal comma", &["1,234"]), "1.234");
    assert_eq!(column("--decimal point", &["1,234"]), "1234");
    assert_eq!(records("a.csv --header-line 0", "1,x\n"), [r#"{"column_1":1,"column_2":"x"}"#]);
    assert_eq!(records("a.csv --encoding windows-1251", b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n"), [r#"{"a":"Привет"}"#]);
    assert_refused("a.csv --types total=integer", CLEAN, &["line 2", "12.50", "integer"]);
    assert_refused("a.csv --types nope=text", CLEAN, &["nope", r#""id", "city", "total""#]);
}

#[test]
fn an_ambiguous_number_is_refused_unless_another_column_settles_it() {
    assert_refused("a.csv", "a;b\nx;5\ny;1.234\n", &["line 3", "1.234", "--decimal"]);
    assert_refused("a.csv", "a,b\nx,\"1,234\"\n", &["line 2", "1,234", "--decimal"]);
    assert_refused("a.csv", "a,b\nx,\"1,2\"\n", &["line 2", "1,2", "b=text"]);
    assert_eq!(records("a.csv", "a;b\n0,5;1.234\n"), [r#"{"a":0.5,"b":1234}"#]);
    assert_eq!(records("a.csv", "a,b\nx,1.234\n"), [r#"{"a":"x","b":1.234}"#]);
}

#[test]
fn quotes_keep_delimiters_line_breaks_and_padding() {
    let rows = records("a.csv", "a,b\r\n\" x,\"\"y\"\"\r\n\r\nz \",5\" nail\r\n");
    assert_eq!(rows, [r#"{"a":" x,\"y\"\n\nz ","b":"5\" nail"}"#]);
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    let rows = records("a.csv", ",a,a,a_2\nw,x,y,z\n");
    assert_eq!(rows, [r#"{"column_1":"w","a":"x","a_3":"y","a_2":"z"}"#]);
}

#[test]
fn a_key_column_is_found_despite_case_and_spaces() {
    let rows = records("a.csv --key-field order_id", " Order ID ,n\nA1,1\n,2\n");
    assert_eq!(rows, [r#"[A1] {"Order ID":"A1","n":1}"#, r#"{"Order ID":null,"n":2}"#]);
    assert_refused("a.csv --key-field id", "ID,Id\nx,y\n", &["several columns"]);
}

#[test]
fn whatever_is_skipped_or_filled_in_is_noted() {
    let import = open_file("a.csv", "Report\na,b,c\nx,1,2\ny,NA\nTotal,1,2\n").unwrap();
    let notes = import.findings().notes.join("\n");
    for part in ["\"Report\"", "line 4 is the first with too few cells", "--null 'NA'", "line 5 looks like a total"] {
        assert!(notes.contains(part), "{notes}");
    }
}

#[test]
fn a_stray_cell_that_keeps_numbers_as_text_is_pointed_out() {
    let import = open_file("a.csv", "name,weight\n,kg\nx,1\ny,2\n").unwrap();
    assert_eq!(import.findings().notes, [r#"column "weight" is text because line 2 has "kg"; see --null and --types"#]);
}

#[test]
fn a_broken_table_is_refused_at_its_line() {
    assert_refused("a.csv", "a,b\nx,y\nx,y,z\n", &["line 3", "\"z\"", "quotes"]);
    assert_refused("a.csv", "a,b\nx,\"y\nx,y\n", &["line 2", "never closed"]);
    assert_refused("a.csv", "a,b\nx,\"y\"z\n", &["line 2", "closing quote"]);
    assert_refused("a.csv", "a,b,c\nx,y,z\nExported today\n", &["line 3", "Exported today"]);
    assert_refused("a.csv", "x,1.5\ny,2.5\n", &["line 1", "--header-line 0"]);
    assert_refused("a.csv", b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", &["line 2", "--encoding"]);
    assert_refused("a.csv", b"a\n\xc3\xa9\n\xe9\n", &["line 3", "line 2", "--encoding"]);
    assert_refused("a.csv", ",".repeat(20_000), &["line 1", "16384"]);
    assert_refused("a.csv", format!("a\nx\n{}\n", "\\".repeat(3 << 20)), &["line 3", "5 MiB"]);
}
