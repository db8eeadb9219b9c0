FROM debian:12-slim AS build
COPY scripts/install-deps /source/scripts/
RUN /source/scripts/install-deps build package
COPY . /source
RUN /source/scripts/build-deb /out

FROM debian:12-slim
COPY --from=build /out /tmp/package
# The uid is fixed because a firewall names it. A new volume takes the owner of its folder.
RUN groupadd --gid 1337 egress \
    && useradd --uid 1337 --gid 1337 --home-dir /var/lib/egress --shell /usr/sbin/nologin egress \
    && apt-get update \
    && apt-get install -y --no-install-recommends systemd-standalone-sysusers nftables iptables \
        /tmp/package/egressd_*.deb \
    && rm -rf /tmp/package /var/lib/apt/lists/* \
    && install -d -o egress -g egress -m 700 /var/lib/egress \
    && install -d -o egress -g egress -m 755 /etc/egress

USER 1337:1337
ENV EGRESS_STATE=/var/lib/egress
HEALTHCHECK --interval=10s CMD ["egressctl", "status"]
# It listens on loopback, for the containers that share its network, unless told otherwise.
ENTRYPOINT ["egressd"]
