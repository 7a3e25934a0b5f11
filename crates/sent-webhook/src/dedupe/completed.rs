use std::{collections::VecDeque, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Key, Keys};

/// Nanoseconds since the store was made.
pub(super) type Tick = u64;

/// An entry's place in the sequence of all entries. It wraps.
type Serial = u32;

/// Completed keys, oldest first, in bounded memory.
pub(super) struct Completed {
    queue: Queue,
    /// The newest entry for each key: by event key, and by signed key. The tables hold only serial
    /// numbers, so each key is in memory once.
    indexes: [HashTable<Serial>; 2],
    hasher: DefaultHashBuilder,
    capacity: usize,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    first_serial: Serial,
}

struct Entry {
    keys: [Key; 2],
    expires: Tick,
}

impl Queue {
    fn position(&self, serial: Serial) -> usize {
        serial.wrapping_sub(self.first_serial) as usize
    }

    fn key(&self, serial: Serial, side: usize) -> Key {
        self.entries[self.position(serial)].keys[side]
    }
}

impl Completed {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            queue: Queue::default(),
            indexes: Default::default(),
            hasher: DefaultHashBuilder::default(),
            capacity: capacity.clamp(1, Serial::MAX as usize),
        }
    }

    /// The position of the entry that has `key` on this side, unless it has expired.
    fn find(&self, side: usize, key: Key, now: Tick) -> Option<usize> {
        let has_key = |&serial: &Serial| self.queue.key(serial, side) == key;
        let position = self
            .queue
            .position(*self.indexes[side].find(self.hasher.hash_one(key), has_key)?);
        (now < self.queue.entries[position].expires).then_some(position)
    }

    pub(super) fn contains(&self, keys: Keys, now: Tick) -> bool {
        (0..2).any(|side| self.find(side, keys.both()[side], now).is_some())
    }

    pub(super) fn insert(&mut self, keys: Keys, now: Tick, expires: Tick) {
        // Two at most, which outpaces inserts and never holds the lock for long.
        for _ in 0..2 {
            let entries = &self.queue.entries;
            if entries.len() == self.capacity
                || entries.front().is_some_and(|entry| entry.expires <= now)
            {
                self.remove_oldest();
            }
        }
        if self.queue.entries.len() == self.queue.entries.capacity() {
            self.grow();
        }
        let Self {
            queue,
            indexes,
            hasher,
            ..
        } = self;
        let serial = queue
            .first_serial
            .wrapping_add(queue.entries.len() as Serial);
        queue.entries.push_back(Entry {
            keys: keys.both(),
            expires,
        });
        for (side, (index, key)) in indexes.iter_mut().zip(keys.both()).enumerate() {
            let key_of = |&serial: &Serial| queue.key(serial, side);
            index
                .entry(
                    hasher.hash_one(key),
                    |other| key_of(other) == key,
                    |other| hasher.hash_one(key_of(other)),
                )
                .insert(serial);
        }
    }

    fn remove_oldest(&mut self) {
        let (Some(oldest), serial) = (self.queue.entries.pop_front(), self.queue.first_serial)
        else {
            return;
        };
        self.queue.first_serial = serial.wrapping_add(1);
        for (index, key) in self.indexes.iter_mut().zip(oldest.keys) {
            if let Ok(entry) = index.find_entry(self.hasher.hash_one(key), |&other| other == serial)
            {
                entry.remove();
            }
        }
    }

    /// Doubles, as `VecDeque` would, but never past the capacity.
    fn grow(&mut self) {
        let Self {
            queue,
            indexes,
            hasher,
            capacity,
        } = self;
        let len = queue.entries.len();
        queue.entries.reserve_exact(len.max(1).min(*capacity - len));
        // A table that is at most half full clears its deleted slots in place, and never grows.
        for (side, index) in indexes.iter_mut().enumerate() {
            let room = 2 * queue.entries.capacity() - index.len();
            index.reserve(room, |&serial| hasher.hash_one(queue.key(serial, side)));
        }
    }

    /// The entries stay in the queue, as expired, until their turn to go.
    pub(super) fn forget(&mut self, key: Key, now: Tick) -> bool {
        let Some(found) = self.find(0, key, now).or_else(|| self.find(1, key, now)) else {
            return false;
        };
        for (side, key) in self.queue.entries[found].keys.into_iter().enumerate() {
            if let Some(position) = self.find(side, key, now) {
                self.queue.entries[position].expires = 0;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(n: u8) -> Keys {
        Keys::new(Key::from_bytes([n; 16]), Key::from_bytes([n + 100; 16]))
    }

    #[test]
    fn serial_numbers_wrap() {
        let mut completed = Completed::new(3);
        completed.queue.first_serial = u32::MAX - 4;
        for n in 0..10 {
            completed.insert(keys(n), 0, 1);
        }
        let kept = Vec::from_iter((0..10).filter(|&n| completed.contains(keys(n), 0)));
        assert_eq!(kept, [7, 8, 9]);
    }

    #[test]
    fn the_queue_stops_at_its_capacity() {
        let mut completed = Completed::new(100);
        (0..150).for_each(|n| completed.insert(keys(n), 0, 1));
        assert_eq!(completed.queue.entries.capacity(), 100);
        assert_eq!(completed.indexes.each_ref().map(HashTable::len), [100; 2]);
    }

    #[test]
    fn keys_end_at_their_expiry_and_then_leave_the_queue() {
        let mut completed = Completed::new(10);
        for n in 0..4 {
            completed.insert(keys(n), 0, 5);
        }
        assert!(completed.contains(keys(0), 4));
        assert!(!completed.contains(keys(0), 5));
        assert!(!completed.forget(keys(0).event(), 5));
        completed.insert(keys(4), 5, 9);
        completed.insert(keys(5), 5, 9);
        assert_eq!(completed.queue.entries.len(), 2);
    }

    #[test]
    fn a_key_completed_again_outlives_its_first_entry() {
        let mut completed = Completed::new(3);
        for n in [0, 1, 0, 2] {
            completed.insert(keys(n), 0, 1);
        }
        assert!(completed.contains(keys(0), 0));
    }
}
