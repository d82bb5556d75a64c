# Deploys to production only once staging is proved isolated. AWS credentials come from OIDC.
name: Deploy

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency: deploy

jobs:
  staging:
    runs-on: ubuntu-24.04
    environment: staging
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: ./deploy staging

  isolation:
    needs: staging
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    environment: staging
    permissions:
      contents: read
      id-token: write
      security-events: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.SCOPELEAK_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      # Staging must not clear or raise production's alarm, so nothing is published.
      - id: scopeleak
        uses: OWNER/scopeleak/.github/actions/scopeleak@v0.1.0
        with:
          scenario: isolation.yaml
          arguments: --no-publish --timeout 20m
        env:
          AGENT_URL: ${{ vars.AGENT_URL }}
          TEST_SIGNING_KEY: ${{ secrets.TEST_SIGNING_KEY }}
      # An inconclusive run is left out: having no results, it would close open alerts.
      - if: always() && contains(fromJSON('["leak", "isolated"]'), steps.scopeleak.outputs.verdict)
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: scopeleak-report/report.sarif
          category: scopeleak

  production:
    needs: isolation
    runs-on: ubuntu-24.04
    environment: production
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: ./deploy production
