//! What a thread needs of [`App`] to speak to the user.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use clotho_core::{Interrupt, Redactor};

use crate::{App, Event, Observer, Result, lock};

/// Different warnings that are each told once. Beyond that, a log would hold nothing else.
const MOST_WARNINGS: usize = 100;

pub(crate) struct Voice {
    pub interrupt: Interrupt,
    observer: Observer,
    redactor: Arc<Redactor>,
    told: Mutex<HashSet<String>>,
}

impl App {
    pub(crate) fn voice(&self) -> Result<Voice> {
        let (interrupt, observer) =
            (self.interrupt.clone(), Arc::clone(self.api_observer.as_ref().unwrap_or(&self.observer)));
        Ok(Voice { interrupt, observer, redactor: self.redactor()?, told: Mutex::default() })
    }
}

impl Voice {
    pub fn redacted(&self, text: &str) -> String {
        self.redactor.text(text).into()
    }

    pub fn notice(&self, text: &str) {
        (self.observer)(Event::Notice(&self.redacted(text)));
    }

    pub fn warn(&self, text: &str) {
        (self.observer)(Event::Warning(&self.redacted(text)));
    }

    /// Warnings that differ only in their figures are the same.
    pub fn warn_once(&self, text: &str) {
        let mut told = lock(&self.told);
        if told.len() < MOST_WARNINGS && told.insert(text.replace(|c: char| c.is_ascii_digit(), "")) {
            self.warn(text);
        }
    }
}
