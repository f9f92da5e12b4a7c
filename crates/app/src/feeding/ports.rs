//! A run's servers. HTTP is a layer above this one, so the binary says how they are started.

use std::sync::Arc;
use std::thread::JoinHandle;

use clotho_core::Interrupt;

use crate::queue::Queue;
use crate::serving::Learner;
use crate::{App, AppError, Result};

pub type Listen = fn(Service, Address) -> Result<Port>;

pub enum Service {
    Api(Arc<Queue>),
    Policy(Arc<Learner>),
}

pub struct Address {
    pub host: String,
    /// 0 takes any that is free.
    pub port: u16,
    pub token: Option<String>,
}

/// It is served until this is dropped.
pub struct Port {
    pub url: String,
    pub number: u16,
    pub stop: Interrupt,
    pub thread: Option<JoinHandle<()>>,
}

impl App {
    pub fn listening_with(self, listen: Listen) -> Self {
        Self { listen: Some(listen), ..self }
    }

    pub(super) fn listen(&self, service: Service, address: Address) -> Result<Port> {
        self.listen.ok_or_else(|| AppError::Failed("this program cannot serve HTTP".into()))?(
            service, address,
        )
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.stop.raise();
        self.thread.take().map(JoinHandle::join);
    }
}
