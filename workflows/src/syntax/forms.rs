//! Generic building blocks for the serde types that describe a definition's syntax.

use std::{borrow::Cow, fmt, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::syntax::{
    source::Span,
    yaml::{Node, Spanned},
};

/// Any scalar, as it was typed.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Spanned<String>")]
pub struct Text {
    pub value: String,
    pub span: Span,
}

impl From<Spanned<String>> for Text {
    fn from(Spanned { value, span }: Spanned<String>) -> Self {
        Self { value, span }
    }
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.value
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// One value, or a list of them.
#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Several {
    Text(Text),
    List(Vec<Text>),
}

impl Several {
    pub fn as_slice(&self) -> &[Text] {
        match self {
            Self::Text(one) => std::slice::from_ref(one),
            Self::List(many) => many,
        }
    }
}

/// A short form as text, or the full form as a map.
#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Short<M, T = Text> {
    Text(T),
    Map(Box<M>),
}

/// A map with keys of the user's choosing, in the order written.
pub struct Named<T>(pub Vec<(Text, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Named<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// A field whose parsing is deferred: the loader reads its node later. Its JSON Schema is that of `T`.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Later<T> {
    place: Spanned<IgnoredAny>,
    #[serde(skip)]
    schema: PhantomData<T>,
}

impl<T> Later<T> {
    pub fn span(&self) -> Span {
        self.place.span
    }

    /// Finds this field's node in `owner`, the map that contains the field.
    pub fn node<'a>(&self, owner: &'a Node) -> &'a Node {
        let mut values = owner.entries().unwrap_or_default().iter().map(|entry| &entry.value);
        values.find(|value| value.span == self.span()).unwrap_or(owner)
    }
}

macro_rules! inline_schema {
    ($([$($generics:tt)*] $type:ty => |$generator:pat_param| $schema:expr;)*) => {$(
        impl<$($generics)*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

/// A type that exists only for the JSON Schema, where it means either an `A` or a `B`.
pub struct Either<A, B>(PhantomData<(A, B)>);

inline_schema! {
    [] Text => |_| json_schema!({"type": ["string", "number", "boolean"]});
    [T: JsonSchema] Spanned<T> => |generator| generator.subschema_for::<T>();
    [T: JsonSchema] Later<T> => |generator| generator.subschema_for::<T>();
    [T: JsonSchema] Named<T> => |generator| {
        json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
    };
    [A: JsonSchema, B: JsonSchema] Either<A, B> => |generator| {
        json_schema!({"anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()]})
    };
}
