//! The files of a definition, and the documents in them.

use std::path::{Path, PathBuf};

use path_clean::clean;

use super::{Error, Files, Reading, manifest, stored_files::GatheredFiles};
use crate::{
    definition::Param,
    kinds::infrakit,
    limits::{DEFINITION_BYTES, DEFINITION_MEMORY, LIST_MEMORY, LISTING_BYTES, STEPS, USE_DEPTH},
    members,
    prelude::*,
    syntax::{
        source::{SourceText, closest},
        yaml,
    },
};

/// A parsed document that has not been loaded as a definition yet.
#[derive(Clone)]
pub struct Document {
    pub node: Node,
    /// The document's default name, which is used if the document has no `name`.
    pub label: String,
    /// The folder that the document's paths are relative to.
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
    /// If an included file holds the document, only that file can refer to it. With `None`, every file can.
    private_to: Option<u32>,
    used: bool,
}

/// Loads a document of any kind. The function is passed in to avoid a dependency cycle: kinds are made of steps,
/// and a step may `use` any kind.
type LoadAny = fn(&mut Library, &Document, Includer) -> Result<Definition, Problem>;

pub struct Library<'a> {
    pub(super) files: &'a dyn Files,
    /// The files that travel with the run.
    pub(super) gathered: GatheredFiles,
    /// The params of the document that was loaded last.
    pub params: Vec<Param>,
    /// See [`DocumentScope::unsettable`](super::DocumentScope::unsettable).
    pub(super) unsettable: Vec<Problem>,
    /// See [`DocumentScope::needs_late_param`](super::DocumentScope::needs_late_param).
    pub(super) needs_late_param: bool,
    pub reading: Reading,
    /// If the settings are for several resources, the names of those that one of them has taken.
    pub(super) shared_settings: Option<BTreeSet<String>>,
    load_any: LoadAny,
    /// The name and text of each file, indexed by `Span::file`.
    sources: Vec<(String, SourceText)>,
    /// The first document of each file, by the file's normalized path.
    opened: HashMap<PathBuf, Document>,
    supporting: Vec<Supporting>,
    /// Indexes into `supporting`, by the file that a document is private to and its label.
    positions: HashMap<(Option<u32>, String), usize>,
    /// The documents being loaded, outermost first.
    entered: Vec<(Span, String)>,
    used: Usage,
}

/// How much of each limit the definition has used so far.
#[derive(Default)]
struct Usage {
    steps: usize,
    /// The estimated memory of the documents.
    document_bytes: usize,
    /// The estimated memory of the lists of members.
    list_bytes: usize,
}

impl<'a> Library<'a> {
    pub fn new(files: &'a dyn Files, load_any: LoadAny) -> Self {
        let (sources, opened, supporting, positions, entered, gathered, params, unsettable) =
            Default::default();
        Self {
            files,
            gathered,
            params,
            unsettable,
            needs_late_param: false,
            reading: Reading::default(),
            shared_settings: None,
            load_any,
            sources,
            opened,
            supporting,
            positions,
            entered,
            used: Usage::default(),
        }
    }

    /// Reads the files that the user named, and gives the documents to run. There is at least one.
    pub fn open(&mut self, file: &Path, with: &[PathBuf]) -> Result<Vec<Document>, Error> {
        let read = |path: &Path| {
            self.files.read(path).map_err(|cause| Error::unreadable(path.display().to_string(), &cause))
        };
        let bytes = read(file)?;
        let others: Vec<Vec<u8>> = with.iter().map(|path| read(path)).collect::<Result<_, _>>()?;
        let mains = self.add_main_file(file, &bytes).map_err(|problem| self.explain(problem))?;
        for (path, bytes) in with.iter().zip(others) {
            let first = self.add_documents(path, &bytes, false);
            let added = first.and_then(|first| self.add_supporting(first, None));
            added.map_err(|problem| self.explain(problem))?;
        }
        self.entered.push((mains[0].node.span, mains[0].label.clone()));
        Ok(mains)
    }

    /// Parses the file to run. If it begins with a Kubernetes group, each of its groups is run by itself.
    fn add_main_file(&mut self, path: &Path, bytes: &[u8]) -> Result<Vec<Document>, Problem> {
        let (first, rest) = self.parse_file(path, bytes)?;
        let mut labels = Vec::from_iter(manifest::group_label(&first.node));
        let mut mains = vec![first];
        for document in rest {
            match manifest::group_label(&document.node).filter(|_| !labels.is_empty()) {
                Some(label) if labels.contains(&label) => {
                    return Err(document
                        .node
                        .span
                        .problem(format!("the file has {label} twice"))
                        .suggest("keep one"));
                }
                Some(label) => {
                    labels.push(label);
                    mains.push(document);
                }
                None => self.add_later_document(document, false)?,
            }
        }
        Ok(mains)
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

    /// Parses the YAML inside a scalar. For a literal block, the nodes' spans point into the enclosing file.
    pub fn embedded(&mut self, scalar: &Node, name: &str) -> Result<Vec<Node>, Problem> {
        let nodes = self.parse_embedded(scalar, name)?;
        self.count_bytes(nodes.iter().map(Node::estimated_bytes).sum(), scalar.span)?;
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

    /// Parses a file and returns its first document. The others are registered as supporting documents.
    fn add_documents(&mut self, path: &Path, bytes: &[u8], private: bool) -> Result<Document, Problem> {
        let (first, rest) = self.parse_file(path, bytes)?;
        rest.into_iter().try_for_each(|document| self.add_later_document(document, private))?;
        Ok(first)
    }

    /// Returns a file's first document that can run, and its others.
    fn parse_file(&mut self, path: &Path, bytes: &[u8]) -> Result<(Document, Vec<Document>), Problem> {
        let source = self.add_source(path, bytes, DEFINITION_BYTES)?;
        let mut nodes = manifest::without_lists(infrakit::documents(source)?);
        let whole_file = source.span(&source.text);
        self.count_bytes(bytes.len() + nodes.iter().map(Node::estimated_bytes).sum::<usize>(), whole_file)?;
        if let Some(main) = nodes.iter().position(|node| !manifest::is_supporting(node)) {
            nodes[..=main].rotate_right(1);
        }
        let mut nodes = nodes.into_iter();
        let empty = || whole_file.problem("the file is empty").suggest("start with `kind: workflow`");
        let label = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let folder = path.parent().unwrap_or(path).to_owned();
        let first = Document { node: nodes.next().ok_or_else(empty)?, label, folder };
        self.opened.insert(clean(path), first.clone());
        let rest = nodes.map(|node| Document { node, ..first.clone() }).collect();
        Ok((first, rest))
    }

    fn add_later_document(&mut self, document: Document, private: bool) -> Result<(), Problem> {
        let span = document.node.span;
        if name_of(&document.node).is_none() {
            let problem = span.problem("a document after the first needs a `name`");
            return Err(problem.suggest("name it, and run it from a step with `use: NAME`"));
        }
        self.add_supporting(document, private.then_some(span.file))
    }

    fn add_supporting(&mut self, mut document: Document, private_to: Option<u32>) -> Result<(), Problem> {
        let name = name_of(&document.node);
        let span = name.unwrap_or(&document.node).span;
        if let Some(name) = name.and_then(Node::text) {
            document.label = manifest::supporting_label(&document.node).unwrap_or_else(|| name.to_owned());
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

    /// Finds the supporting document that a name refers to, from the file in which the name is written.
    fn visible(&self, name: &Text) -> Option<usize> {
        self.find(name, Some(name.span.file)).or_else(|| self.find(name, None))
    }

    /// Marks a supporting document as used, and returns it with its folder relative to `folder`.
    fn take(&mut self, found: usize, name: &Text, folder: &Path) -> Result<(Document, PathBuf), Problem> {
        let Supporting { document, used, .. } = &mut self.supporting[found];
        *used = true;
        let relative = relative_path(folder, &document.folder).ok_or_else(|| {
            let problem = name.span.problem(format!("cannot tell where the folder of `{name}` is from here"));
            problem.suggest("give the file and each `--with` as absolute paths")
        })?;
        Ok((document.clone(), relative))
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
        let document = match self.opened.get(&clean(&path)) {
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
        for other in &mut self.supporting {
            other.used |= other.document.node.span == document.node.span;
        }
        let relative = Path::new(&target.value).parent().filter(|parent| *parent != Path::new("."));
        Ok((document, relative.map(Path::to_owned).unwrap_or_default()))
    }

    pub fn read(&self, path: &Path, named_at: Span) -> Result<Vec<u8>, Problem> {
        self.files.read(path).map_err(|cause| {
            let problem = named_at.problem(format!("cannot read {}: {cause}", path.display()));
            problem.suggest("a path is relative to the file that names it")
        })
    }

    /// Reads a file of text that becomes a part of the definition.
    pub fn text(&mut self, path: &Path, named_at: Span) -> Result<&SourceText, Problem> {
        let bytes = self.read(path, named_at)?;
        self.count_bytes(bytes.len(), named_at)?;
        Ok(self.add_source(path, &bytes, DEFINITION_BYTES)?)
    }

    /// True if loading the definition once more could exceed a limit that it is within by itself.
    pub fn is_large(&self) -> bool {
        let Usage { steps, document_bytes, list_bytes } = self.used;
        steps > STEPS / 4
            || document_bytes > DEFINITION_MEMORY / 4
            || list_bytes > LIST_MEMORY / 8
            || self.gathered.is_over_limit()
    }

    /// Counts the memory of members that have been read from files.
    pub fn count_members(&mut self, members: &[Member]) {
        self.used.list_bytes += members.iter().map(members::member_bytes).sum::<usize>();
    }

    /// Reads a file that has members, or their variables.
    pub fn list_source(&mut self, path: &Path, named_at: Span) -> Result<&SourceText, Problem> {
        let bytes = self.read(path, named_at)?;
        // The next list may need the whole limit for one list, so the earlier lists must leave room for it.
        if self.used.list_bytes > LIST_MEMORY / 2 {
            let message =
                format!("the lists of members before this one take over {} MiB of memory", LIST_MEMORY >> 21);
            let fix = "each `use` reads its child's list again; split the run";
            return Err(named_at.problem(message).suggest(fix));
        }
        self.used.list_bytes += bytes.len();
        Ok(self.add_source(path, &bytes, LISTING_BYTES)?)
    }

    /// Counts bytes towards the definition's memory limit. A large child that is used many times could exceed it.
    fn count_bytes(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.used.document_bytes += bytes;
        if self.used.document_bytes > DEFINITION_MEMORY {
            let problem =
                span.problem(format!("the definition expands to over {} MiB", DEFINITION_MEMORY >> 20));
            return Err(problem.suggest("each `use` counts its child again; split the run"));
        }
        Ok(())
    }

    /// Loads a child that is named at `span`, unless it is already being loaded or is nested too deep.
    pub fn enter(&mut self, child: &Document, span: Span, includer: Includer) -> Result<Definition, Problem> {
        if let Some(start) = self.entered.iter().position(|(entered, _)| *entered == child.node.span) {
            let cycle: Vec<&str> = self.entered[start..].iter().map(|(_, label)| label.as_str()).collect();
            let message =
                format!("definitions use each other in a cycle: {} -> {}", cycle.join(" -> "), child.label);
            return Err(span.problem(message).suggest("move the shared steps to a file of their own"));
        }
        self.refuse_depth(span)?;
        self.count_bytes(child.node.estimated_bytes(), span)?;
        self.entered.push((child.node.span, child.label.clone()));
        let loaded = (self.load_any)(self, child, includer);
        self.entered.pop();
        loaded
    }

    /// Refuses a child of the document being loaded, if that would lie too deep.
    pub fn refuse_depth(&self, named_at: Span) -> Result<(), Problem> {
        if self.entered.len() > USE_DEPTH {
            let problem = named_at.problem(format!("`use` is nested over {USE_DEPTH} deep"));
            return Err(problem.suggest("use this definition from one nearer the top"));
        }
        Ok(())
    }

    /// Counts steps towards the step limit. A few small files that use each other many times could exceed it.
    pub fn count_steps(&mut self, steps: usize, span: Span) -> Result<(), Problem> {
        self.used.steps += steps;
        self.foresee_steps(0, span)
    }

    /// The steps counted so far.
    pub fn steps(&self) -> usize {
        self.used.steps
    }

    /// Checks that `steps` more steps would fit in the limit, without counting them.
    pub fn foresee_steps(&self, steps: usize, span: Span) -> Result<(), Problem> {
        if self.used.steps.saturating_add(steps) > STEPS {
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
            _ if manifest::is_instance_class(&document.node) => {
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
pub fn relative_path(from: &Path, to: &Path) -> Option<PathBuf> {
    let (from, to) = (clean(from), clean(to));
    // Collecting the components drops the `.` at the end of `../.`.
    let relative: PathBuf = pathdiff::diff_paths(&to, &from)?.components().collect();
    // `diff_paths` gives a wrong answer when `from` goes further up than `to`, as from `../..` to `..`.
    (clean(from.join(&relative)) == to).then_some(relative)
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
            let found = relative_path(Path::new(from), Path::new(to));
            assert_eq!(found.as_deref().and_then(Path::to_str), expected, "from {from} to {to}");
        }
    }
}
