name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    strategy:
      matrix:
        steps: ["", install]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests take their tools and kernels from Debian 12, and make namespaces of their own.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Prepare the machine
        run: |
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: .ci/run ${{ matrix.steps }}
