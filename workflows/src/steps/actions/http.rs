//! `http`: sends a request.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::syntax::template::Template;

/// An HTTP request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Http {
    /// The method, in upper case.
    pub method: String,
    /// The URL.
    pub url: Template,
    /// The headers.
    pub headers: BTreeMap<String, Template>,
    /// The body.
    pub body: Option<HttpBody>,
    /// The statuses that count as success. None listed means any from 200 to 299.
    pub expect: Vec<u16>,
}

/// The body of an HTTP request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HttpBody {
    /// Sent as it renders.
    Text(Template),
    /// Sent as JSON. Each string in it is a template.
    Json(serde_json::Value),
}
