# One image for head and workers, with or without GPUs: torch's wheel brings CUDA with it.
# A node with a GPU needs NVIDIA driver 580 or later, for the CUDA 13 of the pinned torch.
FROM rayproject/ray:2.61.0-py314

# torch.compile builds its GPU kernels' launchers with a C compiler, which this base lacks.
RUN sudo apt-get update && sudo apt-get install -y --no-install-recommends gcc libc6-dev \
    && sudo rm -rf /var/lib/apt/lists/*

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# Without this file, a starting head asks three cloud providers' metadata services where it is.
RUN echo '{}' > /home/ray/ray_bootstrap_config.yaml
WORKDIR /home/ray/raycxr
COPY --chown=ray . .
RUN pip install --no-cache-dir -c constraints.txt "ray==2.61.0" .
