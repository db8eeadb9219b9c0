# A workload whose only neighbour is the proxy. See docs/containers.md.
name: sandbox

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-egressd: &egressd
  <<: *confined
  image: egressd:0.2.0
  pull_policy: never
  read_only: true

services:
  proxy:
    <<: *egressd
    # Only on the inside, which is the one network where it has this name.
    entrypoint: [sh, -c]
    command: ['exec egressd --listen "$$(getent hosts proxy-inside | cut -d" " -f1):3128"']
    restart: unless-stopped
    networks:
      inside: {aliases: [proxy-inside]}
      outside: {}
    volumes: ["state:/var/lib/egress"]
    healthcheck:
      test: [CMD, egressctl, status]
      interval: 3s

  # Copies out what clients need in order to trust the CA, which is never its key.
  trust:
    <<: *egressd
    entrypoint: [egressctl]
    command: [ca, export, /etc/egress]
    network_mode: none
    volumes: ["state:/var/lib/egress", "trust:/etc/egress"]

  workload:
    <<: *confined
    image: ${WORKLOAD_IMAGE:-buildpack-deps:bookworm-scm}
    command: [sleep, infinity]
    init: true
    env_file: workload.env
    networks: [inside]
    # Docker answers for `proxy` itself. Other names must lead nowhere, or they could carry data.
    dns: [0.0.0.0]
    volumes: ["trust:/etc/egress:ro"]
    depends_on:
      proxy: {condition: service_healthy}
      trust: {condition: service_completed_successfully}

networks:
  inside:
    internal: true
    enable_ipv6: false
    driver_opts:
      # With an address on this bridge, the host's own services would be in reach.
      com.docker.network.bridge.inhibit_ipv4: "true"
  outside: {}

volumes:
  state: {}
  trust: {}
