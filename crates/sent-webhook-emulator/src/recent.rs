use std::hash::Hash;

use hashlink::LinkedHashMap;

/// A map that forgets its oldest entries, to stay within a number of bytes. It always keeps the newest.
pub(crate) struct Recent<K, V> {
    entries: LinkedHashMap<K, Weighed<V>>,
    bytes: usize,
    max_bytes: usize,
}

struct Weighed<V> {
    value: V,
    bytes: usize,
}

impl<K: Eq + Hash, V> Recent<K, V> {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self {
            entries: LinkedHashMap::new(),
            bytes: 0,
            max_bytes,
        }
    }

    /// `bytes` is about what the entry takes, with all that it owns.
    pub(crate) fn insert(&mut self, key: K, value: V, bytes: usize) {
        self.remove(&key);
        while self.bytes + bytes > self.max_bytes
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
        self.bytes += bytes;
        self.entries.insert(key, Weighed { value, bytes });
    }

    pub(crate) fn remove(&mut self, key: &K) {
        if let Some(removed) = self.entries.remove(key) {
            self.bytes -= removed.bytes;
        }
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        Some(&self.entries.get(key)?.value)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        Some(&mut self.entries.get_mut(key)?.value)
    }

    /// Oldest first.
    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.entries.values().map(|entry| &entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_make_room() {
        let mut recent = Recent::new(10);
        let mut insert = |key, bytes| {
            recent.insert(key, key, bytes);
            recent.values().collect::<String>()
        };
        assert_eq!(insert('a', 4), "a");
        assert_eq!(insert('b', 4), "ab");
        assert_eq!(insert('a', 6), "ba");
        assert_eq!(insert('c', 1), "ac");
        assert_eq!(insert('d', 11), "d");
    }
}
