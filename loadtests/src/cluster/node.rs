//! One broker or bookie of a local cluster. Its ports and directory outlast its process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use esker_client::Client;
use esker_client::wire::{ClusterDescription, NodeDescription};
use esker_components::free_port;
use esker_types::Role;
use rustix::process::Signal;

use crate::{ServerCommand, ServerProcess};

/// How every node of a cluster is started.
#[derive(Clone)]
pub(super) struct Launch {
    pub binary: PathBuf,
    pub flags: Vec<String>,
    pub variables: Vec<(String, String)>,
}

pub struct ClusterNode {
    /// Such as `bookie-2`.
    pub name: String,
    pub role: Role,
    pub zone: String,
    pub url: String,
    /// Where the other nodes reach it.
    pub address: String,
    pub data_dir: PathBuf,
    pub log: PathBuf,
    pub(super) process: Option<ServerProcess>,
}

impl ClusterNode {
    pub(super) fn new(directory: &Path, role: Role, number: usize) -> Self {
        let name = format!("{role}-{number}");
        Self {
            zone: ["c", "a", "b"][number % 3].to_owned(),
            url: format!("http://127.0.0.1:{}", free_port()),
            address: format!("127.0.0.1:{}", free_port()),
            data_dir: directory.join(&name),
            log: directory.join(format!("{name}.log")),
            process: None,
            name,
            role,
        }
    }

    /// `wrapper` is a command that ends by executing its further arguments, or is empty.
    pub(super) fn spawn(&mut self, launch: &Launch, wrapper: &[OsString]) -> Result<()> {
        ensure!(self.process.is_none(), "{} is running already", self.name);
        let (listen, role) = (self.url.trim_start_matches("http://"), self.role.to_string());
        let serve =
            ["serve", "--listen", listen, "--internal-listen", &self.address, "--roles", &role, "--zone", &self.zone];
        let mut args = [wrapper, &[launch.binary.clone().into()]].concat();
        args.extend(serve.map(Into::into));
        args.extend(["--data-dir".into(), self.data_dir.clone().into()]);
        args.extend(launch.flags.iter().map(Into::into));
        let command = ServerCommand { binary: args.remove(0).into(), args, log: self.log.clone() };
        self.process = Some(ServerProcess::spawn_with(command, launch.variables.clone())?);
        Ok(())
    }

    pub(super) async fn wait_until_listening(&mut self) -> Result<()> {
        self.running()?.wait_until_listening().await.with_context(|| self.name.clone())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(ServerProcess::pid)
    }

    pub fn peak_resident_bytes(&self) -> Option<u64> {
        self.process.as_ref()?.peak_resident_bytes()
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new([&self.url])?)
    }

    /// Its entry in `status`, unless that is down. A node that comes back with a new id has another.
    pub fn entry<'a>(&self, status: &'a ClusterDescription) -> Option<&'a NodeDescription> {
        status.nodes.iter().find(|node| node.address.as_ref() == Some(&self.address) && node.state != "down")
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.running()?.kill().with_context(|| self.name.clone())?;
        self.process = None;
        Ok(())
    }

    /// SIGTERM, which must lead to a clean exit.
    pub async fn terminate(&mut self) -> Result<()> {
        self.running()?.terminate().await.with_context(|| self.name.clone())?;
        self.process = None;
        Ok(())
    }

    pub fn pause(&mut self) -> Result<()> {
        self.running()?.signal(Signal::STOP).with_context(|| self.name.clone())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.running()?.signal(Signal::CONT).with_context(|| self.name.clone())
    }

    /// `kill -9`, and the disk is gone.
    pub fn wipe(&mut self) -> Result<()> {
        self.kill()?;
        Ok(std::fs::remove_dir_all(&self.data_dir)?)
    }

    fn running(&mut self) -> Result<&mut ServerProcess> {
        self.process.as_mut().with_context(|| format!("{} is not running", self.name))
    }
}
