//! Names the largest part of a loss.
//!
//! Each part is a change in the milliseconds of a mean request. The parts share one engine, so each
//! can slow the others. Such time is given to the part that caused it, and not to the one in which
//! it shows.

use enum_map::EnumMap;

use super::pairing::PairedCell;
use super::run::ms_per_token;
use super::stats::mean;
use crate::metric::{Figure, Metrics, RequestMetric, RunMetric, Statistic};
use crate::results::{Breakdown, Cause, Diagnosis, Run};

/// A hit rate that moves less than this has not moved.
const MIN_HIT_RATE_CHANGE: f64 = 0.01;
/// Prefill slowed the steps if it grew this many times as fast. Steps may be nearly all prefill.
const PREFILL_LEAD: f64 = 1.1;
/// Steps slowed a long prefill if they grew this many times as fast.
const STEP_LEAD: f64 = 2.0;
/// A part explains a loss only if it slows a request by this share of that loss,
const MIN_SHARE_OF_LOSS: f64 = 0.25;
/// or by this much. A tail can grow far more than the mean does.
const CLEAR_SLOWDOWN: f64 = 0.05;

/// The stretch of a request that a figure is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Stretch {
    FirstToken,
    Decode,
    Whole,
}

impl Stretch {
    /// None if the figure is not about time.
    pub fn of(figure: &Figure) -> Option<Self> {
        use RequestMetric::{
            AnswerTps, DecodeTps, E2eMs, E2eTps, FirstAnswerMs, GapMs, OutputTokens, PrefillTps,
            PromptTokens, ReasoningTokens, ReasoningTps, SendLagMs, StallMs, TpotMs, TtftMs,
            WindowTps,
        };
        use RunMetric::{
            Acceptance, Attainment, BackgroundAfterTps, BackgroundBeforeTps, BackgroundDuringTps,
            BackgroundStallMs, CacheHitRate, Goodput, InputTps, JoulesPerToken, OutputTps,
            PeakQueue, QueueMs, RequestRate, ServerPrefillMs, SpanTps, SteadyTps, StepMs,
            TokensPerStep,
        };

        match figure {
            Figure::Request(metric, _) => match metric {
                TtftMs | PrefillTps => Some(Self::FirstToken),
                DecodeTps | TpotMs | ReasoningTps | AnswerTps | WindowTps | StallMs | GapMs => {
                    Some(Self::Decode)
                }
                FirstAnswerMs | E2eMs | E2eTps => Some(Self::Whole),
                SendLagMs | PromptTokens | OutputTokens | ReasoningTokens => None,
            },
            Figure::Run(
                QueueMs | ServerPrefillMs | PeakQueue | CacheHitRate | BackgroundDuringTps
                | BackgroundStallMs,
            ) => Some(Self::FirstToken),
            Figure::Run(
                StepMs | TokensPerStep | Acceptance | BackgroundBeforeTps | BackgroundAfterTps,
            )
            | Figure::AcceptanceAt(_) => Some(Self::Decode),
            Figure::Run(
                OutputTps | InputTps | RequestRate | SpanTps | SteadyTps | Goodput | Attainment
                | JoulesPerToken,
            )
            | Figure::Capacity => Some(Self::Whole),
            Figure::Run(_) | Figure::Series(_) | Figure::OutputMatch | Figure::LogprobDrift => None,
        }
    }
}

/// `loss` is the share by which the figure got worse. The server's times are of whole runs, so a
/// gate's `part` is not told apart.
pub fn diagnose(paired: &PairedCell, stretch: Option<Stretch>, loss: f64) -> Diagnosis {
    let Some(stretch) = stretch else {
        return Diagnosis {
            cause: Cause::Unknown,
            base_times: Breakdown::default(),
            new_times: Breakdown::default(),
        };
    };
    let base_runs: Vec<&Run> = paired.pairs().map(|pair| pair.base).collect();
    let new_runs: Vec<&Run> = paired.new_runs().collect();
    let streams = mean(
        new_runs
            .iter()
            .filter_map(|run| run.metrics.of_run(RunMetric::PeakConcurrency)),
    );
    let shift = Shift {
        base: breakdown(&base_runs),
        new: breakdown(&new_runs),
        streams: streams.unwrap_or(1.0),
    };
    Diagnosis {
        cause: shift.cause(stretch, loss),
        base_times: shift.base,
        new_times: shift.new,
    }
}

fn breakdown(runs: &[&Run]) -> Breakdown {
    let over_runs = |value: &dyn Fn(&Metrics) -> Option<f64>| {
        mean(runs.iter().filter_map(|run| value(&run.metrics)))
    };
    let of_requests =
        |metric: RequestMetric| over_runs(&|metrics| metrics.get(&metric.at(Statistic::Mean)));
    let of_run = |metric: RunMetric| over_runs(&|metrics| metrics.of_run(metric));
    Breakdown {
        ttft_ms: of_requests(RequestMetric::TtftMs),
        queue_ms: of_run(RunMetric::QueueMs),
        server_prefill_ms: of_run(RunMetric::ServerPrefillMs),
        tpot_ms: over_runs(&ms_per_token),
        step_ms: of_run(RunMetric::StepMs),
        e2e_ms: of_requests(RequestMetric::E2eMs),
        prompt_tokens: of_requests(RequestMetric::PromptTokens),
        output_tokens: of_requests(RequestMetric::OutputTokens),
        cache_hit_rate: of_run(RunMetric::CacheHitRate),
        preemptions: of_run(RunMetric::Preemptions),
    }
}

/// The milliseconds that each cause added to a request.
type Delays = EnumMap<Cause, f64>;

fn transfer(delays: &mut Delays, from: Cause, to: Cause, at_most: f64) {
    let moved = delays[from].min(at_most).max(0.0);
    delays[from] -= moved;
    delays[to] += moved;
}

/// How a cell's times changed.
struct Shift {
    base: Breakdown,
    new: Breakdown,
    /// How many requests shared the engine.
    streams: f64,
}

impl Shift {
    fn rise(&self, value: impl Fn(&Breakdown) -> Option<f64>) -> Option<f64> {
        Some(value(&self.new)? - value(&self.base)?)
    }

    /// The rise as a share of the baseline. 0 if it is unknown, or is a fall.
    fn growth(&self, value: impl Fn(&Breakdown) -> Option<f64>) -> f64 {
        let growth = self
            .rise(&value)
            .zip(value(&self.base))
            .map(|(rise, base)| rise / base);
        growth.unwrap_or_default().max(0.0)
    }

    fn prefill_growth(&self) -> f64 {
        self.growth(|side| side.server_prefill_ms)
    }

    fn step_growth(&self) -> f64 {
        self.growth(|side| side.step_ms)
    }

    fn is_led_by_prefill(&self) -> bool {
        self.prefill_growth() > PREFILL_LEAD * self.step_growth()
    }

    /// Both sides are taken to decode as many tokens as the baseline did.
    fn decode_ms(&self, side: &Breakdown) -> Option<f64> {
        Some(side.tpot_ms? * (self.base.output_tokens? - 1.0))
    }

    fn time_in(&self, stretch: Stretch, side: &Breakdown) -> Option<f64> {
        let first_token = side
            .ttft_ms
            .or_else(|| Some(side.queue_ms? + side.server_prefill_ms?));
        match stretch {
            Stretch::FirstToken => first_token,
            Stretch::Decode => self.decode_ms(side),
            Stretch::Whole => side.e2e_ms,
        }
    }

    /// What the prompt tokens that are no longer cached cost.
    fn cache_delay(&self) -> Option<f64> {
        if self.rise(|side| side.cache_hit_rate)? > -MIN_HIT_RATE_CHANGE {
            return None;
        }
        let uncached = |side: &Breakdown| Some(side.prompt_tokens? * (1.0 - side.cache_hit_rate?));
        let prefill = self.new.server_prefill_ms.or(self.new.ttft_ms)?;
        Some(self.rise(uncached)? * prefill / uncached(&self.new)?)
    }

    fn prefill_delays(&self) -> Delays {
        let mut delays = Delays::default();
        // Lost hits show in the hit rate even on a server that reports no times.
        let (place, rise) = match self.rise(|side| side.server_prefill_ms) {
            Some(rise) => (Cause::Prefill, rise),
            None => (
                Cause::Unknown,
                self.rise(|side| side.ttft_ms).unwrap_or_default(),
            ),
        };
        delays[place] = rise;
        transfer(
            &mut delays,
            place,
            Cause::Cache,
            self.cache_delay().unwrap_or_default(),
        );

        // A prefill takes at least one step, and a long one takes many.
        let of_steps = if self.is_led_by_prefill() {
            0.0
        } else if self.step_growth() > STEP_LEAD * self.prefill_growth() {
            f64::INFINITY
        } else {
            self.rise(|side| side.step_ms).unwrap_or_default()
        };
        transfer(&mut delays, Cause::Prefill, Cause::Step, of_steps);
        delays
    }

    /// Decode time is steps times the time of a step. Each factor's change is weighed by the mean
    /// of the other, so that the two parts add up.
    fn decode_delays(&self, prefill: &Delays) -> Option<Delays> {
        let steps = |side: &Breakdown| Some(self.decode_ms(side)? / side.step_ms?);
        let mean_steps = steps(&self.base)?.midpoint(steps(&self.new)?);
        let mean_step_ms = self.base.step_ms?.midpoint(self.new.step_ms?);
        let mut delays = Delays::default();
        delays[Cause::Step] = self.rise(|side| side.step_ms)? * mean_steps;
        delays[Cause::Speculation] = self.rise(steps)? * mean_step_ms;

        // A decoding request waits out the prefill of each other stream.
        if self.is_led_by_prefill() {
            let cause = if prefill[Cause::Cache] > prefill[Cause::Prefill] {
                Cause::Cache
            } else {
                Cause::Prefill
            };
            let longer = prefill[Cause::Cache] + prefill[Cause::Prefill];
            transfer(
                &mut delays,
                Cause::Step,
                cause,
                longer * (self.streams - 1.0),
            );
        }
        Some(delays)
    }

    /// A queue lengthens as the service behind it slows. Only what it grew beyond that is its own.
    fn queue_delays(&self, service: &Delays) -> Option<Delays> {
        let mut delays = Delays::default();
        delays[Cause::Queue] = self.rise(|side| side.queue_ms)?;
        let base_queue = self.base.queue_ms?;
        let base_service = self.base.e2e_ms? - base_queue;
        for (cause, delay) in service {
            transfer(
                &mut delays,
                Cause::Queue,
                cause,
                base_queue * delay / base_service,
            );
        }
        Some(delays)
    }

    fn delays_in(&self, stretch: Stretch) -> Delays {
        let sum = |a: Delays, b: Delays| Delays::from_fn(|cause| a[cause] + b[cause]);
        let prefill = self.prefill_delays();
        let decode = self.decode_delays(&prefill).unwrap_or_default();
        let service = sum(prefill, decode);
        let queue = self.queue_delays(&service).unwrap_or_default();
        match stretch {
            Stretch::FirstToken => sum(queue, prefill),
            Stretch::Decode => decode,
            Stretch::Whole => sum(queue, service),
        }
    }

    fn cause(&self, stretch: Stretch, loss: f64) -> Cause {
        let Some((base_time, new_time)) = self
            .time_in(stretch, &self.base)
            .zip(self.time_in(stretch, &self.new))
        else {
            return Cause::Unknown;
        };
        let mut delays = self.delays_in(stretch);
        delays[Cause::Unknown] += new_time - base_time - delays.values().sum::<f64>();

        let least = base_time * (loss * MIN_SHARE_OF_LOSS).min(CLEAR_SLOWDOWN);
        let explaining = delays.into_iter().filter(|(_, delay)| *delay > least);
        let largest = explaining.max_by(|(_, a), (_, b)| a.total_cmp(b));
        largest.map_or(Cause::Unknown, |(cause, _)| cause)
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::{Cache, Prefill, Queue, Speculation, Step, Unknown};
    use super::Stretch::{Decode, FirstToken, Whole};
    use super::*;

    /// A request of 1,000 prompt tokens and 101 output tokens, with 2 ms outside the engine.
    fn times(queue: f64, prefill: f64, step: f64, tokens_per_step: f64) -> Breakdown {
        let ttft = queue + prefill + 2.0;
        let tpot = step / tokens_per_step;
        Breakdown {
            ttft_ms: Some(ttft),
            queue_ms: Some(queue),
            server_prefill_ms: Some(prefill),
            tpot_ms: Some(tpot),
            step_ms: Some(step),
            e2e_ms: Some(ttft + 100.0 * tpot),
            prompt_tokens: Some(1000.0),
            output_tokens: Some(101.0),
            cache_hit_rate: Some(0.0),
            preemptions: None,
        }
    }

    fn causes(base: Breakdown, new: Breakdown) -> [Cause; 3] {
        let shift = Shift {
            base,
            new,
            streams: 8.0,
        };
        [FirstToken, Decode, Whole].map(|stretch| shift.cause(stretch, 0.2))
    }

    #[test]
    fn steps_and_speculation_share_a_change_in_decode_time() {
        // From 50 steps of 10 ms to 100 of 12 ms.
        let shift = Shift {
            base: times(0.0, 50.0, 10.0, 2.0),
            new: times(0.0, 50.0, 12.0, 1.0),
            streams: 1.0,
        };
        let delays = shift.delays_in(Decode);
        assert_eq!([delays[Step], delays[Speculation]], [150.0, 550.0]);
    }

    #[test]
    fn a_delay_is_given_to_what_caused_it() {
        let base = times(1000.0, 60.0, 10.0, 2.0);
        assert_eq!(
            causes(base, times(3000.0, 60.0, 9.0, 2.0)),
            [Queue, Unknown, Queue]
        );
        // In each of these the queue doubles, because each request holds its slot twice as long.
        assert_eq!(causes(base, times(2000.0, 70.0, 21.0, 2.0)), [Step; 3]);
        assert_eq!(
            causes(base, times(1900.0, 60.0, 10.0, 1.0)),
            [Speculation; 3]
        );
        // The steps are longer only because they hold other streams' prefill.
        assert_eq!(causes(base, times(2000.0, 180.0, 19.0, 2.0)), [Prefill; 3]);
    }

    #[test]
    fn steps_that_are_mostly_prefill_do_not_take_its_blame() {
        assert_eq!(
            causes(
                times(100.0, 273.0, 20.0, 1.0),
                times(190.0, 523.0, 33.0, 1.0)
            ),
            [Prefill; 3]
        );
    }

    #[test]
    fn lost_hits_are_the_cache_and_not_the_prefill() {
        let warm = Breakdown {
            cache_hit_rate: Some(0.9),
            ..times(0.0, 15.0, 10.0, 1.0)
        };
        let cold = times(0.0, 60.0, 10.0, 1.0);
        assert_eq!(causes(warm, cold)[0], Cache);

        let unreported = |side| Breakdown {
            queue_ms: None,
            server_prefill_ms: None,
            step_ms: None,
            ..side
        };
        assert_eq!(causes(unreported(warm), unreported(cold))[0], Cache);
        assert_eq!(
            causes(unreported(cold), unreported(times(900.0, 60.0, 20.0, 1.0))),
            [Unknown; 3]
        );
    }

    #[test]
    fn time_outside_the_engine_has_no_known_cause() {
        let base = times(5.0, 60.0, 10.0, 1.0);
        let behind_a_proxy = Breakdown {
            ttft_ms: Some(400.0),
            e2e_ms: Some(1400.0),
            ..times(15.0, 60.0, 10.0, 1.0)
        };
        assert_eq!(causes(base, behind_a_proxy), [Unknown; 3]);
    }
}
