# A tag vX.Y.Z publishes both images and the chart to GitHub's registry, and with the release the plain manifest and
# the kubectl plugin.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

env:
  GH_TOKEN: ${{ github.token }}

jobs:
  # Nothing is pushed for a tag that is not the project's version.
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - run: scripts/package.sh unused "${GITHUB_REF_NAME#v}" dist

  # Each architecture is built on a machine of its own, since compiling under emulation takes hours.
  images:
    needs: version
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Log in
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Build, try and push
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          for image in engine operator; do
            tag=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/inflight-$image:${GITHUB_REF_NAME#v}-$ARCH
            docker build --target "$image" --tag "$tag" .
            docker run --rm "$tag" --help
            docker push "$tag"
          done

  plugin:
    needs: version
    strategy:
      matrix:
        include:
          # With musl it runs on any Linux, however old its C library.
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - name: Build and pack
        run: |
          rustup update stable && rustup target add "$TARGET"
          cargo build --locked --release --package kubectl-inflight --target "$TARGET"
          cp "target/$TARGET/release/kubectl-inflight" .
          tar -czf "kubectl-inflight-$PLATFORM.tar.gz" kubectl-inflight LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: kubectl-inflight-*.tar.gz

  publish:
    needs: [images, plugin]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Log in
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - uses: actions/download-artifact@v4
        with: {pattern: plugin-*, merge-multiple: true, path: dist}
      - name: Package
        run: |
          scripts/package.sh "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" "${GITHUB_REF_NAME#v}" dist
          scripts/krew.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${GITHUB_REF_NAME#v}" dist >dist/inflight-krew.yaml
      - name: Publish
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          for image in engine operator; do
            tag=$registry/inflight-$image:${GITHUB_REF_NAME#v}
            docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
          done
          helm push dist/inflight-*.tgz "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
