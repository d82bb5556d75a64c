# Runs on demand, such as to confirm a fix. It publishes no metric.
name: Tenant isolation, by hand

on:
  workflow_dispatch:
    inputs:
      environment:
        description: Where to probe
        type: environment
        required: true
      arguments:
        description: Such as `--store memories --probe actor-swap`
        type: string

permissions:
  contents: read

jobs:
  probe:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    environment: ${{ inputs.environment }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/scopeleak/.github/actions/scopeleak@v0.1.0
        with:
          scenario: isolation.yaml
          arguments: --no-publish -v ${{ inputs.arguments }}
        env:
          AGENT_URL: ${{ vars.AGENT_URL }}
          TEST_SIGNING_KEY: ${{ secrets.TEST_SIGNING_KEY }}
