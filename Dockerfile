# Any Debian-based image with Python 3.11 or newer as `python3`, and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# Dependencies first, so that a change to the source does not download them again.
COPY pyproject.toml constraints.txt ./
RUN --mount=type=secret,id=pip_cert \
    if [ -s /run/secrets/pip_cert ]; then export PIP_CERT=/run/secrets/pip_cert; fi \
    && python3 -m venv /opt/primd \
    && python3 -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; print(*p["dependencies"], *p["optional-dependencies"]["grpc"], sep="\n")' > requirements.txt \
    && /opt/primd/bin/pip install --quiet --only-binary :all: -c constraints.txt -r requirements.txt

COPY . .
RUN --mount=type=secret,id=pip_cert \
    if [ -s /run/secrets/pip_cert ]; then export PIP_CERT=/run/secrets/pip_cert; fi \
    && /opt/primd/bin/pip install --quiet -c constraints.txt '.[grpc]'

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin primd \
    && install -d -o 10001 -g 10001 /var/lib/primd /var/cache/primd
COPY --from=build /opt/primd /opt/primd

ENV PATH=/opt/primd/bin:$PATH \
    PRIMD_HOST=0.0.0.0 \
    PRIMD_PORT=8000 \
    PRIMD_GRPC_PORT=8001 \
    PRIMD_DATA_DIR=/var/lib/primd \
    PRIMD_CACHE_DIR=/var/cache/primd
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
VOLUME /var/lib/primd
EXPOSE 8000 8001

# http.client, because urllib would follow an inherited HTTP_PROXY. A certificate need not name
# 127.0.0.1, so it is not verified. The start period is for warming models.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \
    CMD ["python3", "-c", "import http.client as h, os, ssl, sys; at = '127.0.0.1', int(os.environ['PRIMD_PORT']); c = h.HTTPSConnection(*at, timeout=4, context=ssl._create_unverified_context()) if os.environ.get('PRIMD_TLS_CERT') else h.HTTPConnection(*at, timeout=4); c.request('GET', '/v2/health/ready'); sys.exit(c.getresponse().status != 200)"]

# No shell in between, so that SIGTERM reaches the server and it drains.
ENTRYPOINT ["primd"]
CMD ["serve"]
