# Any image with Python 3.11 or later as `python3`, and its venv module.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
# Optional parts, with commas between: embeddings, tokenizer.
ARG EXTRAS=""
RUN python3 -m venv /opt/workmem
WORKDIR /source
COPY pyproject.toml README.md requirements-dev.txt ./
COPY client/src client/src
COPY server/src server/src
# As constraints, the lock file adds no package: it only picks the versions that the tests ran with.
RUN /opt/workmem/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
COPY --from=build /opt/workmem /opt/workmem
# The only folder that the server may write to, for a model's files.
RUN install -d -o 10001 -g 10001 /var/lib/workmem
ENV PATH=/opt/workmem/bin:$PATH \
    HOME=/var/lib/workmem \
    PYTHONUNBUFFERED=1 \
    WORKMEM_LISTEN=0.0.0.0:50051 \
    WORKMEM_HTTP=0.0.0.0:8080
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["workmem", "health"]
ENTRYPOINT ["workmem"]
CMD ["serve"]
