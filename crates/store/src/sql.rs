//! Statements that are prepared once, and the column types that SQLite lacks.

use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// A tuple, or a type that reads itself from a row.
pub(crate) trait FromRow: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}
impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> FromRow for T {}

pub(crate) trait Sql {
    /// Returns the number of rows that changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;
    fn rows<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>;

    /// For a query with at most one row.
    fn row<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.rows(sql, params)?.pop())
    }

    /// For a row that must be there.
    fn the<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<T> {
        Ok(self.row(sql, params)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.rows(sql, params)?.into_iter().map(|(value,)| value).collect())
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.column(sql, params)?.pop())
    }
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(params, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

pub(crate) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let json = serde_json::to_string(&self.0);
        json.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

pub(crate) struct Time(pub Timestamp);

impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.as_microsecond().to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Timestamp::from_microsecond(value.as_i64()?).map(Self).map_err(FromSqlError::other)
    }
}
