use thread_priority::{
    NormalThreadSchedulePolicy, RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id, thread_schedule_policy_param,
};

/// The place of niceness 0 on the crate's scale of 0 to 99.
const USUAL_PRIORITY: u8 = 47;

pub fn enter_real_time() -> Result<(), String> {
    let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::RoundRobin);
    set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, policy).map_err(|error| {
        format!("it needs CAP_SYS_NICE or `ulimit -r 1`, and a control group that allows real time ({error})")
    })
}

pub fn is_real_time() -> bool {
    matches!(thread_schedule_policy_param(thread_native_id()), Ok((ThreadSchedulePolicy::Realtime(_), _)))
}

/// Linux lets every thread lower itself, so nothing here fails for want of a right.
pub fn step_back(niceness: i32) {
    if is_real_time()
        && let Ok(usual) = USUAL_PRIORITY.try_into()
    {
        let policy = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Other);
        let _ = set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Crossplatform(usual), policy);
    }
    let _ = rustix::process::nice(niceness);
}
