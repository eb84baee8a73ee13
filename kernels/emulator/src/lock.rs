use std::sync::{Mutex, MutexGuard};

/// A panic cannot leave a driver call without ending the process, so no caller lives to see a poisoned lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("the emulator panicked earlier")
}
