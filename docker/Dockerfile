# docker build --file docker/Dockerfile --target cuda --tag flocktune:cuda .    (or cpu)
FROM chrislusf/seaweedfs:4.18 AS seaweedfs

FROM python:3.14.8-slim-bookworm AS base
# Debian withdraws a package's version when it mends it, so these can't be pinned. wget serves the health checks.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends socat wget && rm -rf /var/lib/apt/lists/*
# Without that last file a Ray head asks cloud metadata servers where it runs. KubeRay starts Ray without head.sh.
RUN useradd --uid 1000 --user-group --create-home flocktune \
    && install --directory --owner flocktune --group flocktune /data /home/flocktune/.cache \
    && echo '{}' >/home/flocktune/ray_bootstrap_config.yaml
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=1
COPY --chmod=755 docker/services /opt/flocktune
WORKDIR /home/flocktune

FROM base AS storage
COPY --from=seaweedfs /usr/bin/weed /usr/local/bin/weed
USER 1000:1000
CMD ["/opt/flocktune/storage.sh"]

FROM base AS cpu
# `media` adds what extraction needs.
ARG REQUIREMENTS=main
RUN --mount=target=/source UV_TORCH_BACKEND=cpu bash /source/docker/install.sh "$REQUIREMENTS"
USER 1000:1000
CMD ["flocktune", "--help"]

# torch's default build brings CUDA's libraries, and NVIDIA's container toolkit brings the driver.
FROM base AS cuda
# Triton compiles a launcher in C the first time that a kernel runs.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
ARG REQUIREMENTS=main
RUN --mount=target=/source bash /source/docker/install.sh "$REQUIREMENTS"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE has no such toolkit. It mounts the driver and nvidia-smi here, and leaves it to the image to find them.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
USER 1000:1000
CMD ["flocktune", "--help"]
