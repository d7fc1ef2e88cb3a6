//! A simulated inference server with vLLM's routes and counters, so that a plan can be tried without a GPU.

mod cache;
mod engine;
mod formats;
mod language;
mod routes;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::serve::ListenerExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;

use self::engine::Engine;
use crate::forms::HumanDuration;

const MODEL: &str = "sim";
/// What `/version` answers, by which results are marked as simulated even when the simulator is reached by URL.
pub const VERSION: &str = "inferplan-sim";

/// The simulated engine. A step takes `step`, plus `step_per_stream` for each decoding stream, plus its prefill.
#[derive(Clone, Debug, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Sim")]
pub struct Settings {
    /// Requests that run at once; more wait in a queue. Default 256
    #[arg(long, default_value_t = 256, hide_default_value = true)]
    pub slots: usize,
    /// The least time that a step takes. Default "8ms"
    #[arg(long, default_value = "8ms", hide_default_value = true)]
    pub step: HumanDuration,
    /// What each decoding stream adds to a step. Default "150us"
    #[arg(long, default_value = "150us", hide_default_value = true)]
    pub step_per_stream: HumanDuration,
    /// Uncached prompt tokens read in a second. Default 20,000
    #[arg(long, default_value_t = 20_000.0, hide_default_value = true)]
    pub prefill_tps: f64,
    /// The most prompt plus output tokens in a request. Default 1,048,576
    #[arg(long, default_value_t = 1 << 20, hide_default_value = true)]
    pub max_context: u64,
    /// Tokens drafted in each step, each accepted seven times in ten. Default 0
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub speculation: usize,
    /// How many times faster than real time it runs. Default 1; under `--simulate`, enough to rehearse in seconds
    #[arg(long)]
    pub speed: Option<f64>,
}

impl Default for Settings {
    fn default() -> Self {
        use clap::{Args, FromArgMatches};
        let none_given = Self::augment_args(clap::Command::new("sim")).get_matches_from(["sim"]);
        Self::from_arg_matches(&none_given).expect("every setting has a default")
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        let holds = self.slots >= 1
            && self.prefill_tps >= 1.0
            && self.speculation <= 64
            && self.speed.is_none_or(|speed| (1e-3..=1e6).contains(&speed));
        holds.then_some(()).ok_or("the simulator needs `slots` and `prefill_tps` of 1 or more, `speculation` of at most 64, and `speed` from 0.001 to 1,000,000".into())
    }

    /// Roughly how many seconds the model takes over some work, at `streams` at a time.
    pub fn seconds(&self, prompt_tokens: u64, output_tokens: u64, streams: u32) -> f64 {
        let batch = f64::from(streams).min(self.slots as f64);
        let step = self.step.0.as_secs_f64() + batch * self.step_per_stream.0.as_secs_f64();
        prompt_tokens as f64 / self.prefill_tps + output_tokens as f64 / batch * step
    }
}

/// A simulator serving on loopback from its own thread, until this is dropped.
pub struct Simulator {
    pub address: SocketAddr,
    engine: Arc<Engine>,
    _stop: oneshot::Sender<()>,
}

impl Simulator {
    /// Port 0 takes any free port.
    pub fn start(settings: Settings, port: u16) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let (address, (stop, stopped)) = (socket.local_addr()?, oneshot::channel());
        let listener = {
            let _entered = runtime.enter();
            socket
                .listen(8192)?
                .tap_io(|stream| drop(stream.set_nodelay(true)))
        };
        let engine = Arc::new(Engine::new(settings));
        let (routes, stepping) = (routes::router(engine.clone()), engine.clone());
        std::thread::Builder::new()
            .name("sim".into())
            .spawn(move || {
                runtime.spawn(async move { stepping.run().await });
                runtime.spawn(axum::serve(listener, routes).into_future());
                let _ = runtime.block_on(stopped);
            })?;
        Ok(Self {
            address,
            engine,
            _stop: stop,
        })
    }

    pub fn set_speed(&self, speed: f64) {
        self.engine.state().speed = speed;
    }
}
