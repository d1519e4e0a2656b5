//! Keeps compiled templates, because the same few are rendered for every member, poll and run.

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use lru::LruCache;

use crate::limits::{COMPILED_TEMPLATE_BYTES, COMPILED_TEMPLATES};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(COMPILED_TEMPLATES).expect("the limit is not zero");

/// The most recently used templates, by their source. Long templates are never cached, which bounds the memory.
pub struct TemplateCache<T>(LazyLock<Mutex<LruCache<String, Arc<T>>>>);

impl<T> TemplateCache<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| Mutex::new(LruCache::new(CAPACITY))))
    }

    /// Returns the cached template, or compiles it. The lock is not held during compilation.
    pub fn get<E>(&self, source: &str, compile: fn(&str) -> Result<T, E>) -> Result<Arc<T>, E> {
        let cache = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = cache().get(source) {
            return Ok(compiled.clone());
        }
        let compiled = Arc::new(compile(source)?);
        if source.len() <= COMPILED_TEMPLATE_BYTES {
            cache().put(source.to_owned(), compiled.clone());
        }
        Ok(compiled)
    }
}
