//! The flags that make a dataset a table and push it, wherever a command writes one.

use clotho_app::delivering::{Delivered, Delivery, FileFormat};

use crate::report::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Dataset")]
pub struct DeliveryFlags {
    /// jsonl, parquet or arrow. The last two have one fixed schema, and come with a dataset card
    #[arg(long, value_name = "FORMAT")]
    file_format: Option<FileFormat>,
    /// Upload it and its card to this Hugging Face dataset, as OWNER/NAME, with HF_TOKEN. A new one is private
    #[arg(long, value_name = "REPO")]
    push: Option<String>,
    /// Make a new dataset public, or push to one that already is
    #[arg(long, requires = "push")]
    public: bool,
}

impl From<DeliveryFlags> for Delivery {
    fn from(DeliveryFlags { file_format, push, public }: DeliveryFlags) -> Self {
        Self { file_format, push, public }
    }
}

/// A line for the card and one for the push, if there were any.
pub fn delivered(Delivered { card, pushed, .. }: &Delivered) -> String {
    let card = card.iter().map(|card| format!("Its card is {}.\n", printable(card)));
    let pushed = pushed.iter().map(|it| {
        format!(
            "Pushed to {}, which is {}.\n",
            printable(&it.url),
            if it.private { "private" } else { "public" }
        )
    });
    card.chain(pushed).collect()
}
