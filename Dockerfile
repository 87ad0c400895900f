FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY proxy proxy
RUN python3 -m venv /opt/toolcards \
    && /opt/toolcards/bin/pip install --no-cache-dir --constraint requirements.lock ".[postgres]" \
    && /opt/toolcards/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim
RUN useradd --uid 10001 --home-dir /data toolcards && install -d -o toolcards -g toolcards /data
COPY --from=build /opt/toolcards /opt/toolcards
COPY deploy/toolcards /usr/local/bin/toolcards
# The default store is then /data/toolcards/store.db. TOOLCARDS_STORE would override a config file's.
ENV XDG_DATA_HOME=/data TOOLCARDS_HOST=0.0.0.0 TOOLCARDS_PORT=8790 \
    TOOLCARDS_ADMIN_TOKEN_FILE=/data/admin-token
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8790
# Not /readyz, which fails with the store. Chats go on then, and a restart would stop them.
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TOOLCARDS_PORT'])); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["/usr/local/bin/toolcards"]
