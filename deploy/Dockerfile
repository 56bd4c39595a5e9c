# One image for Beam workers, the Flex Template launcher and the command line.
#     docker build -f deploy/Dockerfile -t IMAGE .
ARG BEAM_VERSION=2.78.0

FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM apache/beam_python3.11_sdk:${BEAM_VERSION}
ARG BEAM_VERSION
# Add those for your tables, such as delta or bigquery.
ARG EXTRAS=dataflow,s3

COPY setup.py pyproject.toml README.md LICENSE /src/
COPY tfshard /src/tfshard
COPY schemas /src/schemas
COPY transforms /src/transforms
COPY pipelines /src/pipelines
# Beam stays at the version of the image's boot program.
RUN pip install --no-cache-dir "/src[${EXTRAS}]" "apache-beam==${BEAM_VERSION}" && rm -r /src

COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY deploy/dataflow/launch.py /template/launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launch.py

# Workers need this entry point. Dataflow starts the launcher by its path.
ENTRYPOINT ["/opt/apache/beam/boot"]
