on: pull_request
jobs:
  kv-cache:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kvsan
          key: kvsan-${{ github.run_id }}
          restore-keys: kvsan-
      - run: pip install "${{ vars.KVSAN_URL }}"
      - run: >
          kvsan review --corpus ~/.cache/kvsan/corpus --out found --junit review.xml
          --html review.html --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: failure()
        with: {path: "found\nreview.*"}
