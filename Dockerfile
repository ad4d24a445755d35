# For x86-64 and arm64, on the CPU. See docs/boards.md.
FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/earedge && /opt/earedge/bin/pip install --no-cache-dir /source

FROM python:3.14-slim
RUN useradd --system --home-dir /data --groups video earedge && install -d -o earedge -m 700 /data
COPY --from=build /opt/earedge /opt/earedge
ENV PATH=/opt/earedge/bin:$PATH EAREDGE_GALLERY=/data/gallery.db XDG_CACHE_HOME=/data/cache
USER earedge
WORKDIR /data
VOLUME /data
ENTRYPOINT ["earedge"]
CMD ["--help"]
