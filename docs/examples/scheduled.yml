# Probes production every hour. CloudWatch alarms do the paging.
name: Tenant isolation

on:
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read
  id-token: write

# A cancelled run may not finish its cleanup, so a late one is left to end.
concurrency:
  group: tenant-isolation
  cancel-in-progress: false

jobs:
  probe:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    environment: production
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.SCOPELEAK_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - uses: OWNER/scopeleak/.github/actions/scopeleak@v0.1.0
        with:
          scenario: isolation.yaml
          arguments: --timeout 20m
        env:
          AGENT_URL: ${{ vars.AGENT_URL }}
          TEST_SIGNING_KEY: ${{ secrets.TEST_SIGNING_KEY }}
