# Untested: this image has never been built. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t mmga .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/mmga && /opt/mmga/bin/pip install --no-cache-dir -c /source/deploy/constraints.txt /source

FROM python:3.11-slim
RUN useradd --system --uid 10001 --home-dir /var/lib/mmga mmga \
    && install -d -o mmga -m 0700 /var/lib/mmga \
    && install -d /etc/mmga
COPY --from=build /opt/mmga /opt/mmga
# With no data_dir in the config, the data then lies in the volume.
ENV PATH=/opt/mmga/bin:$PATH XDG_STATE_HOME=/var/lib
USER mmga
# Every command reads mmga.toml from here.
WORKDIR /etc/mmga
VOLUME /var/lib/mmga
# DICOM, and the console, which needs TLS or a declared proxy to listen beyond loopback.
EXPOSE 11112 8080
ENTRYPOINT ["mmga"]
CMD ["serve"]
