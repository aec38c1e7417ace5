//! Arrow's values as JSON, without loss.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Float16Type, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::json::put_json;
use crate::{Error, Result};

pub fn encoder_of<'a>(field: &'a FieldRef, array: &'a dyn Array) -> Result<NullableEncoder<'a>> {
    static OPTIONS: LazyLock<EncoderOptions> =
        LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless)));
    make_encoder(field, array, &OPTIONS)
        .or_else(|_| displayed(array).map(|encoder| NullableEncoder::new(encoder, array.logical_nulls())))
        .map_err(|error| Error::invalid(format!("the column {} cannot be given as text: {error}", field.name())))
}

/// Writes rows as the members of JSON objects.
pub struct Members<'a>(Vec<(Vec<u8>, Option<NullBuffer>, NullableEncoder<'a>)>);

impl<'a> Members<'a> {
    pub fn of(columns: impl Iterator<Item = (&'a FieldRef, &'a ArrayRef)>) -> Result<Self> {
        let member = |(index, (field, array)): (usize, (&'a FieldRef, &'a ArrayRef))| {
            let mut label = if index > 0 { vec![b','] } else { Vec::new() };
            put_json(&mut label, field.name());
            label.push(b':');
            Ok((label, array.logical_nulls(), encoder_of(field, array)?))
        };
        columns.enumerate().map(member).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With the closing brace, and without the opening one.
    pub fn finish_object(&mut self, row: usize, out: &mut Vec<u8>) {
        for (label, nulls, encoder) in &mut self.0 {
            out.extend_from_slice(label);
            match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                true => out.extend_from_slice(b"null"),
                false => encoder.encode(row, out),
            }
        }
        out.push(b'}');
    }
}

/// Replaces the encoders that lose something: by default bytes become hex and NaN becomes null.
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Binary => boxed(|row, out| put_bytes(out, array.as_binary::<i32>().value(row))),
            DataType::LargeBinary => boxed(|row, out| put_bytes(out, array.as_binary::<i64>().value(row))),
            DataType::BinaryView => boxed(|row, out| put_bytes(out, array.as_binary_view().value(row))),
            DataType::FixedSizeBinary(_) => boxed(|row, out| put_bytes(out, array.as_fixed_size_binary().value(row))),
            DataType::Float16 => {
                boxed(|row, out| put_float(out, array.as_primitive::<Float16Type>().value(row).to_f32()))
            }
            DataType::Float32 => boxed(|row, out| put_float(out, array.as_primitive::<Float32Type>().value(row))),
            DataType::Float64 => boxed(|row, out| put_float(out, array.as_primitive::<Float64Type>().value(row))),
            temporal if temporal.is_temporal() => displayed(array)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

fn boxed<'a>(encode: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Box<dyn Encoder + 'a> {
    struct Closure<F>(F);

    impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Closure<F> {
        fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
            self.0(row, out);
        }
    }

    Box::new(Closure(encode))
}

/// A string of whatever Arrow shows for the value.
fn displayed(array: &dyn Array) -> Result<Box<dyn Encoder + '_>, ArrowError> {
    const OPTIONS: FormatOptions<'static> = FormatOptions::new().with_display_error(true);
    let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
    Ok(boxed(move |row, out| put_json(out, &formatter.value(row).to_string())))
}

/// Around the base64 of bytes that are not text.
pub const BYTES_OPEN: &[u8] = b"{\"base64\":\"";
pub const BYTES_CLOSE: &[u8] = b"\"}";

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        return put_json(out, text);
    }
    out.extend_from_slice(BYTES_OPEN);
    out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes());
    out.extend_from_slice(BYTES_CLOSE);
}

fn put_float(out: &mut Vec<u8>, number: impl Into<f64> + serde::Serialize + Copy) {
    match number.into() {
        f64::INFINITY => put_json(out, "Infinity"),
        f64::NEG_INFINITY => put_json(out, "-Infinity"),
        wide if wide.is_nan() => put_json(out, "NaN"),
        _ => put_json(out, &number),
    }
}
