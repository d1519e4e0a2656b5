//! Turns errors into problem+json responses.

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use rollbook_engine::runtime;
use rollbook_storage::Error as StoreError;

use crate::{error::Error, operations::Problem};

pub const MEDIA_TYPE: &str = "application/problem+json";

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self {
            r#type: "about:blank".into(),
            title,
            status: status.as_u16(),
            detail: detail.into(),
            ..Self::default()
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Definition(fault) => {
                let number = |number: Option<usize>| number.and_then(|number| number.try_into().ok());
                return Self {
                    file: Some(fault.file().into()),
                    line: number(fault.line()),
                    column: number(fault.column()),
                    suggestion: fault.suggestion().map(Into::into),
                    ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, fault.to_string())
                };
            }
            Error::Usage(_) => StatusCode::BAD_REQUEST,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Missing(_) | Error::Engine(runtime::Error::Store(StoreError::NoRun(_))) => {
                StatusCode::NOT_FOUND
            }
            Error::Engine(runtime::Error::Store(StoreError::Pruned(_))) => StatusCode::GONE,
            Error::Conflict(_) | Error::Engine(runtime::Error::Refused(_)) => StatusCode::CONFLICT,
            Error::Engine(runtime::Error::Store(_)) | Error::Server(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Engine(_) | Error::Spool(_) | Error::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
