# Copy to .gitlab-ci.yml, and review.sh and policy.toml to ci/.
# A merge request can edit this file too, so set the project's "CI/CD configuration file" to the
# default branch's copy: .gitlab-ci.yml@GROUP/PROJECT:main
agent-review:
  # A runner with agentbox and claude installed, on which `agentbox doctor` passes.
  tags: [agentbox]
  timeout: 45 minutes
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_TARGET_BRANCH_NAME == $CI_DEFAULT_BRANCH
  script:
    - work=$(mktemp -d)
    - git fetch origin "$CI_DEFAULT_BRANCH"
    - git archive FETCH_HEAD ci | tar -x -C "$work"
    # The runner's own checkout holds the job's token, so the agent gets a fresh clone.
    - git clone --quiet --no-local . "$work/change"
    # The change could have put a link here.
    - rm -rf agent-review
    - '"$work/ci/review.sh" "$work/change" agent-review'
  artifacts:
    when: always
    paths: [agent-review]
