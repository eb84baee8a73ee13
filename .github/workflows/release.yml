# A tag vX.Y.Z publishes both images and the chart to GitHub's registry, and the plain manifest with the release.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  publish:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Package
        run: scripts/package.sh "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" "${GITHUB_REF_NAME#v}" dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          for image in engine operator; do
            docker build --target "$image" --tag "$registry/inflight-$image:${GITHUB_REF_NAME#v}" --push .
          done
          helm push dist/inflight-*.tgz "oci://$registry/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
