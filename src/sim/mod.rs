//! A simulated inference server with vLLM's routes and counters, so that a plan can be tried
//! without a GPU.

mod engine;
mod logprobs;
mod model;
mod prefix_cache;
mod reply_writer;
mod routes;
mod tokenizer;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::serve::ListenerExt;
use tokio::sync::oneshot;

use self::engine::Engine;
pub use self::routes::VERSION;
use crate::plan::SimSettings;

const LISTEN_BACKLOG: u32 = 8192;

/// A simulator serving on loopback from its own thread, until this is dropped.
pub struct Simulator {
    pub address: SocketAddr,
    engine: Arc<Engine>,
    _stop: oneshot::Sender<()>,
}

impl Simulator {
    /// Port 0 takes any free port.
    pub fn start(settings: SimSettings, port: u16) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let address = socket.local_addr()?;
        let listener = {
            let _entered = runtime.enter();
            socket.listen(LISTEN_BACKLOG)?.tap_io(|stream| {
                let _ = stream.set_nodelay(true);
            })
        };
        let engine = Arc::new(Engine::new(settings));
        runtime.spawn(engine.clone().run());
        runtime.spawn(axum::serve(listener, routes::router(engine.clone())).into_future());
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name("sim".into())
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            address,
            engine,
            _stop: stop,
        })
    }

    pub fn set_speed(&self, speed: f64) {
        self.engine.state.lock().speed = speed;
    }
}
