ARG BASE=python:3.15-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/fairfill && /opt/fairfill/bin/pip install --no-cache-dir /source

FROM ${BASE}
COPY --from=build /opt/fairfill /opt/fairfill
ENV PATH=/opt/fairfill/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["fairfill"]
