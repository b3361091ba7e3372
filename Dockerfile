# docker build -t sufficio:cpu .
# docker build -t sufficio:gpu --build-arg EXTRAS=gpu,postgres,s3,gcs .
# For --backend tensorrt: EXTRAS=gpu,tensorrt,postgres,s3,gcs
# The gpu extra brings CUDA's libraries as wheels, so the two images have one base. Neither has torch.
# BASE may be any image with useradd, and Python 3.11 or later with venv.
ARG BASE=python:3.11-slim
FROM ${BASE} AS build
ARG EXTRAS=cpu,postgres,s3,gcs
COPY . /src
RUN python3 -m venv /opt/sufficio && /opt/sufficio/bin/pip install --quiet --no-cache-dir "/src[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/sufficio /opt/sufficio
RUN useradd --uid 10001 --user-group --home-dir /var/lib/sufficio --create-home sufficio
ENV PATH=/opt/sufficio/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    MPLCONFIGDIR=/tmp/matplotlib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    SUFFICIO_GRPC=0.0.0.0:50051 \
    SUFFICIO_METRICS=0.0.0.0:9464
USER 10001:10001
# The log's default file and the cache of fetched bundles lie here, so the rest of the root may be read-only.
WORKDIR /var/lib/sufficio
VOLUME /var/lib/sufficio
EXPOSE 50051 9464
ENTRYPOINT ["sufficio"]
CMD ["serve", "/models"]
