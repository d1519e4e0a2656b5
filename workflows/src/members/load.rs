//! A source of members as users write it, and its loader.

use std::path::Path;

use super::{Shape, field_name, tree};
use crate::{
    aws::{self, WrittenInstances},
    definition::Command,
    kubernetes,
    load::value,
    prelude::*,
    steps::{self, Calls, Choice, WrittenCall, WrittenHttp, one_of},
    syntax::{
        forms::{Either, Later, Named},
        yaml::Content,
    },
};

pub type WrittenMember = Either<Text, Named<serde_json::Value>>;

pub type WrittenMembers = Later<Either<Vec<WrittenMember>, WrittenListing>>;

/// Where to get members: one of `file`, `run`, `http`, `group`, `kubernetes` and `ec2`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Listing", deny_unknown_fields)]
pub struct WrittenListing {
    /// A file, which is read with the definition.
    pub file: Option<Text>,
    /// A command that prints them.
    pub run: Option<Spanned<Several>>,
    /// A URL that answers with them.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// The time that `run` or `http` has. By default, 5m.
    pub timeout: Option<Text>,
    /// The name of a group, whose members in service these are.
    pub group: Option<Text>,
    /// A label selector, whose Kubernetes nodes these are.
    pub kubernetes: Option<Text>,
    /// With `kubernetes`: the kubeconfig's context. By default, the current one.
    pub context: Option<Text>,
    /// With `kubernetes`: whether control-plane nodes are members too. By default they are not.
    pub control_plane: Option<Text>,
    /// EC2 instances, by their tags, filters or scaling group.
    pub ec2: Option<Spanned<WrittenInstances>>,
    /// The field that holds the id. By default `id`, `name`, `host` or `hostname`.
    pub id: Option<Text>,
}

/// The one field of a listing that says where its members come from.
enum Origin<'a> {
    File(&'a Text),
    Group(&'a Text),
    Kubernetes(&'a Text),
    Ec2(&'a Spanned<WrittenInstances>),
    Call(WrittenCall<'a>),
}

/// Loads the value of `members`.
pub fn load(library: &mut Library, place: Place, node: &Node) -> Result<Source, Problem> {
    let listing: WrittenListing = match &node.content {
        Content::Map(_) => node.read()?,
        Content::List(_) => {
            let items = place.fixed_tree(node)?;
            let members = tree::from_items(items.items().unwrap_or_default(), &Shape::default())?;
            return listed(members, node.span);
        }
        Content::Scalar(text, _) => {
            let forms = format!("write `{{file: {text}}}` for a file, or `[{text}]` for one member");
            return Err(node.expected("a list or a map").suggest(forms));
        }
    };
    fn live(choice: Choice<WrittenCall<'_>>) -> Choice<Origin<'_>> {
        (choice.0, choice.1.map(|(span, call)| (span, Origin::Call(call))))
    }
    // Every field is named here, so that a new source cannot be left out of the choices below.
    let WrittenListing { file, run, http, group, kubernetes, ec2, timeout, context, control_plane, id } =
        &listing;
    let choices = [
        ("file", file.as_ref().map(|path| (path.span, Origin::File(path)))),
        live(steps::run(run)),
        live(steps::http(http)),
        ("group", group.as_ref().map(|name| (name.span, Origin::Group(name)))),
        ("kubernetes", kubernetes.as_ref().map(|text| (text.span, Origin::Kubernetes(text)))),
        ("ec2", ec2.as_ref().map(|map| (map.span, Origin::Ec2(map)))),
    ];
    let span_of = |field: &Option<Text>| field.as_ref().map(|text| text.span);
    if kubernetes.is_none() {
        refuse("context", span_of(context), "it goes with `kubernetes`")?;
        refuse("control_plane", span_of(control_plane), "it goes with `kubernetes`")?;
    }
    if run.is_none() && http.is_none() {
        refuse("timeout", span_of(timeout), "it goes with `run` or `http`")?;
    }
    let timeout = optional(timeout, |text| place.positive_period(text))?;
    let shape = shape(place, &listing)?;
    match one_of("source", node.span, choices)? {
        Origin::File(text) => {
            let path = place.scope.folder.join(place.fixed(text)?.value);
            listed(library.members(&path, text.span, &shape)?, text.span)
        }
        Origin::Group(name) => {
            refuse("id", span_of(id), "a group's members have their ids")?;
            let name = place.fixed(name)?;
            value::flat_name(&name).map(|_| Source::Group(name.value))
        }
        Origin::Kubernetes(selector) => {
            refuse("id", span_of(id), "a node's id is its name")?;
            kubernetes::source(place, Some(selector), context, control_plane).map(Source::Kubernetes)
        }
        Origin::Ec2(written) => {
            refuse("id", span_of(id), "an instance has its id")?;

            aws::source(place, written)
        }
        Origin::Call(written) => {
            Ok(Source::Live { call: Calls::new(None).call(place, written, None)?, shape, timeout })
        }
    }
}

/// The same source, but a file is read again for each listing, as a sync needs it to be.
pub fn reread(place: Place, node: &Node, source: Source) -> Result<Source, Problem> {
    let Content::Map(_) = node.content else { return Ok(source) };
    let listing: WrittenListing = node.read()?;
    let Some(path) = &listing.file else { return Ok(source) };
    let command = Command::Arguments(vec!["cat".into(), "--".into(), place.fixed(path)?.value]);
    Ok(Source::Live { call: Call::Run(command), shape: shape(place, &listing)?, timeout: None })
}

fn shape(place: Place, listing: &WrittenListing) -> Result<Shape, Problem> {
    let id = optional(&listing.id, |text| Ok(field_name(&place.fixed(text)?)))?;
    let path = optional(&listing.file, |text| place.fixed(text))?;
    let extension = path.and_then(|path| Some(Path::new(&path.value).extension()?.to_str()?.to_owned()));
    Ok(Shape { id, extension, ..Shape::default() })
}

fn listed(members: Vec<Member>, span: Span) -> Result<Source, Problem> {
    if members.is_empty() {
        return Err(span.problem("this lists no members").suggest("list at least one"));
    }
    Ok(Source::List(members))
}
