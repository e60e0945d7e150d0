# Copy to .github/workflows/agent.yml, and review.sh and policy.toml to ci/.
name: Agent review

# With this event the workflow itself comes from the base branch.
on: pull_request_target

permissions:
  contents: read

jobs:
  review:
    # A stranger's pull request would spend your API key.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          path: base
          persist-credentials: false

      - name: Install agentbox and the agent
        env:
          REPOSITORY: ${{ vars.AGENTBOX_REPOSITORY }}
          REVISION: ${{ vars.AGENTBOX_REVISION }}
        run: |
          cargo install --locked --git "$REPOSITORY" --rev "$REVISION" --root "$RUNNER_TEMP/install"
          sudo install "$RUNNER_TEMP/install/bin/agentbox" /usr/local/bin
          agentbox doctor --apparmor-profile | sudo tee /etc/apparmor.d/agentbox
          sudo apparmor_parser --replace /etc/apparmor.d/agentbox
          npm install --global @anthropic-ai/claude-code@2.1.358

      # Run nothing from this directory outside the box.
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: change
          fetch-depth: 2
          persist-credentials: false

      - name: Review in a box
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: base/ci/review.sh change output

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: agent-review
          path: output
