# A tag such as v0.1.0 builds a binary and a wheel for each platform, and drafts a GitHub release with them.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out dist
      - name: Try the wheel, and take the binary from it
        run: |
          python3 -m venv trial
          trial/bin/pip install dist/*.whl
          (cd trial && bin/inferplan init && bin/inferplan run plan.toml --simulate)
          tar -czf "inferplan-$TARGET.tar.gz" LICENSE-MIT LICENSE-APACHE -C trial/bin inferplan
          cp dist/*.whl .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            *.whl
            *.tar.gz
  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*.whl ./*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
