name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of the crate and of the chart
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qxF "version: ${GITHUB_REF_NAME#v}" charts/gpuscale/Chart.yaml
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" charts/gpuscale/Chart.yaml
      - run: rustup default 1.95
      - run: cargo test --locked --workspace

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx build --platform "linux/$ARCH" --push \
            --tag "ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH" .

  archive:
    needs: check
    strategy:
      matrix:
        # Debian 12's older glibc lets the binary run on more machines.
        include:
          - {runner: ubuntu-24.04, container: "rust:1.95-bookworm"}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm"}
          - {runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: scripts/release-archive
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*

  publish:
    needs: [image, archive]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          version="${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"

          sed -i "s|^  repository: \"\"|  repository: $image|" charts/gpuscale/values.yaml
          helm package charts/gpuscale --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/gpuscale-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"

          scripts/krew-manifest "$version" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist >dist/gpuscale.yaml
          (cd dist && sha256sum -- *.tar.gz *.tgz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
