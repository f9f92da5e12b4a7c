use clotho_datasets::ReadError;
use clotho_remote::HubError;

#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error(
        "there is no environment `{name}`; {}name one from `clotho env list`, a file, or a hub dataset as owner/name",
        suggestion.map(|name| format!("did you mean `{name}`? Otherwise ")).unwrap_or_default()
    )]
    Unknown { name: String, suggestion: Option<&'static str> },
    #[error(
        "nothing says how to score replies for {0}; add --reward exact, --reward contains or --reward number"
    )]
    NoReward(String),
    #[error("`{0}` has a reward of its own; leave out --reward, or name your data file in place of `{0}`")]
    OwnReward(String),
    #[error("--data replaces the items of an environment, and {0} is data already; give only one of them")]
    DataTwice(String),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0} has no rows; add some, each with a `prompt` and an `answer`")]
    NoRows(String),
    #[error("{name} has no usable rows ({skipped} skipped); the first is {first}")]
    NoUsableRows { name: String, skipped: usize, first: String },
    #[error(
        "none of the {rows} rows of {name} is held out (about one in ten is); add more rows, name held-out \
         items with --eval-data, or train with --no-eval"
    )]
    NothingHeldOut { name: String, rows: usize },
    #[error(
        "every prompt of {0} is held out, which leaves nothing to train on; add more rows, or name other \
         held-out items with --eval-data"
    )]
    NothingToTrainOn(String),
    #[error("{error}. To do without the download, {instead}")]
    Download { error: HubError, instead: &'static str },
    #[error("the hub dataset `{id}` {flaw}")]
    Layout { id: String, flaw: clotho_datasets::Flaw },
    /// The message names the cause and the cure.
    #[error("{0}")]
    Invalid(String),
    /// Through no fault in what was asked.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Agent(#[from] clotho_agent::AgentError),
    #[error("interrupted")]
    Interrupted,
}

impl EnvError {
    /// Whether the user must change their input, as opposed to waiting out a fault.
    pub fn is_input(&self) -> bool {
        match self {
            Self::Download { error, .. } => error.is_input(),
            Self::Failed(_) | Self::Interrupted => false,
            _ => true,
        }
    }

    /// Adds to a failed download what the user can do `instead`.
    pub(crate) fn download(instead: &'static str) -> impl Fn(HubError) -> Self {
        move |error| match error {
            HubError::Interrupted => Self::Interrupted,
            error => Self::Download { error, instead },
        }
    }
}
