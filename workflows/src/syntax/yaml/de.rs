//! Reads serde types from the tree.
//!
//! This deserializer adds three things to serde's usual behaviour. A struct refuses unknown fields. [`Spanned`]
//! captures a value's span. An enum with variants named `Text`, `List` or `Map` is chosen by the shape of the node,
//! and unlike an untagged enum it keeps spans and precise errors.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::{Content, Entry, Node, Style, hints::hint};
use crate::syntax::source::{Problem, Span};

const SPANNED: &str = "$Spanned";

/// The variant names that select by the shape of a node, each with its wording for error messages.
const SHAPES: [(&str, &str); 3] = [("Text", "text"), ("List", "a list"), ("Map", "a map")];

impl Node {
    /// Reads a `T` from this node.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.read_seed(PhantomData)
    }

    fn read_seed<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Problem> {
        seed.deserialize(self)
            .map_err(|problem| Problem { span: problem.span.or(Some(self.span)), ..problem })
    }
}

/// A value and where it was written.
#[derive(Debug, Clone)]
pub struct Spanned<T> {
    pub span: Span,
    pub value: T,
}

impl<T> std::ops::Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "$Spanned")]
        struct Pair<T>(Span, T);

        Pair::deserialize(deserializer).map(|Pair(span, value)| Self { span, value })
    }
}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { span: None, message: message.to_string(), suggestion: None }
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom(format!("`{field}` is missing")).suggest(format!("add `{field}:`"))
    }

    fn unknown_variant(word: &str, choices: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown value `{word}`")).choose(word, choices.iter().copied())
    }
}

impl IntoDeserializer<'_, Problem> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Problem;

    /// Reads as JSON would. A bare scalar is a number only if that number prints just as it was typed.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.content {
            _ if self.is_null() => visitor.visit_unit(),
            Content::Scalar(text, Style::Plain) => match (text.parse(), text.parse::<serde_json::Number>()) {
                (Ok(truth), _) => visitor.visit_bool(truth),
                (_, Ok(number)) if number.to_string() == **text => {
                    number.deserialize_any(visitor).map_err(de::Error::custom)
                }
                _ => visitor.visit_str(text),
            },
            Content::Scalar(text, _) => visitor.visit_str(text),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let fix = match self.items() {
            Some([_, _, ..]) => "this field takes only one value",
            _ => "text that holds `: `, or starts with `[` or `{`, needs quotes",
        };
        visitor.visit_str(self.text().ok_or_else(|| self.expected("text").suggest(fix))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = self.items().ok_or_else(|| self.expected("a list").suggest("put it in `[` and `]`"))?;
        visitor.visit_seq(Items(items.iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let entries =
            self.entries().ok_or_else(|| self.expected("a map").suggest("write `{name: value}`"))?;
        visitor.visit_map(Entries { rest: entries, fields: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let no_map = || self.expected("a map").suggest(format!("its fields are {}", fields.join(", ")));
        visitor.visit_map(Entries { rest: self.entries().ok_or_else(no_map)?, fields: Some(fields) })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if name != SPANNED {
            return self.deserialize_seq(visitor);
        }
        visitor.visit_seq(SpanThenNode { span: Some(self.span), node: self })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let shapes = || SHAPES.iter().filter(|(variant, _)| variants.contains(variant));
        if shapes().next().is_none() {
            let word =
                self.text().ok_or_else(|| self.expected(&format!("one of {}", variants.join(", "))))?;
            return visitor.visit_enum(word.into_deserializer());
        }
        let shape = match self.content {
            Content::Scalar(..) => "Text",
            Content::List(_) => "List",
            Content::Map(_) => "Map",
        };
        if !variants.contains(&shape) {
            let wanted: Vec<&str> = shapes().map(|&(_, words)| words).collect();
            let problem = self.expected(&wanted.join(" or "));
            return Err(problem.suggest("if it is meant as text, put it in quotes"));
        }
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new([(shape, self)].into_iter())))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_string(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_string(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        self.0.next().map(|item| item.read_seed(seed)).transpose()
    }
}

struct SpanThenNode<'a> {
    span: Option<Span>,
    node: &'a Node,
}

impl<'de> SeqAccess<'de> for SpanThenNode<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        match self.span.take() {
            Some(Span { file, start, end }) => {
                seed.deserialize(SeqDeserializer::new([file, start, end].into_iter())).map(Some)
            }
            None => self.node.read_seed(seed).map(Some),
        }
    }
}

struct Entries<'a> {
    rest: &'a [Entry],
    /// The allowed keys, when the map is read as a struct.
    fields: Option<&'static [&'static str]>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Problem> {
        let Some(entry) = self.rest.first() else { return Ok(None) };
        if let Some(fields) = self.fields {
            check_field(entry, fields)?;
        }
        let key = Node { span: entry.key_span, content: Content::Scalar(entry.key.clone(), Style::Quoted) };
        key.read_seed(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let entry =
            self.rest.split_off_first().ok_or_else(|| <Problem as de::Error>::custom("no value is left"))?;
        entry.value.read_seed(seed)
    }
}

fn check_field(Entry { key, key_span, value }: &Entry, fields: &[&str]) -> Result<(), Problem> {
    let key = &**key;
    if !fields.contains(&key) {
        let problem = key_span.problem(format!("unknown field `{key}`"));
        return Err(match hint(key, fields) {
            Some(hint) => problem.suggest(hint),
            None => problem.choose(key, fields.iter().copied()),
        });
    }
    if matches!(value.content, Content::Scalar(_, Style::Omitted)) {
        let problem = key_span.problem(format!("`{key}` has no value"));
        return Err(problem.suggest("give it one, indented if it is on the next line, or remove it"));
    }
    Ok(())
}
