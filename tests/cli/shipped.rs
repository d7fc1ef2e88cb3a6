//! The schemas, plans and docs that ship with the project.

use std::path::PathBuf;

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::*;

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(repo(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|found| found == ending))
        .collect()
}

fn schema(name: &str) -> Value {
    serde_json::from_str(
        &std::fs::read_to_string(repo(&format!("schemas/{name}.schema.json"))).unwrap(),
    )
    .unwrap()
}

fn manual() -> Vec<(PathBuf, String)> {
    files("docs", "md")
        .into_iter()
        .chain([repo("README.md").into()])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The contents of each fenced block of one language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn keys(schema: &Value, found: &mut Vec<(String, bool)>) {
    let properties = schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    found.extend(
        properties
            .filter(|(name, _)| *name != "type")
            .map(|(name, key)| (name.clone(), key["description"].is_string())),
    );
    let children: Vec<&Value> = match schema {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    for child in children {
        keys(child, found);
    }
}

#[test]
fn the_schemas_are_current_and_describe_every_key() {
    for name in ["plan", "results"] {
        let printed = Project::new("").call(&format!("schema {name}")).json();
        let mut found = Vec::new();
        assert!(
            printed == schema(name),
            "run: cargo run -- schema {name} > schemas/{name}.schema.json"
        );
        keys(&printed, &mut found);
        assert!(
            found.len() > 100,
            "{:?}",
            found.iter().filter(|key| !key.1).collect::<Vec<_>>()
        );
        assert!(
            found.iter().all(|(_, is_described)| *is_described),
            "{:?}",
            found.iter().filter(|key| !key.1).collect::<Vec<_>>()
        );
    }
}

#[test]
fn the_plan_schema_rejects_what_the_loader_does() {
    let validator = jsonschema::validator_for(&schema("plan")).unwrap();
    for wrong in [
        json!({ "bench": { "b": { "concurency": 1 } } }),
        json!({ "bench": { "b": { "cache": "hot" } } }),
        json!({ "endpoint": { "e": { "url": { "evn": "X" } } } }),
    ] {
        assert!(!validator.is_valid(&wrong), "{wrong}");
    }
}

#[test]
fn every_shipped_plan_rehearses_and_both_it_and_its_results_fit_their_schemas() {
    let [plans, results] =
        ["plan", "results"].map(|name| jsonschema::validator_for(&schema(name)).unwrap());
    for path in [files("plans", "toml"), files("plans/examples", "toml")].concat() {
        let written = json!(
            std::fs::read_to_string(&path)
                .unwrap()
                .parse::<toml::Table>()
                .unwrap()
        );
        plans.validate(&written).unwrap_or_else(|error| {
            panic!("{}: {error} at {}", path.display(), error.instance_path())
        });
        // An unoptimised build is too slow for the longest prompts.
        let smaller = match path.file_stem().unwrap().to_str().unwrap() {
            "site" => continue,
            "long-context" => {
                "--where context=0,32000 --where concurrency=2 --set 'bench.*.reps=1'"
            }
            "serving-check" => "--where context=0,32768",
            "demo" => {
                "--set endpoint.demo.sim.speed=10 --set gate.throughput.min=1 --set gate.first-token.max=1m"
            }
            "arrivals" | "capacity" | "ab" => "--set 'gate.*.where={}' --set 'bench.*.warmup=0'",
            _ => "",
        };
        let outcome = Project::new("").call(&format!(
            "run {} --simulate --out out.jsonl {smaller}",
            path.display()
        ));
        // Gates on time may fail on a busy machine, but every run must be valid and every answer
        // right.
        assert!([0, 1, 4].contains(&outcome.code), "{}", outcome.printed());
        assert!(
            !outcome.printed().contains("expect failed"),
            "{}",
            outcome.printed()
        );
        for record in outcome
            .file
            .lines()
            .take(60)
            .chain(outcome.file.lines().rev().take(5))
            .map(|line| serde_json::from_str(line).unwrap())
        {
            results
                .validate(&record)
                .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        }
    }
}

#[test]
fn every_plan_in_the_docs_is_valid() {
    let base = indoc! {r#"
        [endpoint.main]
        url = "http://127.0.0.1:8000"
        [workload.chat]
        prompt = "Hello"
        max_tokens = 64
        [bench.ladder]
        workload = "chat"
        concurrency = [1, 8]"#};
    for (path, page) in manual() {
        for block in blocks(&page, "toml") {
            let is_whole = ["[endpoint", "[workload", "[bench"]
                .iter()
                .all(|table| block.contains(table));
            let project = Project::new(&if is_whole {
                block.into()
            } else {
                format!("include = [\"base.toml\"]\n{block}")
            });
            let outcome = project.write("base.toml", base).call("plan plan.toml");
            assert_eq!(outcome.code, 0, "{}: {}", path.display(), outcome.printed());
        }
    }
}

#[test]
fn every_command_in_the_docs_and_the_help_parses() {
    let project = Project::new("");
    let help = project.call("--help").stdout;
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<&str> = commands
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    let mut texts: Vec<String> = names
        .iter()
        .map(|name| {
            project
                .call(&format!("{name} --help"))
                .exits(0)
                .says(&format!("\n  inferplan {name}"))
                .stdout
        })
        .collect();
    texts.extend(
        manual()
            .iter()
            .flat_map(|(_, page)| blocks(page, "sh"))
            .map(String::from),
    );
    texts.push(std::fs::read_to_string(repo("docs/ops-workflow.yml")).unwrap());
    for line in texts
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.trim().strip_prefix("inferplan "))
    {
        let words = shlex::split(line)
            .unwrap()
            .into_iter()
            .take_while(|word| !["|", ">", ">>", "||", "&"].contains(&word.as_str()));
        inferplan::cli::command()
            .try_get_matches_from(["inferplan".into()].into_iter().chain(words))
            .unwrap_or_else(|error| panic!("{line}: {error}"));
    }
    assert!(
        project
            .call("completions bash")
            .exits(0)
            .stdout
            .contains("--allow-commands")
    );
}

#[test]
fn the_docs_name_every_plan_key_and_metric_and_their_links_lead_somewhere() {
    let manual = manual();
    let mut found = Vec::new();
    keys(&schema("plan"), &mut found);
    let metrics = inferplan::metric::Figure::names("");
    let is_named = |name: &str| {
        manual.iter().any(|(_, page)| {
            page.split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| word == name)
        })
    };
    let names = found
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(metrics.iter().map(|name| name.trim_end_matches('.')));
    assert_eq!(
        names.filter(|name| !is_named(name)).collect::<Vec<_>>(),
        [""; 0]
    );
    for (path, page) in &manual {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(
                path.parent().unwrap().join(link).exists(),
                "{}: {link}",
                path.display()
            );
        }
    }
}
