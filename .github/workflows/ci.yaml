name: ci

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - name: Build and start the image for both architectures
        run: |
          for architecture in amd64 arm64; do
            docker buildx build --load --platform "linux/$architecture" --tag "gpumend:$architecture" .
            docker run --rm --read-only --platform "linux/$architecture" "gpumend:$architecture" --version
          done

  # Set the repository variable REGISTRY to the registry's host name. For GitHub's own registry that is all.
  # For another, also set the variables REGISTRY_PATH and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
      id-token: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_PATH: ${{ vars.REGISTRY_PATH || github.repository_owner }}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - name: Check that the tag is the code's version
        id: release
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version="${GITHUB_REF_NAME#v}"
          grep -Fx "__version__ = \"$version\"" operator/gpumend/__init__.py
          grep -Fx "version: $version" charts/gpumend/Chart.yaml
          grep -Fx "appVersion: $version" charts/gpumend/Chart.yaml
          printf 'version=%s\nprefix=%s\n' "$version" "$REGISTRY/${REGISTRY_PATH,,}" >> "$GITHUB_OUTPUT"
      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: sigstore/cosign-installer@v3
      - uses: azure/setup-helm@v5
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: docker/build-push-action@v7
        id: image
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          provenance: mode=max
          tags: ${{ steps.release.outputs.prefix }}/gpumend:${{ steps.release.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Sign the image, then publish and sign a chart that points to it
        env:
          PREFIX: ${{ steps.release.outputs.prefix }}
          VERSION: ${{ steps.release.outputs.version }}
          DIGEST: ${{ steps.image.outputs.digest }}
        shell: bash
        run: |
          cosign sign --yes --recursive "$PREFIX/gpumend@$DIGEST"
          sed -i "s|^  registry: \"\"|  registry: \"$PREFIX\"|" charts/gpumend/values.yaml
          helm package charts/gpumend
          helm push "gpumend-$VERSION.tgz" "oci://$PREFIX/charts" 2>&1 | tee pushed.txt
          cosign sign --yes "$PREFIX/charts/gpumend@$(sed -n 's/^Digest: //p' pushed.txt)"
