# docker compose -f compose.yaml -f compose.cpu.yaml up --build --detach
services:
  head:
    image: flocktune:cpu
    build: {target: cpu}
  worker:
    image: flocktune:cpu
    deploy: !reset null
  mlflow:
    image: flocktune:cpu
