# docker build -t waferscreen .                            the service, with no torch
# docker build -t waferscreen-trainer --target trainer .   the trainer; run it with --gpus all
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY model model
COPY service service
COPY migrations migrations
RUN python3 -m venv /opt/waferscreen && /opt/waferscreen/bin/pip install -c constraints.txt ".[s3]"
COPY docker/compile_loops.py tests/fixtures/bundle-2/mapped.zip ./
RUN NUMBA_CACHE_DIR=/opt/waferscreen/compiled /opt/waferscreen/bin/python compile_loops.py mapped.zip \
    && chmod -R a+rX /opt/waferscreen/compiled

# PyPI's torch for Linux brings its own CUDA libraries, so the host needs only the driver.
FROM build AS build-trainer
RUN /opt/waferscreen/bin/pip install -c constraints.txt ".[s3,train]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home waferscreen \
    && install -d -o waferscreen -g waferscreen /data
ENV PATH=/opt/waferscreen/bin:$PATH WAFERSCREEN_DATA_DIR=/data NUMBA_CACHE_DIR=/tmp/compiled PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
VOLUME /data
# numba reads compiled loops only from a folder that it can write to.
ENTRYPOINT ["sh", "-c", "cp -r /opt/waferscreen/compiled /tmp && exec waferscreen \"$@\"", "waferscreen"]

FROM runtime AS trainer
COPY --from=build-trainer /opt/waferscreen /opt/waferscreen
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["train", "--help"]

FROM runtime AS service
COPY --from=build /opt/waferscreen /opt/waferscreen
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
CMD ["serve", "--host", "0.0.0.0"]
