#!/bin/sh
# Has a boxed agent review a change. Run the base branch's copy of this script: it takes the policy
# from beside itself.
# Usage: review.sh CHANGE OUTPUT    The checkout to review, and where review.md and audit.jsonl go.
set -eu
policy=$(realpath "$(dirname "$0")/policy.toml")
mkdir -p "$2"
output=$(realpath "$2")
cd "$1"

agentbox doctor
status=0
# The flags after the prompt keep the change's own Claude Code settings, hooks and servers from loading.
agentbox run --policy "$policy" --ephemeral -- \
    claude -p 'Review the latest commit. Build it and run its tests.' \
    --dangerously-skip-permissions --setting-sources user --strict-mcp-config \
    </dev/null >"$output/review.md" || status=$?

# The log of a failed run matters most.
agentbox log --json >"$output/audit.jsonl"
agentbox log --verify
exit $status
