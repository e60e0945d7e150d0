//! The guest's lifetime. It never ends by itself: the host kills it with the box around it.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;

use super::host::Host;
use super::jobs::Jobs;
use super::network::Network;
use super::{boot, sockets};
use crate::egress::door::ToGuest;
use crate::exec::ExecState;
use crate::jail::WaitingInit;
use crate::lock;
use crate::run::{Journal, Run};
use crate::status::{KILLED, OWN_FAILURE};
use crate::supervisor::limits::{self, Enforcer};
use crate::vm::guest_plan::GuestPlan;
use crate::vm::link::{Link, Side, Stream};
use crate::vm::messages::{self, MAX_MESSAGE};
use crate::vm::places::STATE;
use crate::vm::splice::in_background;

const BEAT: Duration = Duration::from_secs(1);

static HOST: OnceLock<Host> = OnceLock::new();
static GUEST: OnceLock<Guest> = OnceLock::new();

struct Guest {
    state: Arc<ExecState>,
    network: Arc<Network>,
    jobs: Jobs,
    limits: Mutex<Option<Enforcer>>,
}

pub fn main() -> u8 {
    let (plan, port, writer) = match boot::boot().and_then(|(plan, port)| Ok((plan, port.try_clone()?, port)))
    {
        Ok(booted) => booted,
        Err(error) => {
            // The monitor shows the console's end. If init exited, that would be the kernel's panic.
            let _ = rustix::io::write(rustix::stdio::stderr(), format!("{error:#}\n").as_bytes());
            let _ = rustix::termios::tcdrain(rustix::stdio::stderr());
            let _ = rustix::system::reboot(rustix::system::RebootCommand::PowerOff);
            return OWN_FAILURE;
        }
    };
    let init = WaitingInit::start();
    crate::fd::raise_limit();
    let host = HOST.get_or_init(|| Host(Link::new(writer, Side::Guest)));
    // A write waits until the host has its end of the port, and a read would fail before that.
    let _ = host.0.beat();
    in_background(move || {
        drop(host.0.serve(port, |stream| in_background(move || GUEST.wait().serve(stream))))
    });
    in_background(move || match init.and_then(|init| Guest::build(init, plan, host)) {
        Ok(guest) => drop(GUEST.set(guest)),
        Err(error) => host.stop(false, format!("{error:#}")),
    });
    while host.0.beat().is_ok() {
        std::thread::sleep(BEAT);
    }
    OWN_FAILURE
}

impl Guest {
    fn build(
        init: WaitingInit,
        GuestPlan { spec, rules, variables, .. }: GuestPlan,
        host: &Host,
    ) -> Result<Self> {
        let ((policy, plan), recorder) = (rules.into_parts(Path::new(STATE)), host.clone());
        let journal = Journal::Host(Box::new(move |event| recorder.record(event)));
        let say = |line: &str| HOST.wait().notice(line);
        // The host serves git's directories, which come with the other files.
        let mut init = init.describe(spec);
        init.go_on()?;
        init.send_guards(|_| false);
        let jail = init.finish()?;
        let run = Arc::new(Run::new(None, policy, plan, variables, jail, journal, say)?);
        let state = Arc::new(ExecState::new(&run, Arc::new(host.clone()))?);
        sockets::open(&state, host)?;
        let limits = Mutex::new(Some(limits::enforce(&run, None)?));
        Ok(Self { network: Network::open(&run, host)?, jobs: Jobs::new(&state), state, limits })
    }

    fn serve(&self, stream: Stream) {
        let _ = messages::receive(&stream, MAX_MESSAGE).and_then(|purpose| match purpose {
            ToGuest::Job => self.jobs.run(stream, || self.finish()),
            ToGuest::Stdio { job, index } => self.jobs.carry(job, index, stream),
            ToGuest::Server(tier, address) => self.network.reach_server(tier, address, &stream),
            ToGuest::Servers(tier) => {
                messages::send(&stream, &crate::egress::servers_in_box(&self.state.run, tier))
            }
            ToGuest::NewRoutes => messages::send(&stream, &self.network.follow_routes()?),
        });
    }

    /// Ends the box, and gets all that it wrote to the host.
    fn finish(&self) {
        let (run, host) = (&self.state.run, HOST.wait());
        run.jail.end();
        drop(lock(&self.limits).take());
        self.state.finish().iter().for_each(|line| host.notice(line));
        rustix::fs::sync();
        self.network.drain();
        if let Some((status, reason)) = run.stop_reason() {
            host.stop(status == KILLED, reason);
        }
    }
}
