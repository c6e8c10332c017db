//! Thrift values read without an IDL, for structs whose numbering depends on the release.

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol,
    TSerializable, TSetIdentifier, TStructIdentifier, TType, field_id,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

use super::message::DEPTH_MAX;

/// One byte on the wire can be a whole value in memory. A DataNode takes about twenty.
const VALUES_MAX: usize = 200_000;

/// A value of any type that IoTDB's Thrift has.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// `bool`
    Bool(bool),
    /// `i8` or `byte`
    I8(i8),
    /// `i16`
    I16(i16),
    /// `i32`, or an enum
    I32(i32),
    /// `i64`
    I64(i64),
    /// `double`
    Double(f64),
    /// `string` or `binary`
    Bytes(Vec<u8>),
    /// `struct`
    Struct(Fields),
    /// `list`
    List(Vec<Value>),
    /// `set`
    Set(Vec<Value>),
    /// `map`
    Map(Vec<(Value, Value)>),
}

/// A struct's fields by id, in their order on the wire.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(i16, Value)>);

impl Fields {
    /// The field with this id; the last, as in Java, should there be several.
    pub fn get(&self, id: i16) -> Option<&Value> {
        let (_, value) = self.0.iter().rfind(|(found, _)| *found == id)?;
        Some(value)
    }

    pub fn i32(&self, id: i16) -> Option<i32> {
        match self.get(id)? {
            Value::I32(number) => Some(*number),
            _ => None,
        }
    }

    pub fn i64(&self, id: i16) -> Option<i64> {
        match self.get(id)? {
            Value::I64(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self, id: i16) -> Option<&str> {
        self.get(id)?.text()
    }

    pub fn fields(&self, id: i16) -> Option<&Fields> {
        self.get(id)?.fields()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn fields(&self) -> Option<&Fields> {
        match self {
            Self::Struct(fields) => Some(fields),
            _ => None,
        }
    }

    fn wire_type(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(_) => TType::List,
            Self::Set(_) => TType::Set,
            Self::Map(_) => TType::Map,
        }
    }

    fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        // No reader looks at the element type of an empty container.
        let type_of = |first: Option<&Value>| first.map_or(TType::Struct, Value::wire_type);
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::I8(value) => output.write_i8(*value),
            Self::I16(value) => output.write_i16(*value),
            Self::I32(value) => output.write_i32(*value),
            Self::I64(value) => output.write_i64(*value),
            Self::Double(value) => output.write_double(*value),
            Self::Bytes(value) => output.write_bytes(value),
            Self::Struct(fields) => fields.write_to_out_protocol(output),
            Self::List(items) => {
                let header = TListIdentifier::new(type_of(items.first()), items.len() as i32);
                output.write_list_begin(&header)?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Set(items) => {
                let header = TSetIdentifier::new(type_of(items.first()), items.len() as i32);
                output.write_set_begin(&header)?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Map(pairs) => {
                let (key, value) = pairs.first().map(|(key, value)| (key, value)).unzip();
                let header = TMapIdentifier::new(type_of(key), type_of(value), pairs.len() as i32);
                output.write_map_begin(&header)?;
                let mut items = pairs.iter().flat_map(|(key, value)| [key, value]);
                items.try_for_each(|item| item.write(output))
            }
        }
    }
}

impl TSerializable for Fields {
    fn read_from_in_protocol(input: &mut dyn TInputProtocol) -> thrift::Result<Self> {
        let values_left = VALUES_MAX;
        Reader { input, values_left }.fields(0)
    }

    fn write_to_out_protocol(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        output.write_struct_begin(&TStructIdentifier::new(""))?;
        for (id, value) in &self.0 {
            output.write_field_begin(&TFieldIdentifier::new("", value.wire_type(), *id))?;
            value.write(output)?;
            output.write_field_end()?;
        }
        output.write_field_stop()?;
        output.write_struct_end()
    }
}

struct Reader<'a> {
    input: &'a mut dyn TInputProtocol,
    values_left: usize,
}

impl Reader<'_> {
    fn fields(&mut self, depth: usize) -> thrift::Result<Fields> {
        self.input.read_struct_begin()?;
        let mut fields = Vec::new();
        loop {
            let field = self.input.read_field_begin()?;
            if field.field_type == TType::Stop {
                self.input.read_struct_end()?;
                return Ok(Fields(fields));
            }
            fields.push((field_id(&field)?, self.value(field.field_type, depth)?));
        }
    }

    fn items(&mut self, of: TType, count: i32, depth: usize) -> thrift::Result<Vec<Value>> {
        (0..count).map(|_| self.value(of, depth)).collect()
    }

    fn value(&mut self, of: TType, parent_depth: usize) -> thrift::Result<Value> {
        let refuse = |cause: &str| new_protocol_error(ProtocolErrorKind::InvalidData, cause);
        let depth = parent_depth + 1;
        if depth > DEPTH_MAX {
            return Err(refuse("values nest too deeply"));
        }
        let values_left = self.values_left.checked_sub(1);
        self.values_left = values_left.ok_or_else(|| refuse("too many values"))?;
        Ok(match of {
            TType::Bool => Value::Bool(self.input.read_bool()?),
            TType::I08 => Value::I8(self.input.read_i8()?),
            TType::I16 => Value::I16(self.input.read_i16()?),
            TType::I32 => Value::I32(self.input.read_i32()?),
            TType::I64 => Value::I64(self.input.read_i64()?),
            TType::Double => Value::Double(self.input.read_double()?),
            TType::String => Value::Bytes(self.input.read_bytes()?),
            TType::Struct => Value::Struct(self.fields(depth)?),
            TType::List => {
                let list = self.input.read_list_begin()?;
                Value::List(self.items(list.element_type, list.size, depth)?)
            }
            TType::Set => {
                let set = self.input.read_set_begin()?;
                Value::Set(self.items(set.element_type, set.size, depth)?)
            }
            TType::Map => {
                let map = self.input.read_map_begin()?;
                let mut pairs = Vec::new();
                if let (Some(key), Some(value)) = (map.key_type, map.value_type) {
                    for _ in 0..map.size {
                        pairs.push((self.value(key, depth)?, self.value(value, depth)?));
                    }
                }
                Value::Map(pairs)
            }
            _ => return Err(refuse("a value has an unknown type")),
        })
    }
}
