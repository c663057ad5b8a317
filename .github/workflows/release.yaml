# Publishes a version to the registry and the releases of whichever repository runs it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  arm64:
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: make archives
      - name: Check that the tag is the version in Cargo.toml
        run: ls "dist/refit-${GITHUB_REF_NAME#v}-linux-arm64.tar"
      - uses: actions/upload-artifact@v4
        with:
          name: arm64
          path: dist

  publish:
    needs: arm64
    runs-on: ubuntu-24.04
    permissions:
      contents: write # for the release
      packages: write # for the image and the chart
      id-token: write # for cosign to sign as this workflow
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - uses: actions/download-artifact@v4
        with:
          name: arm64
          path: dist
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Build for amd64, then push and sign
        run: >-
          make dist REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
          DOWNLOADS="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - name: Make the release, of the files that have checksums
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: >-
          cut --delimiter ' ' --fields 3 SHA256SUMS |
          xargs gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag
          --notes "See $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md"
          SHA256SUMS SHA256SUMS.sigstore.json
