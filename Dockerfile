FROM python:3.13-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/farcall \
    && /opt/farcall/bin/pip install --no-cache-dir -c requirements.lock ".[scripts,mcp,ag-ui,otel]"

FROM python:3.13-slim
COPY --from=build /opt/farcall /opt/farcall
RUN useradd --create-home --uid 10001 farcall
ENV PATH=/opt/farcall/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/farcall
EXPOSE 8000
ENTRYPOINT ["farcall"]
CMD ["gateway", "--host", "0.0.0.0"]
