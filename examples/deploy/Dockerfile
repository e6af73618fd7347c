# In the controller's folder: docker build -f deploy/Dockerfile -t widget-controller:dev .
FROM golang:1.26 AS build
WORKDIR /src
# Only these files are copied, so no token gets into a layer.
COPY go.mod go.sum *.go ./
RUN CGO_ENABLED=0 go build -o /controller .

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /controller /controller
USER 65532
ENTRYPOINT ["/controller"]
