# A tag such as v0.1.0 makes a draft release with binaries and wheels. Nothing is sent to crates.io or PyPI.
name: Release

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
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --profile dist --out wheels
      # The archive takes the wheel's binary, which is linked against an old glibc.
      - name: Install the wheel, check its version, and archive its binary
        env:
          TARGET: ${{ matrix.target }}
        run: |
          python -m venv venv
          venv/bin/pip install --no-index wheels/*.whl
          test "$(venv/bin/mcp-events --version)" = "mcp-events ${GITHUB_REF_NAME#v}"
          name=mcp-events-$GITHUB_REF_NAME-$TARGET
          mkdir "$name" dist
          cp venv/bin/mcp-events README.md LICENSE-* deploy/*.service "$name"
          tar -czf "dist/$name.tar.gz" "$name"
          cp wheels/*.whl dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-latest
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
          sha256sum -- *.tar.gz *.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
