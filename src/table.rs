//! A table of what has been worked out for some of the values of an index type.

use std::marker::PhantomData;

use cranelift_entity::EntityRef;

pub struct Table<I, T> {
    entries: Vec<Option<T>>,
    index: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: PhantomData }
    }
}

impl<I: EntityRef, T> Table<I, T> {
    #[inline]
    pub fn get(&self, index: I) -> Option<&T> {
        self.entries.get(index.index())?.as_ref()
    }

    #[inline]
    pub fn entry(&mut self, index: I) -> &mut Option<T> {
        if self.entries.len() <= index.index() {
            self.entries.resize_with(index.index() + 1, || None);
        }
        &mut self.entries[index.index()]
    }

    pub fn insert(&mut self, index: I, value: T) {
        *self.entry(index) = Some(value);
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().flatten()
    }
}

/// Declares a type for one kind of index, so that it cannot be used in another kind's table.
macro_rules! index_type {
    ($(#[$attribute:meta])* $visibility:vis $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);
        cranelift_entity::entity_impl!($name);
    };
}
pub(crate) use index_type;
