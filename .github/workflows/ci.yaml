# Tests each change. On a tag such as v0.1.0, also publishes the images, the chart and the guards.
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

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      - name: Install the Debian packages
        run: sudo env OUTRIDER_CACHE="$RUNNER_TEMP/root" e2e/tools system
      - name: Let the capture tests make network namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  package:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make dist REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - name: Check that the tag is the version
        run: test -e "dist/outrider-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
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
