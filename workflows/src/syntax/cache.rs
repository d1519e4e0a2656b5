//! Keeps compiled templates, because the same few are rendered for every member, poll and run.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock},
};

use crate::limits::{COMPILED_TEMPLATE_BYTES, COMPILED_TEMPLATES};

/// The results of a pure function of some text. It changes how long a call takes, and never what it gives.
pub struct Memo<T>(RwLock<BTreeMap<String, Arc<T>>>);

impl<T> Memo<T> {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub fn get<E>(&self, text: &str, make: fn(&str) -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(text) {
            return Ok(known.clone());
        }
        let made = Arc::new(make(text)?);
        if text.len() > COMPILED_TEMPLATE_BYTES {
            return Ok(made);
        }
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= COMPILED_TEMPLATES {
            all.clear();
        }
        all.insert(text.to_owned(), made.clone());
        Ok(made)
    }
}
