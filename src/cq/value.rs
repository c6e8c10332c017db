//! One value of a series.

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    /// INT32, INT64, DATE and TIMESTAMP.
    Int(i64),
    /// FLOAT and DOUBLE.
    Float(f64),
    /// TEXT and STRING.
    Text(String),
    /// BLOB, and text that isn't UTF-8.
    Bytes(Vec<u8>),
}

impl Value {
    /// The value of an `Int` or a `Float`.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Unlike `==`, it takes NaN for itself.
    pub fn is_identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            _ => self == other,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// As the HTTP API has it. JSON has no number for NaN and the infinities.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) if value.is_finite() => (*value).into(),
            Self::Float(value) => value.to_string().into(),
            Self::Text(value) => value.as_str().into(),
            Self::Bytes(bytes) => format!("0x{}", hex::encode(bytes)).into(),
        }
    }
}
