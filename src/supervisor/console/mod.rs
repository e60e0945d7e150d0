//! What agentbox itself does with the run's keyboard: its menu, and pasted images.

mod images;
mod menu;
mod view;

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, stdin, stdout};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use self::images::Images;
use self::menu::{Menu, Next};
use super::grant::Grants;
use super::terminal::Terminal;
use super::terminal::input::{Kind, Token};
use crate::jail::channel;
use crate::jail::protocol::ChildCommand;
use crate::policy::{Permission, Policy};
use crate::run::Run;
use crate::state::create_private_dir;

/// A question only rings the bell, so the user of a harness must know the key beforehand. It is told
/// once, and at each start under a policy that asks.
pub fn menu_hint(policy: &Policy) -> Option<String> {
    let key = policy.gate.key.value.filter(|_| policy.harness.is_some())?;
    let is_interactive = stdin().is_terminal() && stdout().is_terminal();
    let asks = [policy.network.unlisted.value, policy.gate.commands.value].contains(&Permission::Ask);
    let was_told = || {
        let _ = create_private_dir(&policy.dirs.state);
        let made = File::create_new(policy.dirs.state.join("menu-told"));
        made.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
    };
    (is_interactive && (asks || !was_told()))
        .then(|| format!("{key} opens agentbox's menu, to allow a host, a port or a path"))
}

pub struct Console<'a> {
    run: &'a Run,
    grants: &'a Grants,
    /// While there is one, the box is paused.
    menu: Option<Menu<'a>>,
    images: Images<'a>,
}

impl<'a> Console<'a> {
    pub fn new(grants: &'a Grants) -> Self {
        let run = &*grants.approvals.run;
        Self { run, grants, menu: None, images: Images::new(run) }
    }

    /// An eventfd that asks for the terminal's bell.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.run.bell()
    }

    /// Acts on what the user's terminal sent, or passes it to the box. `job` is the command's socket.
    pub fn take(&mut self, token: &Token, terminal: &mut Terminal, job: &UnixStream) {
        let gate_key = self.run.policy.gate.key.value;
        match (token.kind, &mut self.menu) {
            (Kind::Press(key), None) if Some(key) == gate_key => {
                tell_init(job, &ChildCommand::Freeze);
                self.menu = Some(Menu::open(self.grants));
                self.draw(terminal);
            }
            (Kind::Press(key), Some(_)) if Some(key) == gate_key => self.leave_menu(terminal, job),
            (Kind::Burst(key) | Kind::Echo(key), _) if Some(key) == gate_key => {}
            (_, Some(menu)) => match menu.take(token, terminal.size()) {
                Next::Wait => {}
                Next::Draw => self.draw(terminal),
                Next::Leave => self.leave_menu(terminal, job),
            },
            (_, None) => {
                let instead = self.images.in_place_of(token, terminal.brackets_pastes());
                terminal.type_in(instead.as_ref().unwrap_or(&token.bytes));
            }
        }
    }

    pub fn draw(&self, terminal: &mut Terminal) {
        if let Some(menu) = &self.menu {
            terminal.cover(&menu.screen(terminal.size()));
        }
    }

    pub fn leave_menu(&mut self, terminal: &mut Terminal, job: &UnixStream) {
        if self.menu.take().is_some() {
            terminal.uncover();
            // A harness that is continued may draw a second copy of itself below the first.
            if terminal.is_on_alternate_screen() || self.run.policy.harness.is_some() {
                terminal.force_redraw();
            }
            tell_init(job, &ChildCommand::Signal { number: libc::SIGWINCH, whole_group: true });
            tell_init(job, &ChildCommand::Thaw);
        }
    }

    /// Called when the command has ended.
    pub fn finish(&self, terminal: &Terminal) {
        if terminal.refused_copy() {
            self.run.notice("the box tried to set your clipboard: gate.clipboard = true allows that".into());
        }
    }
}

/// If init is gone, the job's next read says so.
fn tell_init(job: &UnixStream, command: &ChildCommand) {
    let _ = channel::send(job, command, &[]);
}
