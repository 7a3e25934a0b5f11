use std::borrow::Cow;

use jiff::Timestamp;
use sent_webhook::dedupe::Key;

/// A null has one too.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    Boolean,
    Integer,
    Bytes,
    Text,
    Time,
}

/// A parameter, or one cell of a table of them.
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Key(Key),
    Bytes(Cow<'a, [u8]>),
    Text(Cow<'a, str>),
    Time(Timestamp),
}

impl Value<'_> {
    pub(in crate::database) fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Key(key) => Some(key.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

pub(crate) trait ToSql<'a> {
    const TYPE: Type;

    fn to_sql(self) -> Value<'a>;
}

macro_rules! to_sql {
    ($($rust:ty as $sql:ident: $convert:expr,)*) => {$(
        impl<'a> ToSql<'a> for $rust {
            const TYPE: Type = Type::$sql;

            fn to_sql(self) -> Value<'a> {
                $convert(self)
            }
        }
    )*};
}

/// An event can state any time, and neither database takes all that jiff does.
const YEAR_1: Timestamp = Timestamp::constant(-62_135_596_800, 0);

to_sql! {
    bool as Boolean: Value::Boolean,
    i64 as Integer: Value::Integer,
    usize as Integer: |count: usize| Value::Integer(count.try_into().unwrap_or(i64::MAX)),
    Key as Bytes: Value::Key,
    &Key as Bytes: |key: &Key| Value::Key(*key),
    &'a [u8] as Bytes: |bytes| Value::Bytes(Cow::Borrowed(bytes)),
    Vec<u8> as Bytes: |bytes| Value::Bytes(Cow::Owned(bytes)),
    &'a str as Text: |text| Value::Text(Cow::Borrowed(text)),
    String as Text: |text| Value::Text(Cow::Owned(text)),
    Timestamp as Time: |time: Timestamp| Value::Time(time.max(YEAR_1)),
}

impl<'a, T: ToSql<'a>> ToSql<'a> for Option<T> {
    const TYPE: Type = T::TYPE;

    fn to_sql(self) -> Value<'a> {
        self.map_or(Value::Null, T::to_sql)
    }
}

/// Named columns of equal length, which a statement reads as a table.
#[derive(Default)]
#[must_use]
pub(crate) struct Rows<'a> {
    pub(in crate::database) columns: Vec<Column<'a>>,
}

pub(in crate::database) struct Column<'a> {
    pub(in crate::database) name: &'static str,
    pub(in crate::database) of_type: Type,
    pub(in crate::database) values: Vec<Value<'a>>,
}

impl<'a> Rows<'a> {
    pub(crate) fn column<T: ToSql<'a>>(
        mut self,
        name: &'static str,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        self.columns.push(Column {
            name,
            of_type: T::TYPE,
            values: values.into_iter().map(T::to_sql).collect(),
        });
        self
    }

    /// The names of the columns but those of `key`, each after `prefix`, with commas between them.
    pub(crate) fn names(&self, key: &[&str], prefix: &str) -> String {
        let others = self
            .columns
            .iter()
            .filter(|column| !key.contains(&column.name));
        let names = others.map(|column| format!("{prefix}{}", column.name));
        names.collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn len(&self) -> usize {
        self.columns.first().map_or(0, |column| column.values.len())
    }
}
