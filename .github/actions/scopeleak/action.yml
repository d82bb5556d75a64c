name: scopeleak
description: Runs a scopeleak scenario, and fails unless tenants are proved isolated

inputs:
  scenario:
    description: The scenario file. Omit it to only put `scopeleak` on PATH
    default: ""
  arguments:
    description: Additional arguments for `scopeleak run`, split at whitespace and never evaluated by a shell
    default: ""
  out:
    description: The output directory for the reports
    default: scopeleak-report
  artifact:
    description: The name to upload the reports under, or empty to upload nothing
    default: scopeleak-report
  version:
    description: The tag of the release to install. The default is the ref in `uses`
    default: ""

outputs:
  verdict:
    description: leak, inconclusive or isolated, or empty if the run wrote no report
    value: ${{ steps.verdict.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: source
      name: Look for scopeleak on PATH, or install a release
      shell: bash
      env:
        RELEASES_URL: ${{ github.server_url }}/${{ github.action_repository }}/releases/download
        RELEASE_TAG: ${{ inputs.version || github.action_ref }}
      run: |
        command -v scopeleak && exit
        echo "$RUNNER_TEMP/scopeleak/bin" >>"$GITHUB_PATH"
        "$GITHUB_ACTION_PATH/install-release" "$RELEASES_URL" "$RELEASE_TAG" "$RUNNER_TEMP/scopeleak/bin"
        [[ -x "$RUNNER_TEMP/scopeleak/bin/scopeleak" ]] && exit
        cd "$GITHUB_ACTION_PATH/../../.."
        digest="$(find Cargo.toml Cargo.lock src scenarios docs -type f -exec shasum {} + | sort | shasum)"
        echo "digest=${digest%% *}" >>"$GITHUB_OUTPUT"

    - id: cache
      if: steps.source.outputs.digest
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/scopeleak
        key: scopeleak-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.digest }}

    - name: Build scopeleak
      if: steps.source.outputs.digest && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH/../../.."
        cargo install --locked --path . --root "$RUNNER_TEMP/scopeleak"

    # Saved here, because a job that finds a leak fails and skips the cache's post step.
    - if: steps.source.outputs.digest && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/scopeleak
        key: ${{ steps.cache.outputs.cache-primary-key }}

    # With `exec`, the signal of a cancelled job reaches scopeleak, which then cleans up.
    - id: run
      name: Run the scenario
      if: inputs.scenario
      shell: bash
      env:
        SCOPELEAK_ACTION_SCENARIO: ${{ inputs.scenario }}
        SCOPELEAK_ACTION_ARGUMENTS: ${{ inputs.arguments }}
        SCOPELEAK_ACTION_OUT: ${{ inputs.out }}
      run: |
        read -rd '' -a arguments <<<"$SCOPELEAK_ACTION_ARGUMENTS" || true
        exec scopeleak run "$SCOPELEAK_ACTION_SCENARIO" --out "$SCOPELEAK_ACTION_OUT" "${arguments[@]}"

    - id: verdict
      name: Read the verdict
      if: always() && inputs.scenario
      shell: bash
      env:
        REPORT: ${{ inputs.out }}/report.json
      run: |
        if [[ -f "$REPORT" ]]; then jq -r '"verdict=" + .verdict' "$REPORT" >>"$GITHUB_OUTPUT"; fi

    - if: always() && inputs.scenario && inputs.artifact
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ inputs.out }}
          !${{ inputs.out }}/ledger*
