# One image for head and workers, with or without GPUs: torch's wheel brings CUDA with it.
FROM rayproject/ray:2.61.0-py311

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/ray/raycxr
COPY --chown=ray . .
RUN pip install --no-cache-dir -c constraints.txt "ray==2.61.0" .
