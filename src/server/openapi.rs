//! The OpenAPI 3.1 document, made from the routes and the types of their handlers.

use axum::http::Method;
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{problem, route::Route};
use crate::operations::Problem;

const ABOUT: &str = "Changes a fleet of machines safely, and never loses its place. \
    `x-role` is the weakest role that may call an operation: read, then operate, then submit.";

/// The errors that any route can answer with.
const PROBLEMS: [(&str, &str); 2] = [
    (
        "4XX",
        "400 a malformed request, 401 no known token, 403 too weak a role or a foreign host or origin, \
         404 no such run or step, 408 and 413 a body too slow or too long, 409 the run refuses, 410 it was pruned, \
         422 a faulty definition",
    ),
    ("5XX", "500 this run cannot be read, 503 the store cannot be used. A change may have been recorded"),
];

pub fn document(routes: &[Route]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "rollbook", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": generator.take_definitions(true),
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": parameters(route, generator),
        "responses": responses(route, generator),
    });
    if let Some(role) = route.role {
        operation["security"] = json!([{"token": []}]);
        operation["x-role"] = json!(role);
    }
    if route.method == Method::POST {
        let (inline, reference) = route.input;
        let mut schema = if route.fields.is_some() { inline } else { reference }(generator).to_value();
        if let Some((fields, Value::Object(properties))) = route.fields.zip(schema.get_mut("properties")) {
            properties.retain(|name, _| fields.contains(&name.as_str()));
        }
        operation["requestBody"] =
            json!({"required": route.fields.is_none(), "content": {"application/json": {"schema": schema}}});
    }
    operation
}

fn parameters(route: &Route, generator: &mut SchemaGenerator) -> Vec<Value> {
    let text = |location: &str, name: &str, description: &str| {
        let schema = json!({"type": "string"});
        json!({"name": name, "in": location, "description": description, "required": location == "path", "schema": schema})
    };
    let mut parameters = Vec::new();
    if route.path.contains("{run}") {
        parameters.push(text("path", "run", "A run's id, or a name for its latest run."));
    }
    parameters.extend(route.headers.iter().map(|(name, meaning)| text("header", name, meaning)));
    if route.method == Method::GET {
        let query = route.input.0(generator).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            parameters.push(json!({
                "name": name,
                "in": "query",
                "description": schema["description"],
                "required": required,
                "schema": never_null(schema.clone()),
            }));
        }
    }
    parameters
}

/// Removes `null` from a parameter's schema, because a query omits a parameter where JSON would send null.
fn never_null(mut schema: Value) -> Value {
    if let Some(first) = schema.pointer("/type/0").cloned() {
        schema["type"] = first;
    }
    schema.pointer("/anyOf/0").cloned().unwrap_or(schema)
}

fn responses(route: &Route, generator: &mut SchemaGenerator) -> Map<String, Value> {
    let item = (route.answer)(generator);
    let (description, schema) = match route.media_type {
        "text/event-stream" => (
            "Server-sent events. The schema is that of one event, whose `id` is a sequence number",
            json!({"type": "object", "required": ["id", "data"], "properties": {
                "id": {"type": "string"},
                "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": item},
            }}),
        ),
        _ => ("The answer", item.to_value()),
    };
    let response = |description: &str, media_type: &str, schema: &Value| json!({"description": description, "content": {media_type: {"schema": schema}}});
    let problem = generator.subschema_for::<Problem>().to_value();
    let answers = route
        .statuses
        .iter()
        .map(|status| (status.as_str(), response(description, route.media_type, &schema)));
    let problems =
        PROBLEMS.map(|(statuses, meaning)| (statuses, response(meaning, problem::MEDIA_TYPE, &problem)));
    answers.chain(problems).map(|(status, response)| (status.to_owned(), response)).collect()
}
