# A trial beside a standalone IoTDB. See docs/containers.md.
name: cq-shim

services:
  iotdb:
    image: apache/iotdb:2.0.12-standalone
    hostname: iotdb
    environment:
      cn_internal_address: iotdb
      cn_seed_config_node: iotdb:10710
      dn_internal_address: iotdb
      dn_rpc_address: iotdb
      dn_seed_config_node: iotdb:10710
    ports:
      - 127.0.0.1:6667:6667
    volumes:
      - iotdb:/iotdb/data
    restart: unless-stopped

  cq-shim:
    build: ..
    image: cq-shim:local
    depends_on: [iotdb]
    environment:
      CQ_SHIM_CONNECT: iotdb:6667
      CQ_SHIM_IOTDB_USER: root
      CQ_SHIM_IOTDB_PASSWORD_FILE: /run/secrets/password
    secrets: [password]
    ports:
      - 127.0.0.1:6668:6668
      - 127.0.0.1:9710:9710
    volumes:
      - catalog:/var/lib/cq-shim
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

secrets:
  password:
    environment: IOTDB_PASSWORD

volumes:
  iotdb:
  catalog:
