use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int8Type, Schema};
use esker_types::envelope::{full_schema, push_from_arrow, schema, stored_from_arrow, to_arrow};
use esker_types::limits::{MIB, RECORD_BYTES};
use esker_types::{Batch, BatchBuilder, ErrorCode, Offset, Record, Result, Timestamp};

use crate::rig::*;

fn pushed(columns: &[(&str, ArrayRef)]) -> Result<Batch> {
    let mut builder = BatchBuilder::default();
    push_from_arrow(&RecordBatch::try_from_iter(columns.to_vec()).unwrap(), &mut builder)?;
    Ok(builder.finish())
}

fn texts(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

#[test]
fn any_subset_of_columns_can_be_asked_for_even_none() {
    let batch = small([3, 4, 9]);
    assert_eq!(to_arrow(&batch, &Arc::new(Schema::empty())).unwrap().num_rows(), 3);
    let some = to_arrow(&batch, &Arc::new(schema().project(&[1, 0]).unwrap())).unwrap();
    let bare = stored_from_arrow(&some).unwrap();
    let found: Vec<_> = bare.iter().map(|stored| (stored.offset, stored.publish_time, stored.record)).collect();
    assert_eq!(found, [3, 4, 9].map(|offset| (Offset(offset), time_of(offset), Record::default())));
}

#[test]
fn values_may_come_in_any_binary_or_text_type() {
    let values = [Some("skipped"), Some("longer than a view holds inline"), None, Some("")];
    let types =
        [DataType::Binary, DataType::LargeBinary, DataType::BinaryView, DataType::LargeUtf8, DataType::Utf8View];
    let cast = types.map(|data_type| arrow::compute::cast(&texts(&values), &data_type).unwrap());
    let dictionary: ArrayRef = Arc::new(values.into_iter().collect::<DictionaryArray<Int8Type>>());
    for array in cast.into_iter().chain([texts(&values), dictionary]) {
        let batch = pushed(&[("_value", array.slice(1, 3))]).unwrap();
        let expected = values[1..].iter().map(|value| value.map(str::as_bytes));
        assert!(batch.iter().map(|stored| stored.record.value).eq(expected), "{}", array.data_type());
    }
}

#[test]
fn times_may_come_in_any_unit_and_headers_as_a_map() {
    let mut headers = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    headers.keys().append_value("trace");
    headers.values().append_value("abc");
    headers.append(true).unwrap();
    let headers: ArrayRef = Arc::new(headers.finish());
    let times: [ArrayRef; 3] = [
        Arc::new(TimestampSecondArray::from(vec![5])),
        Arc::new(TimestampMillisecondArray::from(vec![5000]).with_timezone("+02:00")),
        Arc::new(TimestampNanosecondArray::from(vec![5_000_000_999])),
    ];
    for time in times {
        let batch =
            pushed(&[("_value", texts(&[None])), ("_event_time", time), ("_headers", headers.clone())]).unwrap();
        let record = batch.iter().next().unwrap().record;
        assert_eq!(record.event_time, Some(Timestamp(5_000_000)));
        assert_eq!(record.headers.collect::<Vec<_>>(), [("trace", &b"abc"[..])]);
    }
}

#[test]
fn a_read_can_be_piped_into_an_append() {
    let producer = esker_types::Producer { name: "till".parse().unwrap(), sequence: 4 };
    let (plain, mut builder) = (small(0..3), BatchBuilder::default());
    let read = plain.clone().stamped(Offset(70), time_of(0), Some(producer));
    push_from_arrow(&to_arrow(&read, &full_schema()).unwrap(), &mut builder).unwrap();
    let appended = builder.finish();
    assert!(appended.iter().map(|stored| stored.record).eq(plain.iter().map(|stored| stored.record)));
    assert_eq!(appended.end_offset(), Offset(3));
}

#[test]
fn bad_columns_are_refused_with_their_cause() {
    let value = ("_value", texts(&[Some("a"), Some("b")]));
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1, 2]));
    let far: ArrayRef = Arc::new(TimestampSecondArray::from(vec![0, i64::MAX]));
    let huge = "x".repeat(RECORD_BYTES + 1);
    let cases = [
        (vec![("_key", value.1.clone())], "_value is missing"),
        (vec![value.clone(), ("total", numbers.clone())], "\"total\" is not a column"),
        (vec![value.clone(), value.clone()], "given twice"),
        (vec![("_value", numbers.clone())], "_value is Int32"),
        (vec![value.clone(), ("_event_time", numbers.clone())], "must be a timestamp"),
        (vec![value.clone(), ("_headers", numbers)], "must be a map"),
        (vec![value, ("_event_time", far)], "row 2: _event_time"),
        (vec![("_value", texts(&[None, Some(&huge)]))], "row 2: the record has"),
    ];
    for (columns, cause) in cases {
        let error = pushed(&columns).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_small_dictionary_cannot_stand_for_unbounded_records() {
    let repeated = DictionaryArray::new(Int8Array::from(vec![0; 100_000]), texts(&[Some(&"x".repeat(MIB))]));
    assert_eq!(pushed(&[("_value", Arc::new(repeated))]).unwrap_err().code, ErrorCode::TooLarge);
}
