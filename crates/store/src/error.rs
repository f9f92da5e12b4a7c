use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// An id that names nothing. The message says where to find one that does.
    #[error("{0}")]
    Missing(String),
    /// A request that cannot be met, with the cure.
    #[error("{0}")]
    Refused(String),
    #[error("it has format {found}, and this version reads up to {known}; upgrade Clotho")]
    Newer { found: usize, known: usize },
    #[error("it is not a Clotho database; move it away, or set CLOTHO_HOME to another folder")]
    Foreign,
    #[error("another program is keeping it locked; try again when that one has finished")]
    Busy,
    #[error("it is damaged ({0}); restore it from a backup, or move it away to start afresh")]
    Damaged(String),
    #[error("{0}; check its permissions and the disk's free space")]
    Disk(String),
    #[error(
        "trajectory {0} is gone, but its text could not be wiped from the file ({1}). \
         Then run `clotho forget {0}` again"
    )]
    Unscrubbed(i64, Box<Self>),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseCorrupt) | None => Self::Damaged(error.to_string()),
            // How a full disk shows on opening, for which SQLite says only "disk I/O error".
            Some(_)
                if error.sqlite_error().is_some_and(|it| it.extended_code.get() == SQLITE_IOERR_SHMSIZE) =>
            {
                Self::Disk("its `-shm` file cannot grow, so probably the disk is full".into())
            }
            Some(_) => Self::Disk(error.to_string()),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
