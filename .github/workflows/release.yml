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
        # The oldest runners, so that the binaries need no newer glibc than 2.35.
        include:
          - { arch: x86_64, runner: ubuntu-22.04 }
          - { arch: aarch64, runner: ubuntu-22.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: agentbox-${{ github.ref_name }}-${{ matrix.arch }}-linux
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --path . --root "$NAME" --no-track
      - name: Check the version, and each promise on this architecture
        run: |
          test "$("$NAME/bin/agentbox" --version)" = "agentbox ${GITHUB_REF_NAME#v}"
          "$NAME/bin/agentbox" doctor
          "$NAME/bin/agentbox" check --probe
      - name: Pack
        run: |
          cp -r README.md LICENSE docs examples "$NAME"
          cd "$NAME"
          bin/agentbox man --dir share/man/man1
          mkdir -p share/{agentbox,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
          bin/agentbox schema >share/agentbox/policy.schema.json
          bin/agentbox completions bash >share/bash-completion/completions/agentbox
          bin/agentbox completions zsh >share/zsh/site-functions/_agentbox
          bin/agentbox completions fish >share/fish/vendor_completions.d/agentbox.fish
          tar -czf "../$NAME.tar.gz" -C .. "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: "*.tar.gz"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum agentbox-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes agentbox-*.tar.gz SHA256SUMS
