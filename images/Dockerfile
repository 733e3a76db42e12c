# Both images: one static program, the built-in guards and the public roots. `images/build` lays out the files.
FROM scratch AS base
LABEL org.opencontainers.image.licenses=Apache-2.0
COPY ca-certificates.crt /etc/ssl/certs/
COPY guards /usr/share/outrider/guards
ENV PATH=/
USER 65532:65532

FROM base AS outrider
COPY outrider outrider-launcher /
ENTRYPOINT ["/outrider"]

FROM base AS outrider-operator
COPY outrider-operator /
ENTRYPOINT ["/outrider-operator"]
