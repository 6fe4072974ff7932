//! The coordinator and the servers' own deciding code, under seeded faults. Above all, no rank may
//! ever run twice at once.

mod faults;
mod machine;
mod roles;
mod world;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use self::faults::Fault;
use self::world::World;
use super::{Limits, Policy, Reach};
use crate::event::{JobCause, between};

/// Milliseconds since the launch.
type Time = u64;

const SECOND: Time = 1000;
const GRACE: Time = 5 * SECOND;
const LOST_AFTER: Time = 20 * SECOND;
const BEAT: Time = 2 * SECOND;
/// How long an attempt's ranks work if nothing stops them.
const WORK: Time = 60 * SECOND;
const HANG_TIMEOUT: Time = 30 * SECOND;
/// Later than any job here can end.
const NEVER: Time = 10_000 * SECOND;

fn clock(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

fn time_of(reading: SystemTime) -> Time {
    between(clock(0), reading).as_micros().div_ceil(1000) as Time
}

fn policy(is_detached: bool, max_restarts: u32) -> Policy {
    let lost_after = Duration::from_millis(LOST_AFTER);
    let limits = Limits {
        warn_after: Duration::from_secs(600),
        fail_after: Some(Duration::from_millis(HANG_TIMEOUT)),
    };
    Policy {
        max_restarts,
        grace: Duration::from_millis(GRACE),
        timeout: None,
        reach: if is_detached {
            Reach::Detached { lost_after }
        } else {
            Reach::Attached { lost_after }
        },
        has_spares: false,
        hang_limits: Some(limits),
    }
}

/// Says which seed it was, if a check fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

#[test]
fn whatever_happens_no_rank_runs_twice_and_the_job_ends_with_a_true_cause() {
    run_jobs_with_random_faults(600);
}

#[test]
#[ignore = "needs 20 s of CPU"]
fn the_same_holds_for_3000_seeds_with_up_to_a_thousand_servers() {
    run_jobs_with_random_faults(3000);
}

fn run_jobs_with_random_faults(seeds: u64) {
    let mut endings = BTreeMap::<u8, u64>::new();
    let mut swaps_and_takeovers = 0;
    for seed in 0..seeds {
        let _seed = Seed(seed);
        let servers = if seed % 750 == 749 { 1000 } else { [1, 2, 2, 3, 8, 20][seed as usize % 6] };
        let max_restarts = (seed / 12 % 4) as u32;
        let timeout = (seed % 7 == 0).then_some(Duration::from_millis(3 * WORK / 2));
        let policy = Policy { timeout, ..policy(seed / 6 % 2 == 0, max_restarts) };
        let spares = if max_restarts == 0 { 0 } else { seed as usize / 48 % 3 };
        let mut world = World::new(seed, policy, servers, spares);
        world.plan_faults();
        let outcome = world.run();
        assert!(world.attempt <= max_restarts + world.free_restarts);
        for (server, id) in world.current.iter().enumerate() {
            let runs_on = world.machines[*id].ranks().is_some();
            assert!(!runs_on || outcome.unreached.contains(&server), "{server} runs on unnamed");
        }
        *endings.entry(outcome.exit_status).or_default() += 1;
        swaps_and_takeovers += u64::from(world.swaps > 0 && world.takeovers > 0);
    }
    assert_eq!(endings.keys().copied().collect::<Vec<_>>(), [0, 7, 124, 125, 130, 143]);
    assert!(endings.values().all(|count| *count > seeds / 300), "{endings:?}");
    assert!(swaps_and_takeovers > seeds / 60, "{swaps_and_takeovers}");
}

#[test]
fn without_spares_a_detached_job_never_stops_for_want_of_its_coordinator() {
    for seed in 0..300 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, policy(true, 0), 2 + seed as usize % 7, 0);
        let length = world.rng.u64(..900 * SECOND);
        let absence = [Fault::Suspend(length), Fault::KillCoordinator(length)][seed as usize % 2];
        for (position, fault) in (1..).zip([Fault::Reset, Fault::Freeze(LOST_AFTER / 4), absence]) {
            let at = position * LOST_AFTER - world.rng.u64(..2 * SECOND);
            world.plan_fault(at, fault);
        }
        assert_eq!(world.run().cause, JobCause::Succeeded);
    }
}

#[test]
fn a_lease_that_runs_out_while_the_coordinator_is_away_costs_no_restart_and_no_server() {
    for seed in 0..300 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, policy(seed % 5 < 3, 0), 1 + seed as usize % 4, 2);
        let length = LOST_AFTER + world.rng.u64(..300 * SECOND);
        let absences =
            [Fault::Suspend(length), Fault::CutOff(length), Fault::KillCoordinator(length)];
        world.plan_fault(20 * SECOND, absences[seed as usize % 5 % 3]);
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert_eq!((world.attempt, world.free_restarts), (1, 1));
    }
}

#[test]
fn a_spare_takes_over_from_a_server_that_is_cut_off_in_either_way_and_runs_on() {
    for seed in 0..200 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, policy(seed % 2 == 0, 1), 1 + seed as usize % 3, 8);
        let fault = [Fault::Freeze(NEVER), Fault::Mute(NEVER)][seed as usize / 2 % 2];
        world.plan_fault(10 * SECOND, fault);
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert!(world.swaps > 0 && world.attempt == 1);
    }
}

#[test]
fn a_job_with_restarts_to_spare_outlasts_a_crash_and_a_reboot_among_a_thousand_servers() {
    for is_detached in [false, true] {
        let mut world = World::new(1, policy(is_detached, 2), 1000, 0);
        world.plan_fault(20 * SECOND, Fault::Crash);
        world.plan_fault(50 * SECOND, Fault::PowerOff(300 * SECOND));
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert_eq!(world.attempt, 2);
    }
}

#[test]
fn a_job_outlasts_a_hang_and_a_server_that_never_comes_back() {
    for seed in 0..100 {
        let _seed = Seed(seed);
        let mut world = World::new(seed, policy(seed % 2 == 0, 2), 3, 8);
        world.plan_fault(20 * SECOND, Fault::Hang);
        world.plan_fault(100 * SECOND, Fault::PowerOff(NEVER));
        assert_eq!(world.run().cause, JobCause::Succeeded);
        assert!(world.swaps > 0 && world.attempt == 2);
    }
}
