//! The simulator's HTTP routes.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::engine::{Engine, Progress};
use super::formats::{Format, Writer};
use super::language::{self, Reply};
use super::{MODEL, cache};

type Shared = State<Arc<Engine>>;

pub fn router(engine: Arc<Engine>) -> Router {
    let generating = |format| {
        post(move |engine: Shared, Json(body): Json<Value>| generate(engine, format, body))
    };
    let model = json!({ "id": MODEL, "object": "model", "owned_by": "vllm", "max_model_len": engine.settings.max_context });
    Router::new()
        .route("/health", get(()))
        .route("/version", get(Json(json!({ "version": super::VERSION }))))
        .route(
            "/v1/models",
            get(Json(json!({ "object": "list", "data": [model] }))),
        )
        .route("/v1/loads", get(loads))
        .route("/metrics", get(metrics))
        .route("/tokenize", post(tokenize))
        .route(
            "/reset_prefix_cache",
            post(async |engine: Shared| engine.state().cache = Default::default()),
        )
        .route("/v1/chat/completions", generating(Format::Chat))
        .route("/v1/completions", generating(Format::Completions))
        .route("/generate", generating(Format::Generate))
        .route("/v1/responses", generating(Format::Responses))
        .route("/v1/messages", generating(Format::Messages))
        .route("/v1/embeddings", post(pool))
        .route("/v1/rerank", post(pool))
        .layer(DefaultBodyLimit::max(256 << 20))
        .with_state(engine)
}

async fn tokenize(Json(body): Json<Value>) -> Response {
    #[derive(serde::Serialize)]
    struct Counted {
        count: usize,
        tokens: Vec<u32>,
    }
    let tokens = language::prompt_tokens(&body);
    Json(Counted {
        count: tokens.len(),
        tokens,
    })
    .into_response()
}

/// Queues a request. Its prompt holds some number of `texts`, each of which must fit the context.
fn submit(
    engine: &Engine,
    body: &Value,
    texts: usize,
) -> Result<(usize, Arc<Reply>, UnboundedReceiver<Progress>), Box<Response>> {
    let (prompt, limit) = (
        language::prompt_tokens(body),
        engine.settings.max_context as usize * texts.max(1),
    );
    let reply = Arc::new(Reply::to(body, &prompt, limit.saturating_sub(prompt.len())));
    if prompt.len().saturating_add(reply.len) > limit {
        let message = format!(
            "{} prompt and {} output tokens are over the maximum context length of {limit}",
            prompt.len(),
            reply.len
        );
        return Err(Box::new(
            (
                StatusCode::BAD_REQUEST,
                Json(json!({ "error": { "message": message } })),
            )
                .into_response(),
        ));
    }
    let blocks = cache::blocks(
        language::hash(body["cache_salt"].as_str().unwrap_or_default()),
        &prompt,
    );
    Ok((
        prompt.len(),
        reply.clone(),
        engine.submit(prompt.len(), blocks, reply),
    ))
}

async fn generate(engine: Shared, format: Format, body: Value) -> Response {
    let (prompt, reply, mut updates) = match submit(&engine, &body, 1) {
        Ok(submitted) => submitted,
        Err(refusal) => return *refusal,
    };
    let mut writer = Writer {
        format,
        reply,
        prompt,
        counts: body["stream_options"]["continuous_usage_stats"] == true,
        sent: 0,
    };
    if body["stream"] != true {
        let mut progress = Progress::default();
        while let Some(update) = updates.recv().await {
            progress = update;
            if progress.generated == writer.reply.len {
                break;
            }
        }
        return Json(writer.whole(progress)).into_response();
    }
    let events = futures::stream::poll_fn(move |context| match writer.sent == writer.reply.len {
        true => std::task::Poll::Ready(None),
        false => updates
            .poll_recv(context)
            .map(|progress| progress.map(|progress| Ok::<_, Infallible>(writer.events(progress)))),
    });
    (
        [(header::CONTENT_TYPE, "text/event-stream")],
        Body::from_stream(events),
    )
        .into_response()
}

/// Embeddings and rerank cost a prefill and nothing more.
async fn pool(engine: Shared, Json(mut body): Json<Value>) -> Response {
    let (field, texts) = body["documents"].as_array().map_or(
        ("data", body["input"].as_array().map_or(1, Vec::len)),
        |all| ("results", all.len()),
    );
    crate::json::merge(&mut body, &json!({ "max_tokens": 1 }));
    let (prompt, _, mut updates) = match submit(&engine, &body, texts) {
        Ok(submitted) => submitted,
        Err(refusal) => return *refusal,
    };
    updates.recv().await;
    engine.state().counters.generated -= 1;
    let wanted = body["top_n"]
        .as_u64()
        .map_or(texts, |top| texts.min(top as usize));
    let results: Vec<Value> = (0..wanted)
        .map(|index| json!({ "index": index, "embedding": [0.6, 0.8], "relevance_score": 0.5 }))
        .collect();
    Json(json!({ field: results, "usage": { "prompt_tokens": prompt, "total_tokens": prompt } }))
        .into_response()
}

async fn loads(engine: Shared) -> Json<Value> {
    let (running, waiting, tokens) = engine.state().load();
    Json(
        json!({ "loads": [{ "dp_rank": 0, "num_running_reqs": running, "num_waiting_reqs": waiting, "num_used_tokens": tokens }] }),
    )
}

async fn metrics(engine: Shared) -> String {
    let (state, mut page) = (engine.state(), String::new());
    let ((running, waiting, held), counters) = (state.load(), &state.counters);
    let mut series = |name: &str, labels: &str, value: f64| {
        let _ = writeln!(
            page,
            "vllm:{name}{{engine=\"0\",model_name=\"{MODEL}\"{labels}}} {value:?}"
        );
    };
    series(
        "cache_config_info",
        &format!(
            ",block_size=\"{}\",enable_prefix_caching=\"True\"",
            cache::BLOCK
        ),
        1.0,
    );
    series(
        "kv_cache_usage_perc",
        "",
        (held as f64 / 4.0 / engine.settings.max_context as f64).min(1.0),
    );
    let mut counts = vec![
        ("num_requests_running", running),
        ("num_requests_waiting", waiting),
        ("prompt_tokens_total", counters.prompt),
        ("prefix_cache_queries_total", counters.prompt),
        ("prefix_cache_hits_total", counters.cached),
        ("generation_tokens_total", counters.generated),
        ("num_preemptions_total", 0),
    ];
    if engine.settings.speculation > 0 {
        counts.push(("spec_decode_num_drafts_total", counters.rounds));
        counts.push(("spec_decode_num_draft_tokens_total", counters.drafted));
        counts.push((
            "spec_decode_num_accepted_tokens_total",
            counters.accepted_at.iter().sum(),
        ));
    }
    counts
        .into_iter()
        .for_each(|(name, count)| series(name, "", count as f64));
    for (position, count) in counters.accepted_at.iter().enumerate() {
        series(
            "spec_decode_num_accepted_tokens_per_pos_total",
            &format!(",position=\"{position}\""),
            *count as f64,
        );
    }
    page
}
