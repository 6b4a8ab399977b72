//! A statement with its parameters, each of a stated type.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

pub(super) struct Statement {
    pub(super) sql: Cow<'static, str>,
    pub(super) types: Vec<Type>,
    pub(super) values: Vec<Encoded>,
}

pub(super) fn query(sql: impl Into<Cow<'static, str>>) -> Statement {
    Statement {
        sql: sql.into(),
        types: Vec::new(),
        values: Vec::new(),
    }
}

impl Statement {
    /// Binds the next parameter. The value is encoded at once, so the statement borrows nothing.
    pub(super) fn bind<T: Parameter>(mut self, value: T) -> Self {
        let mut bytes = BytesMut::new();
        self.values.push(match value.to_sql(&T::TYPE, &mut bytes) {
            Ok(IsNull::No) => Encoded::Value(bytes),
            Ok(IsNull::Yes) => Encoded::Null,
            Err(error) => Encoded::Failed(error.to_string()),
        });
        self.types.push(T::TYPE);
        self
    }
}

#[derive(Debug)]
pub(super) enum Encoded {
    Value(BytesMut),
    Null,
    Failed(String),
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match self {
            Self::Value(bytes) => out.extend_from_slice(bytes),
            Self::Null => return Ok(IsNull::Yes),
            Self::Failed(cause) => return Err(cause.as_str().into()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A value whose SQL type follows from its Rust type, so that PostgreSQL never has to guess a parameter's type.
pub(super) trait Parameter: ToSql {
    const TYPE: Type;
    /// The SQL type of an array of these values.
    const LIST: Type;
}

impl Parameter for bool {
    const TYPE: Type = Type::BOOL;
    const LIST: Type = Type::BOOL_ARRAY;
}

impl Parameter for i64 {
    const TYPE: Type = Type::INT8;
    const LIST: Type = Type::INT8_ARRAY;
}

impl Parameter for &str {
    const TYPE: Type = Type::TEXT;
    const LIST: Type = Type::TEXT_ARRAY;
}

impl Parameter for &[u8] {
    const TYPE: Type = Type::BYTEA;
    const LIST: Type = Type::BYTEA_ARRAY;
}

impl Parameter for String {
    const TYPE: Type = Type::TEXT;
    const LIST: Type = Type::TEXT_ARRAY;
}

impl<T: Parameter> Parameter for &T {
    const TYPE: Type = T::TYPE;
    const LIST: Type = T::LIST;
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
    const LIST: Type = T::LIST;
}

impl<T: Parameter> Parameter for &[T] {
    const TYPE: Type = T::LIST;
    const LIST: Type = T::LIST;
}

impl<T: Parameter> Parameter for Vec<T> {
    const TYPE: Type = T::LIST;
    const LIST: Type = T::LIST;
}
