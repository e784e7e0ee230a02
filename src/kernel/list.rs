//! A queue whose items carry their own links, so that queueing never allocates or copies.

use super::pool::{NoMemory, try_box};
use alloc::boxed::Box;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

type Link<T> = Option<NonNull<Linked<T>>>;

struct Linked<T> {
    previous: Link<T>,
    next: Link<T>,
    value: T,
}

/// A boxed item that is in no list.
pub struct Node<T>(Box<Linked<T>>);

/// Where an item lies in a list. It means something only while the item stays there.
pub struct Cursor<T>(NonNull<Linked<T>>);

impl<T> Clone for Cursor<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Cursor<T> {}

/// Invariant: the list owns the `len` boxes from `first` to `last`, which link to each other.
pub struct List<T> {
    first: Link<T>,
    last: Link<T>,
    len: usize,
}

// SAFETY: a node owns its item, and never follows its links.
unsafe impl<T: Send> Send for Node<T> {}
// SAFETY: a list owns its items, and nothing else points to them.
unsafe impl<T: Send> Send for List<T> {}
// SAFETY: a cursor reaches its item only through the list.
unsafe impl<T> Send for Cursor<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Cursor<T> {}

impl<T> Node<T> {
    /// The pool that a node takes.
    pub const SIZE: usize = size_of::<Linked<T>>();

    pub fn new(value: T) -> Result<Self, NoMemory> {
        try_box(Linked {
            previous: None,
            next: None,
            value,
        })
        .map(Self)
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for Node<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

impl<T> List<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn front(&self) -> Option<&T> {
        // SAFETY: the list owns the box, and is borrowed.
        self.first.map(|first| unsafe { &first.as_ref().value })
    }

    pub fn push_back(&mut self, Node(mut node): Node<T>) -> Cursor<T> {
        (node.previous, node.next) = (self.last, None);
        let node = NonNull::from(Box::leak(node));
        match self.last {
            // SAFETY: the list owns the box, and is borrowed exclusively.
            Some(mut last) => unsafe { last.as_mut().next = Some(node) },
            None => self.first = Some(node),
        }
        self.last = Some(node);
        self.len += 1;
        Cursor(node)
    }

    pub fn pop_front(&mut self) -> Option<Node<T>> {
        // SAFETY: `first` is in this list.
        self.first
            .map(|first| unsafe { self.remove(Cursor(first)) })
    }

    #[inline]
    pub fn pop_back(&mut self) -> Option<Node<T>> {
        // SAFETY: the list owns the box, and gives it up here.
        let node = unsafe { Box::from_raw(self.last?.as_ptr()) };
        match node.previous {
            // SAFETY: a neighbour is another box of this list.
            Some(mut previous) => unsafe { previous.as_mut().next = None },
            None => self.first = None,
        }
        self.last = node.previous;
        self.len -= 1;
        Some(Node(node))
    }

    /// The item after `at`, or with no `at` the first.
    ///
    /// # Safety
    /// `at` must be in this list.
    pub unsafe fn after(&self, at: Option<Cursor<T>>) -> Option<Cursor<T>> {
        match at {
            // SAFETY: the list owns the box, and is borrowed.
            Some(Cursor(node)) => unsafe { node.as_ref() }.next.map(Cursor),
            None => self.first.map(Cursor),
        }
    }

    /// # Safety
    /// `at` must be in this list.
    pub unsafe fn get_mut(&mut self, mut at: Cursor<T>) -> &mut T {
        // SAFETY: the list owns the box, and is borrowed exclusively.
        unsafe { &mut at.0.as_mut().value }
    }

    /// # Safety
    /// The item must be in this list.
    pub unsafe fn remove(&mut self, Cursor(node): Cursor<T>) -> Node<T> {
        // SAFETY: the list owns the box, and gives it up here.
        let node = unsafe { Box::from_raw(node.as_ptr()) };
        match node.previous {
            // SAFETY: a neighbour is another box of this list.
            Some(mut previous) => unsafe { previous.as_mut().next = node.next },
            None => self.first = node.next,
        }
        match node.next {
            // SAFETY: as above.
            Some(mut next) => unsafe { next.as_mut().previous = node.previous },
            None => self.last = node.previous,
        }
        self.len -= 1;
        Node(node)
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self {
            first: None,
            last: None,
            len: 0,
        }
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::{collections::VecDeque, rc::Rc};

    proptest! {
        #[test]
        fn behaves_as_a_deque_and_drops_every_item(steps in prop::collection::vec(0..4u8, 0..200)) {
            let alive = Rc::new(());
            let (mut list, mut model) = (List::default(), VecDeque::new());
            for (n, step) in steps.into_iter().enumerate() {
                match step {
                    0 => prop_assert_eq!(list.pop_front().map(|node: Node<(usize, _)>| (*node).0), model.pop_front()),
                    1 => prop_assert_eq!(list.pop_back().map(|node| (*node).0), model.pop_back()),
                    _ => {
                        list.push_back(Node::new((n, alive.clone())).unwrap());
                        model.push_back(n);
                    }
                }
                prop_assert_eq!((list.len(), list.front().map(|item| &item.0)), (model.len(), model.front()));
            }
            drop(list);
            prop_assert_eq!(Rc::strong_count(&alive), 1);
        }
    }
}
