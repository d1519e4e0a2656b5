//! A source of members as users write it, and its loader.

use std::path::{Path, PathBuf};

use super::{Filter, Shape, ansible, field_name, format::FORMATS, tree};
use crate::{
    aws::{self, WrittenInstances},
    definition::Command,
    kubernetes,
    load::value,
    prelude::*,
    steps::{self, Calls, Choice, WrittenCall, WrittenHttp, one_of},
    syntax::{
        forms::{Either, Later, Named},
        yaml::{Content, Style},
    },
};

pub type WrittenMember = Either<Text, Named<serde_json::Value>>;

pub type WrittenMembers = Later<Either<Vec<WrittenMember>, WrittenListing>>;

/// Where to get members: one of `file`, `run`, `http`, `group`, `kubernetes` and `ec2`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Listing", deny_unknown_fields)]
pub struct WrittenListing {
    /// A file or an inventory folder, which is read with the definition.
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
    /// The field that holds the id, or a path such as `metadata.name`. By default `id`, `name`, `host` or `hostname`.
    pub id: Option<Text>,
    /// `csv`, `tsv`, `json`, `yaml`, `ini` or `lines`. By default, the file's extension or the content decides.
    pub format: Option<Text>,
    /// A condition on `member`. Only those for which it holds are in the fleet.
    #[serde(rename = "where")]
    pub condition: Option<Text>,
    /// An Ansible host pattern. Only those that it matches are changed, and the budget still counts the others.
    pub limit: Option<Text>,
}

/// The one field of a listing that says where its members come from.
enum Origin<'a> {
    File(&'a Text),
    Group(&'a Text),
    Kubernetes(&'a Text),
    Ec2(&'a Spanned<WrittenInstances>),
    Call(WrittenCall<'a>),
}

/// Loads the value of `members`, for a kind that works on all of them.
pub fn load(library: &mut Library, place: Place, node: &Node) -> Result<Source, Problem> {
    refuse("limit", node.get("limit").map(|limit| limit.span), "only a rolling update leaves members out")
        .map_err(|problem| problem.suggest("write a condition, as `where: '\"web\" in member.groups'`"))?;
    load_with_limit(library, place, node)
}

/// Loads the value of `members`.
pub fn load_with_limit(library: &mut Library, place: Place, node: &Node) -> Result<Source, Problem> {
    let listing: WrittenListing = match &node.content {
        Content::Map(_) => node.read()?,
        Content::List(_) => {
            let items = with_ranges_expanded(place.fixed_tree(node)?.items().unwrap_or_default())?;
            let members = tree::from_items(&items, &Shape::default())?;
            return listed(members, node.span);
        }
        Content::Scalar(text, _) => {
            let forms = format!("write `{{file: {text}}}` for a file, or `[{text}]` for one member");
            return Err(node.expected("a list or a map").suggest(forms));
        }
    };
    let source = whole_source(library, place, &listing, node)?;
    filtered(place, source, &listing)
}

/// Replaces each id that has a range, such as `web-[01:40]`, by the ids that it stands for.
fn with_ranges_expanded(items: &[Node]) -> Result<Vec<Node>, Problem> {
    let (mut expanded, mut bytes) = (Vec::new(), 0);
    for item in items {
        match item.text().filter(|text| ansible::ini::has_range(text)) {
            Some(text) => {
                let ids =
                    ansible::ranges::expand(text, item.span, size_of::<Member>() + text.len(), &mut bytes)?;
                expanded.extend(
                    ids.into_iter().map(|id| Node {
                        span: item.span,
                        content: Content::Scalar(id.into(), Style::Quoted),
                    }),
                );
            }
            None => expanded.push(item.clone()),
        }
    }
    Ok(expanded)
}

/// Applies `where` and `limit` to a list now, and has them applied to any other source at each listing.
fn filtered(
    place: Place,
    source: Source,
    WrittenListing { condition, limit, .. }: &WrittenListing,
) -> Result<Source, Problem> {
    let Some(&Text { span, .. }) = condition.as_ref().or(limit.as_ref()) else { return Ok(source) };
    let filter = Filter::load(place, &source, condition, limit)?;
    let Source::List(members) = source else { return Ok(Source::Filtered(source.into(), filter)) };
    let members = filter.apply(members).map_err(|error| span.problem(error))?;
    if members.iter().all(Member::is_outside_limit) {
        return Err(span
            .problem("this matches no member")
            .suggest("compare it with the members that `rollbook plan` shows without it"));
    }
    Ok(Source::List(members))
}

fn whole_source(
    library: &mut Library,
    place: Place,
    listing: &WrittenListing,
    node: &Node,
) -> Result<Source, Problem> {
    fn live(choice: Choice<WrittenCall<'_>>) -> Choice<Origin<'_>> {
        (choice.0, choice.1.map(|(span, call)| (span, Origin::Call(call))))
    }
    // Every field is named here, so that a new source cannot be left out of the choices below.
    let WrittenListing {
        file,
        run,
        http,
        group,
        kubernetes,
        ec2,
        timeout,
        context,
        control_plane,
        id,
        format,
        condition: _,
        limit: _,
    } = listing;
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
    if run.is_none() && http.is_none() && file.is_none() {
        refuse("format", span_of(format), "it goes with `file`, `run` or `http`")?;
    }
    let timeout = optional(timeout, |text| place.positive_period(text))?;
    let shape = shape(place, listing)?;
    match one_of("source", node.span, choices)? {
        Origin::File(text) => {
            let path = place.scope.folder.join(place.fixed(text)?.value);
            let (members, _) = ansible::files::read(library, place, &path, text.span, &shape)?;
            library.count_members(&members);
            listed(members, text.span)
        }
        Origin::Group(name) => {
            refuse("id", span_of(id), "a group's members already have ids")?;
            let name = place.fixed(name)?;
            value::flat_name(&name).map(|_| Source::Group(name.value))
        }
        Origin::Kubernetes(selector) => {
            refuse("id", span_of(id), "a node's id is its name")?;
            kubernetes::source(place, Some(selector), context, control_plane).map(Source::Kubernetes)
        }
        Origin::Ec2(written) => {
            refuse("id", span_of(id), "an instance's id is its EC2 instance id")?;

            aws::source(place, written)
        }
        Origin::Call(written) => {
            optional(run, |command| place.scope.check_listing(command))?;
            optional(http, |request| steps::check_listing_request(place, request))?;
            Ok(Source::Live { call: Calls::default().call(place, written, None)?, shape, timeout })
        }
    }
}

/// Prints the file `$0`, and fails if one of the folders in the other arguments exists.
const CAT_UNLESS_FOLDERS: &str = r#"for folder; do
    if [ -d "$folder" ]; then
        echo "$folder is new, and a schedule reads only $0; submit the definition again to see what to change" >&2
        exit 1
    fi
done
exec cat -- "$0""#;

/// The same source, but a file is read again for each listing, as a sync or a schedule needs it to be.
pub fn reread(library: &mut Library, place: Place, node: &Node, source: Source) -> Result<Source, Problem> {
    let Content::Map(_) = node.content else { return Ok(source) };
    let listing: WrittenListing = node.read()?;
    let Some(path) = &listing.file else { return Ok(source) };
    let (Text { value: path, span }, shape) = (place.fixed(path)?, shape(place, &listing)?);
    let members = source.fixed_members().unwrap_or_default();
    let is_inventory = members.iter().any(|member| member.fields.contains_key("groups"));
    // A schedule reaches hosts by their variables, so it must not miss a file of those that is added later.
    let is_table = matches!(shape.extension.as_deref(), Some("csv" | "tsv"));
    let is_list_of_hosts = is_inventory || members.iter().all(|it| it.fields.is_empty());
    let takes_vars = place.scope.is_scheduled && is_list_of_hosts && !is_table;
    let folders = if takes_vars { ansible::files::vars_folders(Path::new(&path)) } else { BTreeSet::new() };
    let fix = format!("write `run: ansible-inventory -i {path} --list` in place of `file`");
    let exists = |it: &&PathBuf| matches!(library.entries(&place.scope.folder.join(it), span), Ok(Some(_)));
    if let Some(folder) = folders.iter().find(exists) {
        let problem = format!(
            "each run of a schedule reads only {path}, and would miss any variables in {}/",
            folder.display()
        );
        return Err(span.problem(problem).suggest(fix));
    }
    if is_inventory && ansible::files::read(library, place, &place.scope.folder.join(&path), span, &shape)?.1
    {
        let problem = span.problem(
            "a sync or a schedule reads one file again and again, and this inventory has its hosts or variables in several",
        );
        return Err(problem.suggest(fix));
    }
    place.scope.needs_file(&path, span, crate::load::FileNeed::Read);
    let program = if takes_vars { &["sh", "-c", CAT_UNLESS_FOLDERS][..] } else { &["cat", "--"] };
    let folders = folders.iter().map(|folder| folder.to_string_lossy().into_owned());
    let command =
        Command::Arguments(program.iter().map(|&word| word.into()).chain([path]).chain(folders).collect());
    filtered(place, Source::Live { call: Call::Run(command), shape, timeout: None }, &listing)
}

fn shape(place: Place, listing: &WrittenListing) -> Result<Shape, Problem> {
    let id = optional(&listing.id, |text| place.fixed(text))?
        .map(|id| if id.contains('.') { id.value } else { field_name(&id) });
    let format = optional(&listing.format, |text| match place.fixed(text)?.value {
        format if FORMATS.contains(&format.as_str()) => Ok(format),
        format => Err(text.span.problem(format!("unknown format `{format}`")).choose(&format, FORMATS)),
    })?;
    let path = optional(&listing.file, |text| place.fixed(text))?;
    let extension = path.and_then(|path| Some(Path::new(&path.value).extension()?.to_str()?.to_owned()));
    Ok(Shape { id, extension: format.or(extension), ..Shape::default() })
}

fn listed(members: Vec<Member>, span: Span) -> Result<Source, Problem> {
    if members.is_empty() {
        return Err(span.problem("this lists no members").suggest("list at least one"));
    }
    Ok(Source::List(members))
}
