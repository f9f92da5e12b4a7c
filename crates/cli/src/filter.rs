//! The flags that choose trajectories, wherever a command takes them.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clotho_app::{Filter, Rated};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Words, or "a phrase", anywhere in the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<String>,
    /// A person's rating, or else a judge's
    #[arg(long, value_parser = rated(), ignore_case = true)]
    rating: Option<Rated>,
    /// A judge's rating, whatever a person said
    #[arg(long = "judge-rating", visible_alias = "judge", value_name = "RATING", value_parser = rated(), ignore_case = true)]
    judge: Option<Rated>,
    /// The model of the last reply
    #[arg(long = "of-model", visible_alias = "model")]
    model: Option<String>,
    /// Where it came from: proxy, local, page, hermes, sharegpt and so on
    #[arg(long)]
    source: Option<String>,
    /// From `import --tag` or the x-clotho-tag header
    #[arg(long)]
    tag: Option<String>,
    /// From this date or time on: 2026-05-01, 2026-05-01T09:30, or an age such as 7d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, false))]
    since: Option<Timestamp>,
    /// Up to this time, or to the end of this date
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, true))]
    until: Option<Timestamp>,
}

impl From<Filters> for Filter {
    fn from(Filters { search, rating, judge, model, source, tag, since, until }: Filters) -> Self {
        Self { search, rating, judge, inbox: false, model, source, tag, since, until }
    }
}

fn rated() -> impl TypedValueParser<Value = Rated> {
    PossibleValuesParser::new(["good", "bad", "unrated"])
        .try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

/// In the local zone, unless it names another.
fn moment(text: &str, end_of_day: bool) -> Result<Timestamp, &'static str> {
    let local = |time: DateTime| Ok(time.to_zoned(TimeZone::system())?.timestamp());
    let date = |date: Date| local(if end_of_day { date.tomorrow()? } else { date }.into());
    let age = |age: Span| Ok(Zoned::now().checked_sub(age.abs())?.timestamp());
    let civil = if text.contains(':') { text.parse().and_then(local) } else { text.parse().and_then(date) };
    text.parse().or(civil).or_else(|_: jiff::Error| text.parse().and_then(age)).map_err(
        |_| "expected a date such as 2026-05-01, a time such as 2026-05-01T09:30, or an age such as 7d",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_runs_to_its_end_and_a_time_is_exact() {
        let span = |text| moment(text, true).unwrap().duration_since(moment(text, false).unwrap()).as_hours();
        assert_eq!((span("2026-05-01"), span("2026-05-01 09:30")), (24, 0));
        assert_eq!(moment("2026-05-01T09:30+02:00", false).unwrap().to_string(), "2026-05-01T07:30:00Z");
        assert_eq!(moment("36h", false).unwrap().duration_until(Timestamp::now()).as_hours(), 36);
        assert!(moment("05/01/2026", false).unwrap_err().contains("2026-05-01"));
    }
}
