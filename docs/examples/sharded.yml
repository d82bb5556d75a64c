# Splits one scenario over four jobs, then judges and publishes them as one run.
name: Tenant isolation, sharded

on:
  schedule:
    - cron: "43 2 * * *"

permissions:
  contents: read
  id-token: write

jobs:
  shard:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    environment: production
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/scopeleak/.github/actions/scopeleak@v0.1.0
        with:
          scenario: isolation.yaml
          arguments: --shard ${{ matrix.shard }}/4 --no-publish
          artifact: shard-${{ matrix.shard }}
        env:
          AGENT_URL: ${{ vars.AGENT_URL }}
          TEST_SIGNING_KEY: ${{ secrets.TEST_SIGNING_KEY }}

  merge:
    needs: shard
    # A shard that found a leak has failed, and its leak must still be published.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: production
    steps:
      # The scenario says where to publish.
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: OWNER/scopeleak/.github/actions/scopeleak@v0.1.0
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.SCOPELEAK_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: scopeleak report shards/* --out merged --publish
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: scopeleak-report
          path: merged
