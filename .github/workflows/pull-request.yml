# This runs code from any fork, so none of its jobs may use a self-hosted runner or a secret.
name: Pull request

on:
  pull_request:
  push:
    branches: [main] # Fills the compiler cache that pull requests start from.

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  CCACHE_DIR: /var/cache/lockstep-ccache

jobs:
  test:
    runs-on: ubuntu-24.04
    container: buildpack-deps:bookworm # Debian 12, whose compiler and linters the sources satisfy.
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - uses: actions/cache@v5
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-test-${{ github.sha }}
          restore-keys: ccache-test-
      - name: Build, test and lint
        # The checkout belongs to the runner's user, and the container runs as root.
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          scripts/test
      - name: Summary
        if: ${{ !cancelled() }}
        run: ci/step-summary build/report/summary.md
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: build/report
          retention-days: 14
          overwrite: true
