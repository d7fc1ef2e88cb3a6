# For an ops repo: copy this to .github/workflows/, and set the repository variable INFERPLAN_GIT_URL to where
# inferplan's source is. It needs no GPU, server or secret: whoever changes the server commits results/serving.jsonl.
name: inferplan
on:
  pull_request:
permissions:
  contents: read
env:
  PLAN: plans/serving.toml
  RESULTS: results/serving.jsonl
  BASELINE: baselines/serving.jsonl
  BASE: ${{ github.event.pull_request.base.sha }}
  SOURCE: ${{ vars.INFERPLAN_GIT_URL }}
jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install inferplan
        run: cargo install --locked --git "$SOURCE" inferplan
      - name: Take the baseline from the target branch, so that a pull request cannot choose its own
        run: git show "$BASE:$BASELINE" > base.jsonl
      - name: Say what the change does to the plan
        run: |
          inferplan plan "$PLAN" --diff "$BASE" --baseline base.jsonl --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Judge the results
        run: |
          inferplan gate "$RESULTS" --plan "$PLAN" --baseline base.jsonl --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Draw the report
        if: ${{ !cancelled() }}
        run: |
          inferplan report base.jsonl "$RESULTS" --format html > report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
