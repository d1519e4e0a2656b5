//! Replacements for MiniJinja's list and namespace, whose sizes cannot be measured cheaply.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use minijinja::{
    Environment, Error, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind, ValueOrKwargs},
};

use super::{
    invalid_operation,
    measure::{check_size, spend},
    measure_value,
};
use crate::syntax::template::{ITEM_BYTES, Size};

/// The test that does the work of `{% set namespace.name = value %}`.
pub const SET_ATTRIBUTE: &str = "$set_attribute";

pub fn install(environment: &mut Environment<'static>) {
    environment.add_function("namespace", Namespace::create);
    environment.add_test(SET_ATTRIBUTE, Namespace::set);
}

/// Whether a value can grow after it was measured. The sandbox never lets such a value be nested in another.
pub fn is_mutable(value: &Value) -> bool {
    // MiniJinja does not export the type of `loop`, which keeps the arguments of `loop.changed`.
    value.downcast_object_ref::<Namespace>().is_some()
        || value.as_object().is_some_and(|object| object.type_name().ends_with("::Loop"))
}

/// A list that stores its size, so that a loop which appends to it need not measure it again in every iteration.
#[derive(Debug, Clone)]
pub struct List {
    chunks: Vec<Arc<[Value]>>,
    size: Size,
}

impl List {
    /// The chunks that a list may have before they are copied into one.
    const CHUNKS: usize = 64;

    /// Copies the items of a sequence.
    pub fn copy(sequence: &Value) -> Result<Self, Error> {
        let size = measure_value(sequence)?;
        spend(size.items * size_of::<Value>())?;
        Ok(Self { chunks: vec![sequence.try_iter()?.collect()], size })
    }

    fn of(value: &Value) -> Result<Self, Error> {
        value.downcast_object_ref::<Self>().map_or_else(|| Self::copy(value), |list| Ok(list.clone()))
    }

    /// `left + right`.
    pub fn join(left: &Value, right: &Value) -> Result<Value, Error> {
        let (mut list, right) = (Self::of(left)?, Self::of(right)?);
        list.size = list.size.plus(right.size);
        check_size(list.size.bytes())?;
        list.chunks.extend(right.chunks);
        if list.chunks.len() > Self::CHUNKS {
            spend(list.len() * ITEM_BYTES)?;
            list.chunks = vec![list.chunks.concat().into()];
        }
        Ok(Value::from_object(list))
    }

    fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len()).sum()
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let items = |chunk: Arc<[Value]>| (0..chunk.len()).map(move |index| chunk[index].clone());
        let mut all = self.chunks.clone().into_iter().flat_map(items);
        // Counting gives the iterator an exact length, which `loop.last` needs.
        Enumerator::Iter(Box::new((0..self.len()).map(move |_| all.next().unwrap_or_default())))
    }
}

/// What `namespace()` makes. As in Jinja for Python, its attributes can be read and set but not listed.
#[derive(Debug, Default)]
struct Namespace(Mutex<BTreeMap<String, Value>>);

impl Namespace {
    fn create(attributes: Option<ValueOrKwargs>) -> Result<Value, Error> {
        let namespace = Self::default();
        if let Some(attributes) = attributes {
            if attributes.kind() != ValueKind::Map {
                return Err(invalid_operation("`namespace` takes a map or keyword arguments"));
            }
            // An entry takes this much more memory than an item counts for.
            spend(attributes.len().unwrap_or(0) * 16 * ITEM_BYTES)?;
            measure_value(&attributes)?;
            let pairs = attributes.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten();
            let named = pairs.filter_map(|(name, value)| Some((name.as_str()?.into(), value)));
            namespace.attributes().extend(named);
        }
        Ok(Value::from_object(namespace))
    }

    fn set(value: Value, target: Value, name: String) -> Result<bool, Error> {
        let Some(namespace) = target.downcast_object_ref::<Self>() else {
            return Err(invalid_operation(format!("can only assign to namespaces, not {}", target.kind())));
        };
        if is_mutable(&value) {
            return Err(invalid_operation("a namespace cannot hold a namespace or `loop`"));
        }
        namespace.attributes().insert(name, value);
        Ok(true)
    }

    fn attributes(&self) -> MutexGuard<'_, BTreeMap<String, Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.attributes().get(key.as_str()?).cloned()
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<namespace>")
    }
}
