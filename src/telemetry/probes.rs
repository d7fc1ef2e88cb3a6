//! The shell commands that read a host, and the parsing of what they print.

use super::{Host, Sample};
use crate::text::truncated;

/// `nvidia-smi`'s name for each reading, then ours.
const GPU: [(&str, &str); 5] = [
    ("temperature.gpu", "temp_c"),
    ("clocks.sm", "clock_mhz"),
    ("power.draw", "power_w"),
    ("memory.used", "memory_mb"),
    ("utilization.gpu", "utilization_percent"),
];

/// Each column of `/proc/net/dev` that is kept.
const NIC: [(usize, &str); 6] = [
    (0, "rx_bytes"),
    (2, "rx_errors"),
    (3, "rx_drops"),
    (8, "tx_bytes"),
    (10, "tx_errors"),
    (11, "tx_drops"),
];

/// A line `@name` opens each section of the output.
pub fn script(host: &Host) -> String {
    let query = format!(
        "nvidia-smi --query-gpu=index,{} --format=csv,noheader,nounits",
        GPU.map(|(theirs, _)| theirs).join(",")
    );
    let mut script = String::from("echo @memory; cat /proc/meminfo\n");
    script += &match host.gpu {
        Some(false) => String::new(),
        Some(true) => format!("echo @gpu; {query}\n"),
        None => format!("if command -v nvidia-smi >/dev/null; then echo @gpu; {query}; fi\n"),
    };
    if !host.nics.is_empty() {
        script += "echo @nics; cat /proc/net/dev\n";
    }
    for (index, pattern) in host.processes.iter().enumerate() {
        let pattern = shlex::try_quote(pattern).unwrap_or("''".into());
        script += &format!(
            "echo @process {index} $(getconf PAGESIZE); for pid in $(pgrep -f -- {pattern}); do cat /proc/$pid/stat 2>/dev/null; done\n"
        );
    }
    script
}

pub fn parse(host: &Host, output: &str, sample: &mut Sample) {
    for section in format!("\n{output}").split("\n@").skip(1) {
        let (heading, body) = section.split_once('\n').unwrap_or((section, ""));
        match heading.split(' ').collect::<Vec<_>>()[..] {
            ["memory"] => memory(body, sample),
            ["gpu"] => gpus(body, sample),
            ["nics"] => host.nics.iter().for_each(|name| nic(name, body, sample)),
            ["process", index, page] => {
                let pattern = index
                    .parse()
                    .ok()
                    .and_then(|index: usize| host.processes.get(index));
                pattern
                    .into_iter()
                    .for_each(|pattern| processes(pattern, page.parse().ok(), body, sample));
            }
            _ => {}
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

fn memory(meminfo: &str, sample: &mut Sample) {
    let mib = |name: &str| {
        meminfo
            .lines()
            .find_map(|line| number(line.strip_prefix(name)?.trim_end_matches("kB")))
            .map(|kib| (kib / 1024.0).round())
    };
    sample
        .values
        .insert("memory.available_mb".into(), mib("MemAvailable:"));
    sample.values.insert(
        "memory.swap_used_mb".into(),
        mib("SwapTotal:")
            .zip(mib("SwapFree:"))
            .map(|(total, free)| total - free),
    );
    sample.errors.extend(
        mib("MemAvailable:")
            .is_none()
            .then(|| "cannot read /proc/meminfo; telemetry needs a Linux host".into()),
    );
}

/// Any reading may be `[N/A]`.
fn gpus(table: &str, sample: &mut Sample) {
    for line in table.lines().filter(|line| !line.trim().is_empty()) {
        match line.split(',').collect::<Vec<_>>()[..] {
            [index, ref readings @ ..]
                if readings.len() == GPU.len() && number(index).is_some() =>
            {
                sample
                    .values
                    .extend(GPU.iter().zip(readings).map(|((_, name), reading)| {
                        (format!("gpu.{}.{name}", index.trim()), number(reading))
                    }));
            }
            _ => {
                return sample
                    .errors
                    .push(format!("nvidia-smi: {}", truncated(line.trim(), 200)));
            }
        }
    }
}

fn nic(name: &str, table: &str, sample: &mut Sample) {
    let Some(row) = table
        .lines()
        .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(':'))
    else {
        return sample
            .errors
            .push(format!("there is no network interface `{name}`"));
    };
    sample.values.extend(NIC.map(|(column, what)| {
        (
            format!("nic.{name}.{what}"),
            row.split_whitespace().nth(column).and_then(number),
        )
    }));
}

fn processes(pattern: &str, page_bytes: Option<f64>, stats: &str, sample: &mut Sample) {
    // The command's name is in brackets and may hold spaces. The fields after it start at number 3 in proc(5).
    let sum = |field: usize| {
        stats
            .lines()
            .filter_map(|line| number(line.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?))
            .reduce(|a, b| a + b)
    };
    let (major_faults, resident_pages) = (sum(12), sum(24));
    sample.errors.extend(
        resident_pages
            .is_none()
            .then(|| format!("no process matches `{pattern}`")),
    );
    let memory = resident_pages
        .zip(page_bytes)
        .map(|(pages, bytes)| (pages * bytes / f64::from(1 << 20)).round());
    sample.values.extend([
        (format!("process.{pattern}.memory_mb"), memory),
        (format!("process.{pattern}.major_faults"), major_faults),
    ]);
}
