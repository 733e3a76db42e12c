# Tests each change. On a tag such as v0.1.0, tests the release build on each architecture, and publishes that build.
name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # The workspace's rust-version. A newer clippy would fail the lints with rules of its own.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    strategy:
      matrix:
        arch: ${{ fromJSON(github.ref_type == 'tag' && '["amd64", "arm64"]' || '["amd64"]') }}
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Make room for the build, the tools and the cluster
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal -c clippy,rustfmt,llvm-tools -t wasm32-unknown-unknown
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, post-cleanup: none}
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      # As root, which installs the system packages and makes the network namespaces of the capture tests.
      - name: Test an unoptimised build
        if: github.ref_type != 'tag'
        run: sudo --preserve-env env HOME="$HOME" PATH="$PATH" .ci/run
      - name: Test the release build
        if: github.ref_type == 'tag'
        run: |
          sudo --preserve-env env HOME="$HOME" PATH="$PATH" CARGO_INCREMENTAL=0 make test PGO=1
          sha256sum target/*/release/{outrider,outrider-{launcher,operator,push},kubectl-outrider} target/guards/*.wasm \
            >"$RUNNER_TEMP/tested"
      - name: Package it, and check that nothing was built anew
        if: github.ref_type == 'tag'
        run: |
          sudo --preserve-env env HOME="$HOME" PATH="$PATH" CARGO_INCREMENTAL=0 \
            make dist PGO=1 REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
          sha256sum --check "$RUNNER_TEMP/tested"
          sudo chown --recursive "$USER" dist
      - uses: actions/upload-artifact@v4
        if: github.ref_type == 'tag'
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
      - uses: azure/setup-helm@v4
      - name: Log in
        run: |
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push the images
        run: |
          for arch in amd64 arm64; do
            docker load --input "$arch"/outrider-images-*.tar
            for name in outrider outrider-operator; do
              docker tag "$REGISTRY/$name:$VERSION" "$REGISTRY/$name:$VERSION-$arch"
              docker push "$REGISTRY/$name:$VERSION-$arch"
            done
          done
          for name in outrider outrider-operator; do
            docker buildx imagetools create --tag "$REGISTRY/$name:$VERSION" "$REGISTRY/$name:$VERSION"-{amd64,arm64}
          done
      - name: Push the chart
        run: helm push "amd64/outrider-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Push the guards
        run: |
          tar --extract --file amd64/outrider-"$VERSION"-*.tar.gz
          for guard in amd64/guards/*.wasm; do
            ./outrider guard push "$guard" "oci://$REGISTRY/outrider-guards/$(basename "$guard" .wasm):$VERSION"
          done
      - name: Create the release
        run: >-
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes
          ./*/outrider-"$VERSION"-*.tar.gz "amd64/outrider-$VERSION.tgz" amd64/guards/*.wasm
