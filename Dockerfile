# Any glibc image with Python 3.11 or later will do. NVIDIA's libraries come from the host, and do not load under musl.
# Every pinned dependency has wheels for amd64 and arm64, so no stage needs a compiler.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS tools
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /tools && /tools/bin/pip install -c constraints.txt hatchling \
 && python -m venv --without-pip /opt/gpumend

FROM tools AS requirements
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > requirements.txt

FROM tools AS dependencies
COPY --from=requirements /src/requirements.txt ./
RUN /tools/bin/pip --python /opt/gpumend/bin/python install -c constraints.txt -r requirements.txt

FROM tools AS application
COPY pyproject.toml README.md ./
COPY charts/gpumend charts/gpumend
COPY operator/gpumend operator/gpumend
RUN /tools/bin/hatchling build -t wheel \
 && /tools/bin/pip --python /opt/gpumend/bin/python install --no-deps dist/*.whl

FROM ${BASE_IMAGE}
# The official image ships no bytecode for the standard library, and a read-only root could never cache it.
RUN useradd --uid 65532 --no-create-home --no-log-init --home-dir /tmp gpumend \
 && python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
# gpumend itself comes last, so that nodes pull one small layer for most upgrades.
COPY --from=dependencies /opt/gpumend /opt/gpumend
COPY --from=application /opt/gpumend /opt/gpumend
ENV PATH=/opt/gpumend/bin:$PATH PYTHONUNBUFFERED=1
LABEL org.opencontainers.image.title=gpumend \
      org.opencontainers.image.description="Finds GPUs that hang, repairs their node, and gives it back"
USER 65532:65532
ENTRYPOINT ["gpumend"]
