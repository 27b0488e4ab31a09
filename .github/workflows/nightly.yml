name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CCACHE_DIR: /var/cache/lockstep-ccache

jobs:
  # Built once: `merge` refuses shards that ran different programs.
  build:
    runs-on: ubuntu-24.04
    container: buildpack-deps:bookworm
    timeout-minutes: 60
    outputs:
      lanes: ${{ steps.lanes.outputs.names }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-night-${{ github.sha }}
          restore-keys: ccache-night-
      - name: Build
        run: |
          scripts/setup
          scripts/build
      - name: List the lanes
        id: lanes
        run: |
          names=$(ci/nightly --json --skip night)
          echo "names=$names" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: program
          path: build/lockstep
          retention-days: 3
          overwrite: true

  shard:
    needs: build
    runs-on: ubuntu-24.04
    container: buildpack-deps:bookworm
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: program
          path: build
      - name: Install
        run: |
          scripts/setup
          chmod +x build/lockstep
      - name: Run the shard
        # Status 1 says that checks failed. The night judges those, and may know them as a variance.
        run: build/lockstep nightly --require blas --shard "$SHARD/$SHARDS" --out build/shard || (($? == 1))
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: build/shard
          retention-days: 3
          overwrite: true

  publish:
    needs: [build, shard]
    # Also after a shard broke off, so that `merge` says which.
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-24.04
    container: buildpack-deps:bookworm
    timeout-minutes: 60
    concurrency: history-${{ github.ref }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: program
          path: build
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: build/shards
      - name: Install
        run: |
          scripts/setup
          chmod +x build/lockstep
      # A cache cannot be changed, so each night saves a new one and starts from the newest.
      - uses: actions/cache/restore@v5
        with:
          path: build/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - name: Merge
        # A lone artifact is put straight into the folder, and several each into one of their own.
        run: |
          mapfile -t shards < <(find build/shards -maxdepth 2 -name results.json -printf '%h\n')
          build/lockstep merge "${shards[@]}" --out build/merged || (($? == 1))
      - name: Publish the night
        # Hosted runners differ in their processors, and so in OpenBLAS's kernels and drift.
        run: |
          [[ -d build/history ]] || echo "::warning::No history was found, so this night is compared with none."
          build/lockstep nightly --from build/merged --history build/history --out build/night \
            --label "${GITHUB_SHA:0:12}" --keep 30 --allow processor
      - name: Summary
        if: ${{ !cancelled() }}
        run: ci/step-summary build/night/summary.md
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && hashFiles('build/night/changes.json') != '' }}
        with:
          path: build/history
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: night
          path: build/night
          overwrite: true
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: history
          path: build/history
          retention-days: 14
          overwrite: true

  lane:
    needs: build
    runs-on: ubuntu-24.04
    container: buildpack-deps:bookworm
    timeout-minutes: 270
    strategy:
      fail-fast: false
      matrix:
        lane: ${{ fromJSON(needs.build.outputs.lanes) }}
    env:
      LANE: ${{ matrix.lane }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ matrix.lane }}-${{ github.sha }}
          restore-keys: |
            ccache-${{ matrix.lane }}-
            ccache-night-
      - uses: mamba-org/setup-micromamba@v2
        if: ${{ matrix.lane == 'toolkits' }}
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - name: Run the lane
        run: |
          scripts/setup
          ci/nightly "$LANE" --out build/lane
      - name: Summary
        if: ${{ !cancelled() }}
        run: ci/step-summary build/lane/summary.md
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: lane-${{ matrix.lane }}
          path: build/lane
          retention-days: 14
          overwrite: true

  # A job for which there is no runner waits for a day, so the repository must say that it has one.
  # No other job waits for this one, and it runs only what has been merged.
  gpu:
    if: ${{ vars.LOCKSTEP_GPU_RUNNER == 'true' && github.ref == 'refs/heads/main' }}
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 240
    env:
      CCACHE_DIR: ${{ github.workspace }}/../ccache
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Run the GPU night
        # The history stays on the runner: it is that of one kind of machine.
        run: |
          ci/nightly night --out build/lane \
            --history "${XDG_STATE_HOME:-$HOME/.local/state}/lockstep/gpu-history" \
            -- --backend cuda,cublas --require cuda,cublas --keep 90
      - name: Gather the GPU evidence
        if: ${{ !cancelled() }}
        run: ci/gpu
      - name: Summary
        if: ${{ !cancelled() }}
        run: ci/step-summary build/lane/summary.md
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: gpu
          path: |
            build/lane
            build/gpu
            ci/gpu-record.json
          overwrite: true
