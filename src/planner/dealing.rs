//! The order in which the workloads of a mix take its requests.

/// The workload of each request in turn, by its place in `weights`.
///
/// Always taking the one that is furthest behind its share spreads each evenly, with no luck
/// involved.
pub fn deal(weights: &[f64]) -> impl Iterator<Item = usize> {
    let total: f64 = weights.iter().sum();
    let mut dealt = vec![0u32; weights.len()];
    (1u32..).map_while(move |requests| {
        let surplus = |workload: &usize| {
            f64::from(dealt[*workload]) - f64::from(requests) * weights[*workload] / total
        };
        let workload = (0..weights.len()).min_by(|a, b| surplus(a).total_cmp(&surplus(b)))?;
        dealt[workload] += 1;
        Some(workload)
    })
}

/// The fewest requests that send every workload. None if that is more than `limit`.
pub fn requests_to_send_all(weights: &[f64], limit: u64) -> Option<u64> {
    let mut is_sent = vec![false; weights.len()];
    let last_needed = deal(weights).take(limit as usize).position(|workload| {
        is_sent[workload] = true;
        is_sent.iter().all(|is_sent| *is_sent)
    });
    last_needed.map(|index| index as u64 + 1)
}
