//! The one template engine, set up for prompts, and for models' own chat templates.

use std::io::{self, Write};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior};
use serde_json::Value;

use crate::api::GenerationRequest;
use crate::random::Rng;

/// Instructions that one rendering may take. A loop of a hundred thousand lines takes about a million.
const FUEL: u64 = 20_000_000;
const MAX_OUTPUT_MIB: usize = 128;

/// Templates, each known by its own text.
pub struct Templates(Environment<'static>);

impl Default for Templates {
    fn default() -> Self {
        let mut engine = engine(SyntaxConfig::builder().keep_trailing_newline(true).build());
        engine.set_undefined_behavior(UndefinedBehavior::Strict);
        engine.add_function("number", |state: &mut State, low: i64, high: i64| {
            low.saturating_add_unsigned(rng(state).below(high.abs_diff(low).saturating_add(1)))
                .min(high.max(low))
        });
        engine.add_function("date", |state: &mut State| {
            let rng = rng(state);
            format!(
                "{}-{:02}-{:02}",
                1990 + rng.below(40),
                1 + rng.below(12),
                1 + rng.below(28)
            )
        });
        Self(engine)
    }
}

/// The variable that seeds a rendering's `number()` and `date()`.
pub const CHANCE: &str = "_chance";

fn rng<'a>(state: &'a mut State) -> &'a mut Rng {
    let seed = state.lookup(CHANCE).unwrap_or_default();
    state.get_or_insert_extension_with(|| Rng::named(&[&seed]))
}

fn engine(syntax: Result<SyntaxConfig, Error>) -> Environment<'static> {
    let mut engine = Environment::new();
    engine.set_syntax(syntax.expect("the delimiters are the default ones"));
    engine.set_auto_escape_callback(|_| AutoEscape::None);
    engine.set_fuel(Some(FUEL));
    engine
}

/// The error's own words. Its usual form would quote the template, which may be private.
fn words(error: Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "the template does too much work".into(),
        (ErrorKind::WriteFailure, _) => {
            format!("the template's output is over the limit of {MAX_OUTPUT_MIB} MiB")
        }
        (kind, detail) => format!(
            "{kind}{} on line {} of the template",
            detail
                .map(|detail| format!(": {detail}"))
                .unwrap_or_default(),
            error.line().unwrap_or(1)
        ),
    }
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_MIB << 20 {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn render(engine: &Environment, name: &str, variables: minijinja::Value) -> Result<String, String> {
    let mut output = Bounded(Vec::new());
    engine
        .get_template(name)
        .and_then(|template| {
            template
                .render_captured_to(variables, &mut output)
                .map(drop)
        })
        .map_err(words)?;
    String::from_utf8(output.0).map_err(|error| error.to_string())
}

impl Templates {
    /// Compiles a template, and returns the variables that it needs.
    pub fn add(&mut self, text: &str) -> Result<Vec<String>, String> {
        self.0
            .add_template_owned(text.to_owned(), text.to_owned())
            .map_err(words)?;
        let mut needed: Vec<String> = self
            .0
            .get_template(text)
            .map_err(words)?
            .undeclared_variables(false)
            .into_iter()
            .collect();
        needed.retain(|name| self.0.globals().all(|(global, _)| global != name));
        needed.sort();
        Ok(needed)
    }

    /// Renders a template that was added.
    pub fn render(&self, text: &str, variables: &minijinja::Value) -> Result<String, String> {
        render(&self.0, text, variables.clone())
    }
}

/// A model's chat template, rendered as Hugging Face's transformers would.
pub struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn new(text: &str) -> Result<Self, String> {
        let mut engine = engine(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build(),
        );
        engine.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        engine.add_function("raise_exception", |why: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        engine
            .add_template_owned("chat", text.to_owned())
            .map_err(words)?;
        Ok(Self(engine))
    }

    pub fn render(&self, ask: &GenerationRequest) -> Result<String, String> {
        let mut variables = ask.template_fields();
        for arguments in [
            variables["chat_template_kwargs"].clone(),
            ask.extra["chat_template_kwargs"].clone(),
        ]
        .iter()
        .filter(|given| given.is_object())
        {
            crate::json::merge(&mut variables, arguments);
        }
        variables["messages"] = Value::from(ask.messages.clone());
        variables["add_generation_prompt"] = true.into();
        render(&self.0, "chat", Serde(&variables).into())
            .map_err(|why| format!("the chat template failed: {why}"))
    }
}
