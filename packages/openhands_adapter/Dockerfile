# Adds AgentRewind to an OpenHands agent-server image. docs/openhands.md says how to build and use it.
ARG BASE
FROM ${BASE}

ENTRYPOINT ["tini", "--", "/opt/agentrewind/bin/python", "-m", "openhands.agent_server", \
            "--import-modules", "agentrewind_openhands.activate"]

USER root
COPY core /tmp/source/core
COPY openhands_adapter /tmp/source/adapter
# The image's own server is a frozen program that cannot import a package, so the same version is installed beside it.
RUN python3 -m venv /opt/agentrewind \
    && /opt/agentrewind/bin/pip install --no-cache-dir --target /tmp/source/uv uv \
    && /tmp/source/uv/bin/uv pip install --python /opt/agentrewind --no-cache --compile-bytecode \
        --constraints /tmp/source/adapter/web-app-constraints.txt \
        openhands-agent-server openhands-tools /tmp/source/core /tmp/source/adapter \
    && rm -r /tmp/source \
    && ln -s /opt/agentrewind/bin/agentrewind /usr/local/bin/ \
    && su openhands -c 'agentrewind openhands install'
USER openhands
