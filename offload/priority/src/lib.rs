//! Which threads get a core first. Only Linux keeps a priority for each thread; elsewhere all are equal.
//!
//! Its normal class lets a thread of any priority finish its tick, which is often 4 ms, while a woken one waits.
//! A thread of the real-time class never waits for one of the normal class.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as system;

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn enter_real_time() -> Result<(), String> {
        Err("only Linux has it".into())
    }

    pub fn is_real_time() -> bool {
        false
    }

    pub fn step_back(_: i32) {}
}

/// For this thread, and the threads and processes that it starts from now on. An error says what is lacking.
pub fn enter_real_time() -> Result<(), String> {
    system::enter_real_time()
}

pub fn is_real_time() -> bool {
    system::is_real_time()
}

/// For a thread that computes for long: it leaves real time, and is nicer by this much.
pub fn step_back(niceness: i32) {
    system::step_back(niceness);
}
