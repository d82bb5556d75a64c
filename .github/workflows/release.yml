name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0
      - name: Check that the tag matches the crate's version
        run: test "v$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')" = "$GITHUB_REF_NAME"
      - run: cargo test --locked
      - run: .ci/install-check --debug

  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # On Linux this builds against glibc 2.28, so the same binary serves the archive too.
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.16.0
          working-directory: .ci
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out ../wheels
      - name: Run the demo from the wheel, and pack its binary
        env:
          TARGET: ${{ matrix.target }}
        run: |
          python -m venv "$RUNNER_TEMP/wheel"
          "$RUNNER_TEMP/wheel/bin/pip" install --no-index wheels/*.whl
          (cd "$RUNNER_TEMP" && wheel/bin/scopeleak demo)
          mkdir dist
          cp wheels/*.whl dist
          tar -czf "dist/scopeleak-$GITHUB_REF_NAME-$TARGET.tar.gz" \
            README.md LICENSE-APACHE LICENSE-MIT -C "$RUNNER_TEMP/wheel/bin" scopeleak
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum scopeleak-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes scopeleak-* SHA256SUMS
