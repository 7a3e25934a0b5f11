use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing of ours panics while it holds a lock and has left its value half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
