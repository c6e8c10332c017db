//! Rows of the shim's own, in the two forms in which a DataNode sends a query's result.

use super::generated::{common::*, sql::*};
use super::{Message, WireError, code};

/// A DataNode counts its queries up from 1, and takes the closing of an unknown one as done.
const QUERY_ID: i64 = -2;

/// How a TsBlock names a column's type and its encoding.
const INT64: [u8; 2] = [2, 2];
const TEXT: [u8; 2] = [5, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Int64,
    Text,
}

/// A value that is not null. It must have its column's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Int64(i64),
    Text(String),
}

/// A result without a time column. All of it goes in the first reply, so no cursor is kept.
#[derive(Clone, Debug)]
pub struct ResultSet {
    columns: Vec<Column>,
    row_count: usize,
}

#[derive(Clone, Debug)]
struct Column {
    name: &'static str,
    data_type: ColumnType,
    /// Those that are not null. Both forms encode them alike.
    values: Vec<u8>,
    /// A bit for each row, high bit first, that is set where the row has a value.
    present: Vec<u8>,
}

impl ResultSet {
    pub fn new(columns: impl IntoIterator<Item = (&'static str, ColumnType)>) -> Self {
        let columns = columns.into_iter().map(|(name, data_type)| Column {
            name,
            data_type,
            values: Vec::new(),
            present: Vec::new(),
        });
        Self {
            columns: columns.collect(),
            row_count: 0,
        }
    }

    /// Adds a row. Cells that are missing at its end are null.
    pub fn push(&mut self, row: impl IntoIterator<Item = Option<Cell>>) {
        let (mut cells, number) = (row.into_iter(), self.row_count);
        for column in &mut self.columns {
            column.present.resize(number / 8 + 1, 0);
            match cells.next().flatten() {
                None => continue,
                Some(Cell::Int64(value)) => column.values.extend(value.to_be_bytes()),
                Some(Cell::Text(text)) => {
                    column.values.extend((text.len() as u32).to_be_bytes());
                    column.values.extend(text.into_bytes());
                }
            }
            column.present[number / 8] |= 0x80 >> (number % 8);
        }
        self.row_count += 1;
    }

    /// About the size of the frame that holds it.
    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter();
        let cells: usize = columns
            .map(|one| one.values.len() + one.present.len())
            .sum();
        cells + self.row_count * size_of::<i64>()
    }

    /// The frame that answers an execute call with these rows.
    pub fn reply_to(self, call: &Message) -> Result<Vec<u8>, WireError> {
        let names = Vec::from_iter(self.columns.iter().map(|column| column.name.to_owned()));
        let types = self.columns.iter().map(|column| match column.data_type {
            ColumnType::Int64 => "INT64".to_owned(),
            ColumnType::Text => "TEXT".to_owned(),
        });
        let mut reply = TSExecuteStatementResp {
            query_id: Some(QUERY_ID),
            ignore_time_stamp: Some(true),
            data_type_list: Some(types.collect()),
            column_name_index_map: Some(names.iter().cloned().zip(0..).collect()),
            column_index2_ts_block_column_index_list: Some((0..).take(names.len()).collect()),
            columns: Some(names),
            more_data: Some(false),
            ..TSExecuteStatementResp::of(TSStatus::bare(code::SUCCESS))
        };
        if call.method.ends_with("V2") {
            let block = (self.row_count > 0).then(|| self.into_ts_block());
            reply.query_result = Some(Vec::from_iter(block));
        } else {
            reply.query_data_set = Some(self.into_data_set());
        }
        let result_value = Some(reply);
        call.reply(&SqlExecuteStatementResult { result_value })
    }

    /// The answer to a fetch call, if that asks for more rows of such a result: there are none.
    pub fn reply_to_fetch(call: &Message) -> Result<Option<Vec<u8>>, WireError> {
        let fetch = call.decode::<SqlFetchResultsArgs>();
        if !fetch.is_ok_and(|fetch| fetch.req.query_id == QUERY_ID) {
            return Ok(None);
        }
        let (status, no_rows) = (TSStatus::bare(code::SUCCESS), Self::new([]).into_data_set());
        let reply = TSFetchResultsResp::new(status, false, true, no_rows, Vec::new(), false);
        let result_value = Some(reply);
        call.reply(&SqlFetchResultsResult { result_value })
            .map(Some)
    }

    fn times(&self) -> Vec<u8> {
        vec![0; self.row_count * size_of::<i64>()]
    }

    fn into_data_set(self) -> TSQueryDataSet {
        let times = self.times();
        let columns = self.columns.into_iter();
        let (values, bitmaps) = columns.map(|one| (one.values, one.present)).unzip();
        TSQueryDataSet::new(times, values, bitmaps)
    }

    /// The types and encodings come first. Then each column, the times before the others, says
    /// whether it may have nulls, where they are, and its values.
    fn into_ts_block(self) -> Vec<u8> {
        let codes = self.columns.iter().map(|column| match column.data_type {
            ColumnType::Int64 => INT64,
            ColumnType::Text => TEXT,
        });
        let mut block = Vec::from((self.columns.len() as u32).to_be_bytes());
        block.extend(codes.clone().map(|[data_type, _]| data_type));
        block.extend((self.row_count as u32).to_be_bytes());
        block.extend(
            [INT64]
                .into_iter()
                .chain(codes)
                .map(|[_, encoding]| encoding),
        );
        block.push(false.into());
        block.extend(self.times());
        for column in self.columns {
            block.push(true.into());
            block.extend(column.present.iter().map(|bits| !bits));
            block.extend(column.values);
        }
        block
    }
}

impl TSExecuteStatementResp {
    /// A reply without rows.
    pub fn of(status: TSStatus) -> Self {
        Self::new(
            status, None, None, None, None, None, None, None, None, None, None,
        )
    }
}
