//! The rows of a query's result.

use crate::cq::Value;
use crate::wire::TSQueryDataSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// In ticks. It means nothing in a result without a time column, such as that of SHOW.
    pub time: i64,
    /// In the order of the SELECT list.
    pub values: Vec<Value>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub data_type: String,
    /// Which of the data set's columns holds it.
    pub position: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The text in each row of a column. A row without any gives the empty one.
    pub fn texts(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        let position = self.position(name)?;
        Some((self.rows.iter()).map(move |row| row.values[position].text().unwrap_or_default()))
    }

    pub fn cells(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// `None` if the data doesn't fit the columns.
pub(super) fn decode(data: &TSQueryDataSet, columns: &[Column]) -> Option<Vec<Row>> {
    let (times, _) = data.time.as_chunks();
    let mut rows: Vec<Row> = times
        .iter()
        .map(|&time| Row {
            time: i64::from_be_bytes(time),
            values: Vec::with_capacity(columns.len()),
        })
        .collect();
    // A batch without rows need have no columns.
    for column in columns.iter().filter(|_| !times.is_empty()) {
        let mut bytes = data.value_list.get(column.position)?.as_slice();
        let bitmap = data.bitmap_list.get(column.position)?;
        for (number, row) in rows.iter_mut().enumerate() {
            let is_null = bitmap.get(number / 8)? & (0x80 >> (number % 8)) == 0;
            row.values.push(if is_null {
                Value::Null
            } else {
                take_value(&mut bytes, &column.data_type)?
            });
        }
    }
    Some(rows)
}

fn take_value(bytes: &mut &[u8], data_type: &str) -> Option<Value> {
    Some(match data_type {
        "BOOLEAN" => Value::Bool(take(bytes)? != [0]),
        "INT32" | "DATE" => Value::Int(i32::from_be_bytes(take(bytes)?).into()),
        "INT64" | "TIMESTAMP" => Value::Int(i64::from_be_bytes(take(bytes)?)),
        "FLOAT" => Value::Float(f32::from_be_bytes(take(bytes)?).into()),
        "DOUBLE" => Value::Float(f64::from_be_bytes(take(bytes)?)),
        "TEXT" | "STRING" | "BLOB" => {
            let length = u32::from_be_bytes(take(bytes)?) as usize;
            match String::from_utf8(bytes.split_off(..length)?.to_vec()) {
                Ok(text) if data_type != "BLOB" => Value::Text(text),
                Ok(text) => Value::Bytes(text.into_bytes()),
                Err(other) => Value::Bytes(other.into_bytes()),
            }
        }
        _ => return None,
    })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
