//! Which CPUs threads may run on.

use std::collections::BTreeSet;

use core_affinity::CoreId;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// In rising order. The main thread's CPUs count too, since the caller may itself be pinned.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    let ours = core_affinity::get_core_ids().unwrap_or_default();
    let mut cpus: BTreeSet<_> = ours.into_iter().map(|core| core.id).collect();
    if let Ok(main_thread) = sched_getaffinity(Some(rustix::process::getpid())) {
        cpus.extend((0..CpuSet::MAX_CPU).filter(|&cpu| main_thread.is_set(cpu)));
    }
    cpus.into_iter().collect()
}

pub(crate) fn pin_this_thread(cpu: usize) -> bool {
    core_affinity::set_for_current(CoreId { id: cpu })
}

/// Undoes the pinning that a thread inherits from the shard that spawned it.
pub(super) fn spread_this_thread(cpus: &[usize]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    // Staying on the shard's CPU is only slower.
    let _ = sched_setaffinity(None, &set);
}

pub(super) fn libc_cpu_set(cpus: &[usize]) -> libc::cpu_set_t {
    // SAFETY: the type is an array of integers, and all zeros is the empty set.
    let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    for &cpu in cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize) {
        // SAFETY: `cpu` is within the set's size.
        unsafe { libc::CPU_SET(cpu, &mut set) };
    }
    set
}
