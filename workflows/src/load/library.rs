//! The files of a definition, and the documents in them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

pub use path_clean::clean as tidy;

use super::{
    Error, Files, Includer,
    manifest::{class_label, supporting_label},
};
use crate::{
    definition::Definition,
    kinds::infrakit,
    limits::{DEFINITION_BYTES, DEFINITION_WEIGHT, LIST_WEIGHT, LISTING_BYTES, STEPS, USE_DEPTH},
    members::{self, Member, Shape},
    syntax::{
        forms::Text,
        source::{Problem, SourceText, Span, closest},
        yaml::{self, Node},
    },
};

/// A definition that has not been read yet.
#[derive(Clone)]
pub struct Document {
    pub node: Node,
    /// Its name, unless it gives one.
    pub label: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
}

impl Document {
    fn kind(&self) -> Option<&str> {
        self.node.get("kind")?.text()
    }
}

/// A document that `use`, `provider` or `target` can name.
struct Supporting {
    document: Document,
    /// The included file that holds it and alone sees it. Without one, every file does.
    private_to: Option<u32>,
    used: bool,
}

/// Lowers a document of any kind. It is handed in, since the kinds are made of steps and a step may use any kind.
type Lower = fn(&mut Library, &Document, Includer) -> Result<Definition, Problem>;

pub struct Library<'a> {
    files: &'a dyn Files,
    lower: Lower,
    /// By the `file` of a span.
    sources: Vec<(String, SourceText)>,
    /// The first document of each file, by its tidied path.
    opened: HashMap<PathBuf, Document>,
    supporting: Vec<Supporting>,
    /// The position of each of those, by the file that it is private to and its label.
    positions: HashMap<(Option<u32>, String), usize>,
    /// The documents being lowered, outermost first.
    entered: Vec<(Span, String)>,
    steps: usize,
    /// Roughly the memory that the documents take, and that the files of members do.
    weight: usize,
    list_weight: usize,
}

impl<'a> Library<'a> {
    pub fn new(files: &'a dyn Files, lower: Lower) -> Self {
        let (sources, opened, supporting, positions, entered) = Default::default();
        Self {
            files,
            lower,
            sources,
            opened,
            supporting,
            positions,
            entered,
            steps: 0,
            weight: 0,
            list_weight: 0,
        }
    }

    /// Reads the files that the user named, and gives the document to run.
    pub fn open(&mut self, file: &Path, with: &[PathBuf]) -> Result<Document, Error> {
        let read = |path: &Path| {
            self.files.read(path).map_err(|cause| Error::unreadable(path.display().to_string(), &cause))
        };
        let bytes = read(file)?;
        let others: Vec<Vec<u8>> = with.iter().map(|path| read(path)).collect::<Result<_, _>>()?;
        let main = self.add_documents(file, &bytes, false).map_err(|problem| self.explain(problem))?;
        for (path, bytes) in with.iter().zip(others) {
            let first = self.add_documents(path, &bytes, false);
            first
                .and_then(|first| self.add_supporting(first, None))
                .map_err(|problem| self.explain(problem))?;
        }
        self.entered.push((main.node.span, main.label.clone()));
        Ok(main)
    }

    pub fn explain(&self, problem: Problem) -> Error {
        let (name, source) = &self.sources[problem.span.unwrap_or_default().file as usize];
        Error::new(name, source, problem)
    }

    /// The file that a place is in.
    pub fn source(&self, span: Span) -> &SourceText {
        &self.sources[span.file as usize].1
    }

    /// An environment variable, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.files.variable(name).filter(|value| !value.is_empty())
    }

    fn add_source(&mut self, path: &Path, bytes: &[u8], limit: usize) -> Result<&mut SourceText, Problem> {
        let file = self.sources.len();
        let (source, decoded) = SourceText::decode(file as u32, bytes, limit);
        self.sources.push((path.display().to_string(), source));
        decoded.map(|()| &mut self.sources[file].1)
    }

    /// The documents in a scalar that holds YAML. Those in a literal block keep their places in the file.
    pub fn embedded(&mut self, scalar: &Node, name: &str) -> Result<Vec<Node>, Problem> {
        let nodes = self.parse_embedded(scalar, name)?;
        self.weigh(nodes.iter().map(Node::weight).sum(), scalar.span)?;
        Ok(nodes)
    }

    fn parse_embedded(&mut self, scalar: &Node, name: &str) -> Result<Vec<Node>, Problem> {
        fn content(text: &str) -> impl Iterator<Item = &str> {
            text.lines().map(str::trim).filter(|line| !line.is_empty())
        }
        let text = scalar.text().unwrap_or_default();
        let (file, source) = &self.sources[scalar.span.file as usize];
        let written = source.at(scalar.span);
        let block =
            written.strip_prefix('|').and_then(|rest| Some(rest.split_once('\n')?.1)).unwrap_or(written);
        if !block.is_empty() && !text.contains("---") && content(block).eq(content(text)) {
            let Span { start, end, .. } = source.span(block);
            let start = source.text[..start as usize].trim_end_matches(' ').len();
            return yaml::parse(source, &source.text[start..end as usize]);
        }
        let source =
            self.add_source(Path::new(&format!("{file} ({name})")), text.as_bytes(), DEFINITION_BYTES)?;
        yaml::parse(source, &source.text)
    }

    /// Gives a file's first document, and keeps the others as supporting ones.
    fn add_documents(&mut self, path: &Path, bytes: &[u8], private: bool) -> Result<Document, Problem> {
        let source = self.add_source(path, bytes, DEFINITION_BYTES)?;
        let mut nodes = infrakit::documents(source)?;
        let whole = source.span(&source.text);
        self.weigh(bytes.len() + nodes.iter().map(Node::weight).sum::<usize>(), whole)?;
        // Manifests are written for kubectl, which needs a Namespace before what is in it.
        if let Some(main) = nodes.iter().position(|node| supporting_label(node).is_none()) {
            nodes[..=main].rotate_right(1);
        }
        let mut nodes = nodes.into_iter();
        let empty = || whole.problem("the file is empty").suggest("start with `kind: workflow`");
        let label = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let folder = path.parent().unwrap_or(path).to_owned();
        let first = Document { node: nodes.next().ok_or_else(empty)?, label, folder };
        for node in nodes {
            if name_of(&node).is_none() {
                let problem = node.span.problem("a document after the first needs a `name`");
                return Err(problem.suggest("name it, and run it from a step with `use: NAME`"));
            }
            let private_to = private.then_some(node.span.file);
            self.add_supporting(Document { node, ..first.clone() }, private_to)?;
        }
        self.opened.insert(tidy(path), first.clone());
        Ok(first)
    }

    fn add_supporting(&mut self, mut document: Document, private_to: Option<u32>) -> Result<(), Problem> {
        let name = name_of(&document.node);
        let span = name.unwrap_or(&document.node).span;
        if let Some(name) = name.and_then(Node::text) {
            let qualified = class_label(&document.node).or_else(|| supporting_label(&document.node));
            document.label = qualified.unwrap_or_else(|| name.to_owned());
        }
        if self.find(&document.label, private_to).is_some() {
            let problem = span.problem(format!("two supporting documents are named `{}`", document.label));
            return Err(problem.suggest("rename one of them"));
        }
        self.positions.insert((private_to, document.label.clone()), self.supporting.len());
        self.supporting.push(Supporting { document, private_to, used: false });
        Ok(())
    }

    fn find(&self, name: &str, private_to: Option<u32>) -> Option<usize> {
        self.positions.get(&(private_to, name.to_owned())).copied()
    }

    /// The supporting document that a name stands for where it is written.
    fn visible(&self, name: &Text) -> Option<usize> {
        self.find(name, Some(name.span.file)).or_else(|| self.find(name, None))
    }

    /// Notes that a supporting document is used, and gives it with its folder as seen from `folder`.
    fn take(&mut self, found: usize, name: &Text, folder: &Path) -> Result<(Document, PathBuf), Problem> {
        let Supporting { document, used, .. } = &mut self.supporting[found];
        *used = true;
        let way = way(folder, &document.folder).ok_or_else(|| {
            let problem = name.span.problem(format!("cannot tell where the folder of `{name}` is from here"));
            problem.suggest("give the file and each `--with` as absolute paths")
        })?;
        Ok((document.clone(), way))
    }

    /// The `kind: provider` document with this name, and its folder as seen from `folder`.
    pub fn provider(&mut self, name: &Text, folder: &Path) -> Result<Option<(Document, PathBuf)>, Problem> {
        let found =
            self.visible(name).filter(|&found| self.supporting[found].document.kind() == Some("provider"));
        found.map(|found| self.take(found, name, folder)).transpose()
    }

    /// A Kubernetes resource that supports another, by `KIND/NAME`.
    pub fn resource(&mut self, label: &Text) -> Option<Node> {
        let found = self.visible(label)?;
        let Supporting { document, used, .. } = &mut self.supporting[found];
        *used = true;
        Some(document.node.clone())
    }

    /// The supporting documents of one kind that can be named at a place.
    pub fn names(&self, kind: &'static str, span: Span) -> impl Iterator<Item = &str> {
        let visible =
            self.supporting.iter().filter(move |other| other.private_to.is_none_or(|file| file == span.file));
        visible.filter(move |other| other.document.kind() == Some(kind)).map(|other| &*other.document.label)
    }

    /// The supporting document or the file that a `use` names, with its folder as seen from `folder`.
    pub fn resolve(&mut self, target: &Text, folder: &Path) -> Result<(Document, PathBuf), Problem> {
        if let Some(found) = self.visible(target) {
            return self.take(found, target, folder);
        }
        let path = folder.join(&target.value);
        let document = match self.opened.get(&tidy(&path)) {
            Some(document) => document.clone(),
            None => {
                let names = self.supporting.iter().map(|other| other.document.label.as_str());
                let bytes =
                    self.read(&path, target.span).map_err(|problem| match closest(target, names) {
                        Some(name) => problem.choose(name, [name]),
                        None => problem,
                    })?;
                self.add_documents(&path, &bytes, true)?
            }
        };
        // A file from `--with` may be named by its path too.
        self.supporting
            .iter_mut()
            .for_each(|other| other.used |= other.document.node.span == document.node.span);
        let way = Path::new(&target.value).parent().filter(|way| *way != Path::new("."));
        Ok((document, way.map(Path::to_owned).unwrap_or_default()))
    }

    fn read(&self, path: &Path, named_at: Span) -> Result<Vec<u8>, Problem> {
        self.files.read(path).map_err(|cause| {
            let problem = named_at.problem(format!("cannot read {}: {cause}", path.display()));
            problem.suggest("a path is relative to the file that names it")
        })
    }

    /// Reads a file of members.
    pub fn members(&mut self, path: &Path, named_at: Span, shape: &Shape) -> Result<Vec<Member>, Problem> {
        let bytes = self.read(path, named_at)?;
        // The next list may be as large as any, so those before it must leave room.
        if self.list_weight > LIST_WEIGHT / 2 {
            let message =
                format!("the lists of members before this one take over {} MiB of memory", LIST_WEIGHT >> 21);
            return Err(named_at
                .problem(message)
                .suggest("each `use` reads its child's list again; split the run"));
        }
        let source = self.add_source(path, &bytes, LISTING_BYTES)?;
        drop(bytes);
        let members = members::read(source, shape)?;
        self.list_weight += source.text.len() + members.iter().map(members::of_member).sum::<usize>();
        Ok(members)
    }

    /// Counts bytes against the limit, which a long command in a child that is used many times would pass.
    fn weigh(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.weight += bytes;
        if self.weight > DEFINITION_WEIGHT {
            let problem =
                span.problem(format!("the definition stands for over {} MiB", DEFINITION_WEIGHT >> 20));
            return Err(problem.suggest("each `use` counts its child again; split the run"));
        }
        Ok(())
    }

    /// Lowers a child, unless it is already being lowered or lies too deep.
    pub fn enter(
        &mut self,
        child: &Document,
        named_at: Span,
        caller: Includer,
    ) -> Result<Definition, Problem> {
        if let Some(start) = self.entered.iter().position(|(span, _)| *span == child.node.span) {
            let ring: Vec<&str> = self.entered[start..].iter().map(|(_, label)| label.as_str()).collect();
            let message =
                format!("definitions use each other in a cycle: {} -> {}", ring.join(" -> "), child.label);
            return Err(named_at.problem(message).suggest("move the shared steps to a file of their own"));
        }
        self.refuse_depth(named_at)?;
        self.weigh(child.node.weight(), named_at)?;
        self.entered.push((child.node.span, child.label.clone()));
        let lowered = (self.lower)(self, child, caller);
        self.entered.pop();
        lowered
    }

    /// Refuses a child of the document being lowered, if that would lie too deep.
    pub fn refuse_depth(&self, named_at: Span) -> Result<(), Problem> {
        if self.entered.len() > USE_DEPTH {
            let problem = named_at.problem(format!("`use` is nested over {USE_DEPTH} deep"));
            return Err(problem.suggest("use this definition from one nearer the top"));
        }
        Ok(())
    }

    /// Counts steps against the limit, which a few small files that use each other many times would pass.
    pub fn count_steps(&mut self, steps: usize, span: Span) -> Result<(), Problem> {
        self.steps += steps;
        self.foresee_steps(0, span)
    }

    /// The steps counted so far.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Refuses steps that are still to come, if they would pass the limit.
    pub fn foresee_steps(&self, steps: usize, span: Span) -> Result<(), Problem> {
        if self.steps.saturating_add(steps) > STEPS {
            let problem = span.problem(format!("there are over {STEPS} steps in all"));
            return Err(problem.suggest("each `use` counts the steps of its child again; split the run"));
        }
        Ok(())
    }

    pub fn refuse_unused(&self) -> Result<(), Problem> {
        let Some(Supporting { document, .. }) = self.supporting.iter().find(|other| !other.used) else {
            return Ok(());
        };
        let name = &document.label;
        let problem = document.node.span.problem(format!("nothing uses the supporting document `{name}`"));
        let is_looping = document.node.get("group").is_some() || infrakit::is_infrakit(&document.node);
        Err(problem.suggest(match document.kind() {
            Some("provider") => {
                "name it as a `provider` or a `target`, name it after an InfraKit instance plugin, or leave it out".to_owned()
            }
            Some("Namespace") => "give the Namespace that an InstanceGroup's `metadata.namespace` names, or leave it out".to_owned(),
            Some("ConfigMap") => "an InstanceGroup takes one ConfigMap: the only one, or the one named `instance-manager`".to_owned(),
            _ if class_label(&document.node).is_some() => {
                "name its kind and its name in the NodeGroup's `classReference`, or leave it out".to_owned()
            }
            kind if is_looping || kind == Some("enrollment-sync") => {
                format!("run it by itself, from a file of its own, or add a step with `use: {name}`")
            }
            _ => format!("add a step with `use: {name}`, or leave the document out"),
        }))
    }
}

fn name_of(document: &Node) -> Option<&Node> {
    if infrakit::is_infrakit(document) {
        return infrakit::label(document);
    }
    document.get("name").or_else(|| document.get("metadata")?.get("name"))
}

/// The relative path from one folder to another, or `None` if that depends on the working directory.
pub fn way(from: &Path, to: &Path) -> Option<PathBuf> {
    let (from, to) = (tidy(from), tidy(to));
    // Collecting the components drops the `.` at the end of `../.`.
    let relative: PathBuf = pathdiff::diff_paths(&to, &from)?.components().collect();
    // `diff_paths` gives a wrong answer when `from` goes further up than `to`, as from `../..` to `..`.
    (tidy(from.join(&relative)) == to).then_some(relative)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_given_only_where_the_two_paths_decide_it() {
        for (from, to, expected) in [
            ("", "", Some("")),
            ("a", "", Some("..")),
            ("", "../a", Some("../a")),
            ("./a/b", "a/x/../c", Some("../c")),
            ("a", "/b", Some("/b")),
            ("/a", "b", None),
            ("..", "", None),
            ("../..", "..", None),
        ] {
            let found = way(Path::new(from), Path::new(to));
            assert_eq!(found.as_deref().and_then(Path::to_str), expected, "from {from} to {to}");
        }
    }
}
