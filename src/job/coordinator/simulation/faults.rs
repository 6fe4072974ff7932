//! What goes wrong in a simulated job.

use super::world::{Occurrence, World};
use super::{SECOND, Time, WORK};
use crate::event::EventKind;
use crate::job::coordinator::Input;
use crate::job::coordinator::scripts::failure_on;
use crate::launch::{ControlInput, Interruption};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Crash,
    /// A process of one of the server's instances crashes.
    CrashInstance,
    /// All ranks fall silent, and never end by themselves.
    Hang,
    /// A crash that leaves a process that cannot be killed.
    UnkillableCrash,
    /// The link carries nothing for so long, and then all that it held.
    Freeze(Time),
    /// The same, but only towards the coordinator.
    Mute(Time),
    /// The same for every link, and for the spares.
    CutOff(Time),
    Reset,
    /// The machine is off for so long, and then refuses the job for a moment.
    PowerOff(Time),
    StopOnServer,
    Interrupt(Interruption),
    /// The coordinator does not run for so long.
    Suspend(Time),
    /// A detached job's coordinator dies, and is resumed after so long.
    KillCoordinator(Time),
}

impl World {
    pub(super) fn plan_fault(&mut self, at: Time, fault: Fault) {
        let server = self.rng.usize(..self.current.len());
        self.plan(at, Occurrence::Fault(server, fault));
    }

    /// Plans faults, often several within a moment, since that is where the races are.
    pub(super) fn plan_faults(&mut self) {
        let mut at = self.rng.u64(..WORK);
        for _ in 0..self.rng.usize(..8) {
            let longest = [5 * SECOND, 60 * SECOND, 900 * SECOND][self.rng.usize(..3)];
            let length = self.rng.u64(..longest);
            let fault = match self.rng.u8(..26) {
                0..7 => Fault::Crash,
                7 => Fault::Hang,
                8 => Fault::UnkillableCrash,
                9..12 => Fault::Freeze(length),
                12..14 => Fault::Reset,
                14..16 => Fault::PowerOff(length),
                16 => Fault::StopOnServer,
                17 => Fault::Interrupt(Interruption::StopAsked),
                18 => Fault::Interrupt(Interruption::End(libc::SIGINT)),
                19 => Fault::Suspend(length),
                20 => Fault::Mute(length),
                21 => Fault::CutOff(length),
                _ => Fault::KillCoordinator(length),
            };
            self.plan_fault(at, fault);
            let longest_gap = [50, 5 * SECOND, WORK][self.rng.usize(..3)];
            at += 1 + self.rng.u64(..longest_gap);
        }
    }

    pub(super) fn inject(&mut self, server: usize, fault: Fault) {
        self.note_fault(server, fault);
        let id = self.current[server];
        let machine = &mut self.machines[id];
        match fault {
            Fault::Crash | Fault::UnkillableCrash => {
                let Some(ranks) = machine.ranks().filter(|ranks| ranks.cause.is_none()) else {
                    return;
                };
                self.crashes.entry(ranks.attempt).or_default().push(server);
                machine.has_unkillable = fault == Fault::UnkillableCrash;
                self.report(id, EventKind::Stopping { cause: failure_on(server) });
                self.stop_ranks(id, failure_on(server));
            }
            Fault::CrashInstance => self.crash_instance(server),
            Fault::Hang => {
                for id in self.current.clone() {
                    self.hang(id);
                }
            }
            Fault::Freeze(length) => {
                machine.frozen_until = machine.frozen_until.max(self.now + length);
            }
            Fault::Mute(length) => machine.muted_until = machine.muted_until.max(self.now + length),
            Fault::CutOff(length) => {
                for machine in &mut self.machines {
                    machine.frozen_until = machine.frozen_until.max(self.now + length);
                }
            }
            Fault::Reset => self.break_link(id),
            Fault::PowerOff(length) => {
                machine.has_unkillable = false;
                machine.off_until = self.now + length;
                machine.refuses_until = machine.off_until + self.rng.u64(..20 * SECOND);
                // The reset comes only when the machine is back.
                machine.frozen_until = machine.frozen_until.max(machine.off_until);
                self.remove_ranks(id);
                self.machines[id].supervisor = None;
                self.break_link(id);
            }
            Fault::StopOnServer => {
                self.control(id, ControlInput::Interruption(Interruption::StopAsked));
            }
            Fault::Interrupt(interruption) => self.step(Input::Interruption(interruption)),
            Fault::Suspend(length) => {
                self.suspended_until = self.suspended_until.max(self.now + length);
            }
            Fault::KillCoordinator(length) => self.kill_coordinator(length),
        }
    }
}
